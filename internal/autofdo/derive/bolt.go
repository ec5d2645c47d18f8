package derive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/autofdo/bolt"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/symbolize"
)

var errNoFunctions = errors.New("no sample fell in a function of its symbol table; supply the binary from before it was stripped")

// BOLTResult is one build's profile for BOLT.
type BOLTResult struct {
	bolt.Profile
	Event        string
	BranchStacks bool
	// Samples counts those that fell in the build, and Used those of them that the profile holds.
	Samples, Used    int64
	LacksRelocations bool
}

// BOLT makes BOLT's profile of the one build that [Counts.AddWanted] has counted. It is never empty.
func (c *Counts) BOLT(ctx context.Context, symbolizer *symbolize.Symbolizer, wanted Wanted, event string) (*BOLTResult, error) {
	builds := slices.DeleteFunc(c.Builds(), func(b *Build) bool { return b.Samples() == 0 })
	if len(builds) == 0 {
		return nil, c.explainAbsence(wanted)
	}
	if err := checkOneBuild(builds); err != nil {
		return nil, err
	}
	source, err := chooseSource(builds, event)
	if err != nil {
		return nil, err
	}
	b, err := openCode(ctx, symbolizer, builds[0])
	if err != nil {
		return nil, err
	}
	defer b.Release()
	r := &BOLTResult{Event: source.event, BranchStacks: source.branchStacks, LacksRelocations: bolt.LacksRelocations(b.images[0])}
	rows := map[aggregate.CodeKind][]addressRow{}
	for _, build := range builds { // One build may run under several names.
		if counts := build.events[source.event]; counts != nil {
			r.Samples += counts.total(counts.sampleKind()).Samples
			for _, row := range counts.sortedRows() {
				e := evidence{weight: source.weight(row.Counts)}
				if e.address, e.target, err = b.addresses(row.rowKey); err != nil {
					return nil, err
				}
				if e.address == nowhere { // BOLT spells it 0.
					e.address = 0
				}
				rows[row.kind] = append(rows[row.kind], addressRow{e, row.Samples})
			}
		}
	}
	if source.branchStacks {
		r.addRecorded(rows)
	}
	if source.outcomes {
		err = r.addBetweenOutcomes(ctx, b, rows)
	} else if !source.branchStacks {
		err = r.addEstimated(ctx, b, rows)
	}
	if err != nil {
		return nil, err
	}
	if r.Edges() == 0 {
		return nil, errNoFunctions
	}
	return r, nil
}

type addressRow struct {
	evidence
	samples int64
}

func checkOneBuild(builds []*Build) error {
	var ids, choices []string
	for _, build := range builds {
		if !slices.Contains(ids, build.BuildID) {
			ids = append(ids, build.BuildID)
			choices = append(choices, fmt.Sprintf("%s (%s, %d samples)", build.BuildID, build.Arch, build.Samples()))
		}
	}
	if len(ids) > 1 {
		return fmt.Errorf("BOLT's profile is of exactly one build, and %d have that name: %s; give the file or its build ID",
			len(ids), strings.Join(choices[:min(len(choices), maxListed)], ", "))
	}
	if kernel.IsName(builds[0].Name) {
		return errors.New("BOLT's profiles are made only for programs and libraries; for the kernel, use a compiler's format")
	}
	if buildid.IsLayout(ids[0]) {
		return bolt.ErrRewritten
	}
	return nil
}

// openCode opens a build that BOLT can rewrite. Unlike [openBinary] it needs no DWARF.
func openCode(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build) (_ *binary, err error) {
	module, err := symbolizer.Module(ctx, build.BuildID, build.Path)
	if errors.Is(err, symbolize.ErrNotFound) {
		return nil, err
	} else if err != nil {
		return nil, Unavailable{err}
	}
	defer func() {
		if err != nil {
			module.Release()
		}
	}()
	code, _, _ := module.Files()
	if code == nil {
		return nil, errNoCode
	}
	image, err := elfimage.Parse(code)
	if err != nil {
		return nil, err
	}
	if err := bolt.Check(image); err != nil {
		return nil, err
	}
	program, err := disasm.Open(image)
	return &binary{Module: module, images: []*elfimage.Image{image}, program: program}, err
}

