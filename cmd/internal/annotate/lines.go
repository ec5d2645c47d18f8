package annotate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/symbolize"
)

// listLines fills in the files, with their sampled lines.
func (f *function) listLines() {
	costs := f.costsByLine()
	if len(costs) == 1 && costs[""] != nil && costs[""][0] != nil && len(costs[""]) == 1 {
		if f.build.id != "" && !strings.HasPrefix(f.Binary, "[kernel") {
			f.Notes = append(f.Notes, "There are no source lines; build it with -g, and add that binary or its debug file with 'fleetprof symbols add'.")
		} else {
			f.Notes = append(f.Notes, "These samples came without source lines.")
		}
		return
	}
	paths := slices.Sorted(maps.Keys(costs))
	if own := slices.Index(paths, f.File); own > 0 {
		paths = slices.Insert(slices.Delete(paths, own, own+1), 0, f.File)
	}
	for _, name := range paths {
		file := &File{Path: name}
		for _, number := range slices.Sorted(maps.Keys(costs[name])) {
			file.Lines = append(file.Lines, Line{Number: number, Cost: *costs[name][number]})
		}
		f.Files = append(f.Files, file)
	}
}

func (f *function) costsByLine() map[string]map[int]*Cost {
	costs, ofSite := map[string]map[int]*Cost{}, map[int32]*Cost{}
	for number, address := range f.addresses {
		site := f.found.Sites[number]
		file, line := site.File, max(int(site.Line), 0)
		if line == 0 && address != 0 { // The debug file came after the samples.
			frames := f.build.module.Frames(nil, symbolize.Address(address))
			if i := slices.IndexFunc(frames, f.isFrame); i >= 0 {
				file, line = frames[i].File, int(frames[i].Line)
			}
		}
		if costs[file] == nil {
			costs[file] = map[int]*Cost{}
		}
		costs[file][line] = cmp.Or(costs[file][line], new(Cost))
		ofSite[number] = costs[file][line]
	}
	f.eachPassage(func(number int, stack query.FunctionStack, passage query.Passage) {
		ofSite[passage.Site].add(number, stack.Counts, passage.Leaf)
	})
	return costs
}
