package derive

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// positionCopy is one of the numbered copies of a position's code. Copies add up.
type positionCopy struct {
	position *afdo.Position
	copy     uint64
}

// countByLargest gives each position the count of its most frequent instruction, as create_gcov and clang's tools do.
func countByLargest(places []place, counts []float64) {
	largest := map[positionCopy]uint64{}
	for i, p := range places {
		if isRepeat := i > 0 && p == places[i-1] && counts[i] == counts[i-1]; p.position != nil && !isRepeat {
			key := positionCopy{p.position, p.copy}
			largest[key] = max(largest[key], roundCount(counts[i]*float64(p.multiplicity)))
		}
	}
	for key, count := range largest {
		key.position.Count = saturate.AddUnsigned(key.position.Count, count)
	}
}

// fragment is the code that one position has in one machine block.
type fragment struct {
	place
	block, instructions int
	count               float64
	// Branches and calls are anchored: the optimizer may copy them, but never runs one where the source would not.
	anchored bool
	// A conditional move runs whether or not its statement does.
	predicated bool
	// Instructions with no line of their own seem to continue the line of the block that lies before them.
	runOn bool
}

// countByFragments gives each position the count of its statements, wherever the optimizer has moved and copied their code.
//
// GCC takes a block's largest count, and raises others to agree with it, but never lowers one. It works out
// a missing count from the neighbours. So a count that is too high does harm, and a doubtful one is left at 0.
func countByFragments(code *disasm.Function, places []place, counts []float64) {
	before := predecessors(code, counts)
	anchors := map[*afdo.Instance][]place{}
	var inJoins []place
	for key, fragments := range fragmentsOf(code, places, counts) {
		p, count := fragments[0].place, anchoredCount(fragments, before)
		if count > 0 {
			anchors[p.instance] = append(anchors[p.instance], p)
		} else if fragments = slices.DeleteFunc(fragments, func(f fragment) bool { return f.runOn }); len(fragments) > 0 {
			count = movableCount(fragments)
			if !slices.ContainsFunc(fragments, func(f fragment) bool { return len(before[f.block]) < 2 || slices.Contains(code.Cases, f.block) }) {
				inJoins = append(inJoins, p)
			}
		}
		key.position.Count = saturate.AddUnsigned(key.position.Count, roundCount(count))
	}
	for _, p := range slices.DeleteFunc(inJoins, func(p place) bool { return !isMergedTail(p, anchors[p.instance]) }) {
		p.position.Count = 0
	}
	for position := range sharedResults(code, places) {
		position.Count = 0
	}
}

// predecessors returns the blocks that lead to each block. Padding that never runs leads nowhere.
func predecessors(code *disasm.Function, counts []float64) [][]int {
	before := make([][]int, len(code.Blocks))
	for b, block := range code.Blocks {
		if slices.Max(counts[block.First:block.End]) > 0 {
			for _, next := range block.Next {
				before[next] = append(before[next], b)
			}
		}
	}
	return before
}

// fragmentsOf returns the fragments of each position, by address.
func fragmentsOf(code *disasm.Function, places []place, counts []float64) map[positionCopy][]fragment {
	all := map[positionCopy][]fragment{}
	for b, block := range code.Blocks {
		runOn := block.First > 0
		for i := block.First; i < block.End; i++ {
			p, in := places[i], code.Instructions[i]
			if runOn = runOn && p == places[i-1]; p.position == nil || in.Kind == disasm.Padding {
				continue
			}
			key := positionCopy{p.position, p.copy}
			if list := all[key]; len(list) == 0 || list[len(list)-1].block != b {
				all[key] = append(list, fragment{place: p, block: b, runOn: true})
			}
			f := &all[key][len(all[key])-1]
			f.instructions++
			f.count = max(f.count, counts[i]*float64(p.multiplicity))
			f.anchored = f.anchored || isAnchor(in)
			f.predicated = f.predicated || in.Kind == disasm.Plain && in.Conditional
			f.runOn = f.runOn && runOn
		}
	}
	return all
}

func isAnchor(in disasm.Instruction) bool {
	return in.Kind == disasm.Call || in.Kind == disasm.IndirectCall || in.Kind == disasm.IndirectJump || in.Kind == disasm.Jump && in.Conditional
}

// anchoredCount adds up the copies of a position's branch or call, which jump threading and loop rotation make.
// One that is reached only from another is no copy, but a further step of the same test or switch.
func anchoredCount(fragments []fragment, before [][]int) (count float64) {
	isAnchored := func(block int) bool {
		i, found := slices.BinarySearchFunc(fragments, block, func(f fragment, block int) int { return cmp.Compare(f.block, block) })
		return found && fragments[i].anchored
	}
	for _, f := range fragments {
		if from := before[f.block]; f.anchored && (len(from) != 1 || !isAnchored(from[0])) {
			count += f.count
		}
	}
	return count
}

// movableCount trusts the block that holds most of a position's code, since single instructions get hoisted and sunk.
func movableCount(fragments []fragment) float64 {
	if slices.ContainsFunc(fragments, func(f fragment) bool { return f.predicated }) {
		return 0
	}
	return slices.MaxFunc(fragments, func(x, y fragment) int {
		return cmp.Or(cmp.Compare(x.instructions, y.instructions), cmp.Compare(y.count, x.count))
	}).count
}

// isMergedTail recognizes equal code of several statements that was compiled once, under the line of one of them.
// It runs clearly more often than the branches on both sides of that line.
func isMergedTail(p place, anchors []place) bool {
	const margin = 1.1
	var above, below *place
	for i, anchor := range anchors {
		switch order := sourceOrder(anchor.location); {
		case order < sourceOrder(p.location) && (above == nil || order > sourceOrder(above.location)):
			above = &anchors[i]
		case order > sourceOrder(p.location) && (below == nil || order < sourceOrder(below.location)):
			below = &anchors[i]
		}
	}
	exceeds := func(anchor *place) bool { return float64(p.position.Count) > margin*float64(anchor.position.Count) }
	return above != nil && exceeds(above) && (below == nil || exceeds(below))
}