// addRecorded takes the branches that hardware saw, as they are.
func (r *BOLTResult) addRecorded(rows map[aggregate.CodeKind][]addressRow) {
	r.Used = r.Samples
	for _, row := range rows[aggregate.CodeBranch] {
		r.AddBranch(row.address, row.target, row.weight)
	}
	for _, row := range slices.Concat(rows[aggregate.CodeRange], rows[aggregate.CodeNotTaken]) {
		r.AddFallThrough(row.address, row.target, row.weight)
	}
}

// addBetweenOutcomes adds what branches that were sampled one at a time do not show: the blocks that end in none.
func (r *BOLTResult) addBetweenOutcomes(ctx context.Context, b *binary, rows map[aggregate.CodeKind][]addressRow) error {
	functions := map[uint64]*function{}
	for _, row := range slices.Concat(rows[aggregate.CodeBranch], rows[aggregate.CodeNotTaken]) {
		if f := b.physicalFunction(functions, row.target); f != nil {
			f.arrivals = append(f.arrivals, row.evidence)
		}
	}
	return b.disassembleEach(ctx, functions, func(code *disasm.Function, f *function) {
		counts := countOutcomes(code, f)
		for _, block := range code.Blocks {
			if last := code.Instructions[block.End-1]; len(block.Next) > 0 && (last.Kind == disasm.Plain || last.Kind == disasm.Padding) {
				r.AddFallThrough(last.Address, last.End(), counts[block.End-1])
			}
		}
	})
}

// addEstimated takes the edges of each sampled function's flow graph.
func (r *BOLTResult) addEstimated(ctx context.Context, b *binary, rows map[aggregate.CodeKind][]addressRow) error {
	functions := map[uint64]*function{}
	for _, row := range rows[aggregate.CodeSample] {
		if f := b.physicalFunction(functions, row.address); f != nil {
			f.hits = append(f.hits, row.evidence)
			r.Used += row.samples
		}
	}
	for _, row := range rows[aggregate.CodeCall] {
		if caller, callee := b.physicalFunction(functions, row.address), b.physicalFunction(functions, row.target); caller != nil && callee != nil {
			caller.calls = append(caller.calls, evidence{row.address, callee.entry, row.weight})
		}
	}
	edges := estimatedEdges{profile: &r.Profile, unexplained: map[uint64]float64{}}
	err := b.disassembleEach(ctx, functions, edges.addFunction)
	edges.addUnexplainedEntries()
	return err
}

// disassembleEach visits the functions that have evidence, by address.
func (b *binary) disassembleEach(ctx context.Context, functions map[uint64]*function, visit func(*disasm.Function, *function)) error {
	for _, entry := range slices.Sorted(maps.Keys(functions)) {
		if err := ctx.Err(); err != nil {
			return Unavailable{err}
		}
		if f := functions[entry]; len(f.hits)+len(f.calls)+len(f.arrivals) > 0 {
			code, err := b.program.Function(f.entry, f.pieces)
			if err != nil {
				return fmt.Errorf("reading the code at %#x: %w", f.entry, err)
			}
			visit(code, f)
		}
	}
	return nil
}

// physicalFunction returns the function that holds an address, with or without source lines, or nil. It adds a new one to known.
func (b *binary) physicalFunction(known map[uint64]*function, address uint64) *function {
	pieces := b.Ranges(symbolize.Address(address))
	if len(pieces) == 0 || address == 0 {
		return nil
	}
	entry := uint64(pieces[0][0])
	if known[entry] == nil {
		known[entry] = newFunction(pieces)
	}
	return known[entry]
}

func newFunction(pieces [][2]symbolize.Address) *function {
	f := &function{entry: uint64(pieces[0][0])}
	for _, piece := range pieces {
		f.pieces = append(f.pieces, disasm.Range{Start: uint64(piece[0]), End: uint64(piece[1])})
	}
	return f
}
