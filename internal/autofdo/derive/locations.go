package derive

import (
	"math"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// count works out how often each instruction of a function ran, and so each source location.
// It returns nil for a function that is better left out.
func (b *binary) count(f *function, family family, source source) (*counted, error) {
	code, err := b.program.Function(f.entry, f.pieces)
	if err != nil {
		return nil, err
	}
	entry, found := code.Find(f.entry)
	if !found {
		return nil, nil
	}
	var counts []float64
	head := f.entered
	if source.branchStacks {
		counts = countRanges(code, f)
	} else {
		counts, head = estimateFromSamples(code, entry, f.hits)
	}

	c := &counted{symbol: f.symbol, family: family, physical: f, isPart: b.isPart(f.entry), size: len(code.Instructions)}
	places := b.locate(&c.Instance, code, family)
	switch {
	case source.branchStacks:
		countByLargest(places, counts)
	case family.format() == afdo.Gcov3:
		countByFragments(code, places, counts)
	default: // Only GCC 16 takes a count of 0 as doubt. To earlier versions and to clang, such code never ran.
		countByLargest(places, counts)
		for position, calls := range sharedResults(code, places) {
			position.Count = calls
		}
	}
	b.addTargets(places, code, f.calls, counts, source)
	c.Timestamp = uint64(max(f.firstSeen, 0)) * 1000
	// The outlined part of a function is entered from that function, which has been counted.
	if !c.isPart {
		c.Head = roundCount(head)
	}
	if source.branchStacks && c.Total() <= minBranchTotal {
		return nil, nil
	}
	c.calls = b.directCalls(code, c, places, counts)
	c.samples = totalWeight(f.hits) + totalWeight(f.calls)
	for _, count := range counts {
		c.work += count
	}
	return c, nil
}

// place is where an instruction belongs in the source.
type place struct {
	position     *afdo.Position // nil if it has no line
	instance     *afdo.Instance
	location     afdo.Location
	copy         uint64 // which copy of that position's code it is part of
	multiplicity uint64
}

// locate returns the place of each instruction, and adds those positions to root.
func (b *binary) locate(root *afdo.Instance, code *disasm.Function, family family) []place {
	places := make([]place, len(code.Instructions))
	var frames, previous []symbolize.Frame
	var here place
	for i, in := range code.Instructions {
		if family.format() == afdo.LLVM && in.Kind == disasm.Plain && in.Conditional {
			continue // A predicated instruction runs whether or not its statement does. Clang infers a count that is missing.
		}
		if frames = b.Frames(frames[:0], symbolize.Address(in.Address)); !slices.Equal(frames, previous) {
			here = b.place(root, frames, family)
			frames, previous = previous, frames
		}
		places[i] = here
	}
	return places
}

func (b *binary) place(in *afdo.Instance, frames []symbolize.Frame, family family) (p place) {
	// Code that is inlined deeper than a profile may hold counts at the deepest call site that fits.
	frames = frames[max(len(frames)-1-afdo.MaxDepth, 0):]
	if len(frames) == 0 || slices.ContainsFunc(frames, func(f symbolize.Frame) bool { return f.Line == 0 || f.StartLine == 0 || f.SystemName == "" }) {
		return place{}
	}
	for i, frame := range slices.Backward(frames) {
		d := family.decode(frame.Discriminator)
		location := afdo.Location{Line: uint16(frame.Line - frame.StartLine), Discriminator: d.base}
		p.copy = p.copy*65537 + uint64(d.copy)
		switch {
		case i == 0:
			p.position, p.instance, p.location, p.multiplicity = in.Position(location), in, location, d.multiplicity
		case !isReinlinedPart(frame, frames[i-1]):
			in = in.Inline(afdo.Callsite{Location: location, Callee: b.symbol(frames[i-1])})
		}
	}
	return p
}

// isReinlinedPart recognizes a part that GCC split off a function and later inlined back.
// DWARF shows it as a call from the function's declaration to itself, which the source does not have.
func isReinlinedPart(caller, callee symbolize.Frame) bool {
	calledFromDeclaration := caller.Line == caller.StartLine && caller.Discriminator == 0
	sameDeclaration := caller.StartLine == callee.StartLine && caller.DeclFile == callee.DeclFile
	if !calledFromDeclaration || !sameDeclaration {
		return false
	}
	if caller.SystemName == callee.SystemName {
		return true
	}
	// The part may have only the plain name, where its function has the mangled one.
	return isMangled(caller.SystemName) && !isMangled(callee.SystemName) && strings.Contains(caller.SystemName, callee.SystemName)
}

// addTargets notes what each call reached. Branch stacks count calls. Call stacks only show how time
// was shared among the targets, so the count of the call instruction is shared out in that ratio.
func (b *binary) addTargets(places []place, code *disasm.Function, calls []evidence, counts []float64, source source) {
	totals := map[int]float64{}
	for _, call := range calls {
		if i, found := code.Find(call.address); found {
			totals[i] += call.weight
		}
	}
	for _, call := range calls {
		i, found := code.Find(call.address)
		if !found || places[i].position == nil || call.weight == 0 {
			continue
		}
		count := call.weight
		if !source.branchStacks {
			if code.Instructions[i].Kind != disasm.IndirectCall {
				continue
			}
			count = max(counts[i]*call.weight/totals[i], 1)
		}
		if callee := b.functionAt(call.target); callee != nil {
			places[i].position.AddTarget(callee.symbol, roundCount(count))
		}
	}
}

// roundCount rounds a count into the range that compilers can read.
func roundCount(count float64) uint64 {
	if count > 0 {
		return uint64(math.Round(min(count, 1<<62)))
	}
	return 0
}
