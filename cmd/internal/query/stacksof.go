package query

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Site is where a stack passes through a function.
type Site struct {
	Binary, BuildID, SystemName, File string
	Line, StartLine                   int32
	Address                           uint64
	FileOffset                        bool
}

// Passage is one frame of a function in a stack.
type Passage struct {
	// Site is an index into [FunctionStacks.Sites].
	Site int32
	// Leaf marks the innermost frame. Running also marks those that it was inlined into.
	Leaf, Running bool
}

// FunctionStack is a stack, reduced to its frames of one function.
type FunctionStack struct {
	aggregate.Counts
	Passages []Passage
}

// FunctionStacks is all that passes through one function.
type FunctionStacks struct {
	// Event counts the samples of the whole selection, and Total is their value.
	Event Event
	Total int64
	Notes []string
	// Functions names every function of the selection.
	Functions []string
	Sites     []Site
	Stacks    []FunctionStack
}

// Quantity writes a value of the event for people.
func (e Event) Quantity(value int64) string { return quantity(value, e.Unit) }

// splitFunction matches what [splitName] returns.
var splitFunction = regexp.MustCompile(`^(\[.*)\+0x[0-9a-f]+\]$`)

// StacksOf returns the stacks in focus that hold the named function, which may be none.
func (e *Engine) StacksOf(ctx context.Context, q Query, name string) (*FunctionStacks, error) {
	finder := siteFinder{name: name, storedName: name, numbers: map[Site]int32{}}
	q.Base, q.GroupBy, q.SplitNameless = nil, nil, splitFunction.MatchString(q.focus)
	if parts := splitFunction.FindStringSubmatch(name); parts != nil {
		q.SplitNameless, finder.storedName, finder.splitter = true, parts[1]+"]", e.newSplitter()
		defer finder.splitter.binaries.close()
	}
	c, s, err := e.collect(ctx, &q, false)
	if err != nil {
		return nil, err
	}
	c.buildTree()
	var all aggregate.Counts
	for i := range c.sums {
		all.Add(c.sums[i].weight[0])
	}
	finder.Event, finder.Total, finder.Notes, finder.Functions = s.Event, all.Value, s.notes(), c.tree.names
	finder.Event.Samples = all.Samples
	q.inspect(name)
	names := []string{"stack", "inlined", "binaries", "build_ids", "system_names", "files", "lines", "start_lines", "addresses", "file_offsets"}
	err = e.eachStackInFocus(ctx, &q, c, s, names, func(lists []columns.Column, row int, counts aggregate.Counts) error {
		return cmp.Or(finder.add(ctx, lists, row, counts), e.allow(c.bytes()+finder.bytes))
	})
	if err != nil {
		return nil, err
	}
	return &finder.FunctionStacks, nil
}

// siteFinder reduces stacks to their frames of a function.
type siteFinder struct {
	FunctionStacks
	// storedName differs from name for a function of nameless code, which takes the splitter to find.
	name, storedName string
	splitter         *splitter
	numbers          map[Site]int32
	bytes            int64
}

func (f *siteFinder) add(ctx context.Context, lists []columns.Column, row int, counts aggregate.Counts) error {
	const bytesPerStack, bytesPerPassage = 96, 16
	stack := FunctionStack{Counts: counts}
	leaf, end := lists[0].Span(row)
	for i, running := leaf, true; i < end; i, running = i+1, running && lists[1].Bool(i) {
		if lists[0].Text(i) != f.storedName {
			continue
		}
		site := Site{
			lists[2].Text(i), lists[3].Text(i), lists[4].Text(i), lists[5].Text(i),
			lists[6].Int32(i), lists[7].Int32(i), uint64(lists[8].Int64(i)), lists[9].Bool(i),
		}
		if f.splitter != nil {
			start, err := f.splitter.start(ctx, codePlace{site.BuildID, site.Address, site.FileOffset})
			if err != nil {
				return err
			}
			if splitName(f.storedName, start) != f.name {
				continue
			}
		}
		stack.Passages = append(stack.Passages, Passage{f.number(site), i == leaf, running})
	}
	f.Stacks = append(f.Stacks, stack)
	f.bytes += bytesPerStack + bytesPerPassage*int64(len(stack.Passages))
	return nil
}

func (f *siteFinder) number(site Site) int32 {
	const bytesPerSite = 512
	number, known := f.numbers[site]
	if !known {
		for _, text := range []*string{&site.Binary, &site.BuildID, &site.SystemName, &site.File} {
			*text = strings.Clone(*text)
			f.bytes += int64(len(*text))
		}
		number, f.bytes = int32(len(f.Sites)), f.bytes+bytesPerSite
		f.numbers[site], f.Sites = number, append(f.Sites, site)
	}
	return number
}
