package maintain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/symbolize"
)

// maxRenamed bounds the locations whose outcome a renamer remembers.
const maxRenamed = 1 << 18

// errImprovable ends the search of a file at the first frame that could be better.
var errImprovable = errors.New("a frame can be improved")

// renamer finds better frames for archived locations.
type renamer struct {
	ctx        context.Context
	symbolizer *symbolize.Symbolizer
	// better holds nil for a location that cannot be improved.
	better  map[archived]*aggregate.Location
	pruners map[[2]string]*naming.Pruner
}

// archived is a location that lacks a name, or has a name and no line.
type archived struct {
	binary, buildID   string
	address           uint64
	fileOffset, named bool
}

func newRenamer(ctx context.Context, symbolizer *symbolize.Symbolizer) *renamer {
	return &renamer{ctx, symbolizer, map[archived]*aggregate.Location{}, map[[2]string]*naming.Pruner{}}
}

// findImprovable fails with errImprovable if the group is worth writing again.
func (r *renamer) findImprovable(group *archive.Group) error {
	// The dictionary of build IDs alone clears most groups.
	record, err := group.Record("build_ids")
	if err != nil {
		return err
	}
	texts := columns.Named(record, "build_ids").Leaves[0].Dictionary
	buildIDs := make([]string, texts.Len())
	for code := range buildIDs {
		buildIDs[code] = strings.Clone(texts.Text(int32(code)))
	}
	if found, err := r.hasAnyFile(buildIDs); err != nil || !found {
		return err
	}
	var decoder aggregate.Decoder
	if record, err = group.RecordFor(&decoder, aggregate.StackColumns()...); err != nil {
		return err
	}
	seen := map[*aggregate.Location]bool{}
	for row := range decoder.Samples(record) {
		for _, location := range row.Stack.Locations {
			if seen[location] {
				continue
			}
			seen[location] = true
			if better, err := r.improve(location); err != nil || better != nil {
				return cmp.Or(err, errImprovable)
			}
		}
	}
	return nil
}

func (r *renamer) hasAnyFile(buildIDs []string) (bool, error) {
	for _, buildID := range buildIDs {
		if buildID == "" {
			continue
		}
		module, err := r.symbolizer.Module(r.ctx, buildID, "")
		if err == nil {
			module.Release()
			return true, nil
		}
		if !errors.Is(err, symbolize.ErrNotFound) {
			return false, err
		}
	}
	return false, nil
}

// improve returns a location with more detail than l, or nil. Frames with lines are never replaced.
func (r *renamer) improve(l *aggregate.Location) (*aggregate.Location, error) {
	if l.BuildID == "" || l.Kernel || hasLines(l) || l.Named() && l.Address == 0 {
		return nil, nil
	}
	key := archived{l.Binary, l.BuildID, l.Address, l.FileOffset, l.Named()}
	if better, known := r.better[key]; known {
		return better, nil
	}
	var better *aggregate.Location
	switch module, err := r.symbolizer.Module(r.ctx, l.BuildID, l.Binary); {
	case err == nil && buildid.IsLayout(module.BuildID()) && module.BuildID() != l.BuildID:
		module.Release() // A row alone cannot show which of BOLT's layouts it is of.
	case err == nil:
		resolved := aggregate.Location{Binary: l.Binary, BuildID: l.BuildID, Address: l.Address, FileOffset: l.FileOffset}
		naming.Style{}.Resolve(&resolved, module)
		module.Release()
		// A nameless frame also gains from its ELF address, with which it merges with newer rows.
		if found := (naming.Style{}).Finish(resolved); hasLines(found) || !l.Named() && (found.Named() || found.FileOffset != l.FileOffset) {
			better = found
		}
	case !errors.Is(err, symbolize.ErrNotFound):
		return nil, err
	}
	if len(r.better) >= maxRenamed {
		clear(r.better)
	}
	r.better[key] = better
	return better, nil
}

func hasLines(l *aggregate.Location) bool {
	return len(l.Frames) > 1 || l.Frames[0].Line != 0 || l.Frames[0].File != ""
}

// rename gives a row a better stack if it can.
func (r *renamer) rename(row *aggregate.Row) (changed bool, _ error) {
	locations := row.Stack.Locations
	for i, location := range row.Stack.Locations {
		better, err := r.improve(location)
		if err != nil {
			return false, err
		}
		if better != nil {
			if !changed {
				locations, changed = slices.Clone(locations), true
			}
			locations[i] = better
		}
	}
	if !changed {
		return false, nil
	}
	patterns := [2]string{row.Series.DropFrames, row.Series.KeepFrames}
	pruner, known := r.pruners[patterns]
	if !known {
		var err error
		if pruner, err = naming.NewPruner(patterns[0], patterns[1]); err != nil {
			return false, err
		}
		r.pruners[patterns] = pruner
	}
	row.Stack = aggregate.NewStack(pruner.Prune(locations))
	return true, nil
}
