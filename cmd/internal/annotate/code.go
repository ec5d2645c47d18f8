package annotate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/machine/asmtext"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// maxCopies bounds the places that are listed of a function that is inlined everywhere.
	maxCopies = 20
	// maxRows bounds the rows without samples in one copy or file.
	maxRows = 10_000
)

// listCode fills in the copies.
func (f *function) listCode(ctx context.Context, context int) {
	if f.build.program == nil {
		if f.build.lack != "" {
			f.Notes = append(f.Notes, f.build.lack)
		}
		return
	}
	copies, pieces, ofSite := f.findCopies()
	if len(copies) > maxCopies {
		f.Notes = append(f.Notes, fmt.Sprintf("Only the heaviest %d of its %d copies are listed; the lines count all. To see another, focus on the function that holds it.", maxCopies, len(copies)))
		copies = copies[:maxCopies]
	}
	for _, c := range copies {
		if ctx.Err() != nil {
			return
		}
		decoded, err := asmtext.List(f.build.program, pieces[c], f.build.label)
		if err != nil {
			f.Notes = append(f.Notes, fmt.Sprintf("The code at %#x cannot be read: %v; add the binary again.", uint64(c.Start), err))
		}
		for _, in := range decoded {
			c.Instructions = append(c.Instructions, Instruction{Address: Address(in.Address), Size: in.Size, Text: in.Text})
		}
	}
	var unplaced Cost
	f.eachPassage(func(number int, stack query.FunctionStack, passage query.Passage) {
		c := ofSite[passage.Site]
		if in := c.instructionAt(f.addresses[passage.Site]); in != nil {
			in.add(number, stack.Counts, passage.Running)
		} else if c == nil || slices.Contains(copies, c) {
			unplaced.add(number, stack.Counts, passage.Running)
		}
	})
	if unplaced.sampled() {
		f.Notes = append(f.Notes, fmt.Sprintf("%s are in no listed instruction, since they have no address in a function of this binary.", f.found.Event.Quantity(unplaced.Total)))
	}
	for _, c := range copies {
		f.describe(c)
		c.Instructions = nearSamples(c.Instructions, context, (*Instruction).sampled)
	}
	f.Copies = append(f.Copies, copies...)
}

// findCopies returns the functions of the binary that hold sampled code of this one, heaviest first.
func (f *function) findCopies() (copies []*Copy, pieces map[*Copy][]disasm.Range, ofSite map[int32]*Copy) {
	byStart := map[uint64]*Copy{}
	pieces, ofSite = map[*Copy][]disasm.Range{}, map[int32]*Copy{}
	for site, address := range f.addresses {
		extent := f.build.extent(address)
		if address == 0 || len(extent) == 0 {
			continue
		}
		start := extent[0].Start
		if byStart[start] == nil {
			c := &Copy{Symbol: cmp.Or(f.build.label(start), f.name), Start: Address(start), Instructions: []Instruction{}}
			if frames := f.build.module.Frames(nil, symbolize.Address(address)); len(frames) > 1 {
				c.Inlined = !f.isFrame(frames[len(frames)-1]) && slices.ContainsFunc(frames, f.isFrame)
			}
			byStart[start], pieces[c] = c, extent
		}
		ofSite[site] = byStart[start]
	}
	f.eachPassage(func(number int, stack query.FunctionStack, passage query.Passage) {
		if c := ofSite[passage.Site]; c != nil {
			c.add(number, stack.Counts, passage.Running)
		}
	})
	return slices.SortedFunc(maps.Values(byStart), func(a, b *Copy) int {
		return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.Start, b.Start))
	}), pieces, ofSite
}

// instructionAt returns the instruction that holds an address, or nil. A caller's address lies inside its call.
func (c *Copy) instructionAt(address uint64) *Instruction {
	if c == nil {
		return nil
	}
	i, _ := slices.BinarySearchFunc(c.Instructions, Address(address), func(in Instruction, address Address) int {
		return cmp.Compare(in.Address+Address(in.Size-1), address)
	})
	if i == len(c.Instructions) || c.Instructions[i].Address > Address(address) {
		return nil
	}
	return &c.Instructions[i]
}

// describe gives each instruction its line. Of an inlined copy it drops those that belong to the function around it.
func (f *function) describe(c *Copy) {
	var frames []symbolize.Frame
	kept := c.Instructions[:0]
	for _, in := range c.Instructions {
		frames = f.build.module.Frames(frames[:0], symbolize.Address(in.Address))
		depth := slices.IndexFunc(frames, f.isFrame)
		if depth < 0 && c.Inlined && !in.sampled() {
			continue
		}
		if depth < 0 {
			depth = len(frames) - 1
		}
		if depth >= 0 {
			in.File, in.Line = frames[depth].File, int(frames[depth].Line)
		}
		if depth > 0 {
			in.Callee = brief(frames[0].Function)
		}
		if in.File == f.File {
			f.EndLine = max(f.EndLine, in.Line)
		}
		kept = append(kept, in)
	}
	c.Instructions = kept
}

// nearSamples keeps the rows within some distance of a sampled one. It narrows that until few enough are left.
func nearSamples[Row any](rows []Row, distance int, sampled func(*Row) bool) []Row {
	for ; ; distance /= 2 {
		kept, next, samples := []Row{}, 0, 0
		for i := range rows {
			if sampled(&rows[i]) {
				end := min(i+distance+1, len(rows))
				kept, next, samples = append(kept, rows[max(i-distance, next):end]...), end, samples+1
			}
		}
		if len(kept)-samples <= maxRows {
			return kept
		}
	}
}
