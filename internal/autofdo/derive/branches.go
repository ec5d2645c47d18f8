package derive

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// minBranchTotal leaves out functions that branch stacks have barely seen, as create_gcov does.
const minBranchTotal = 10

// countRanges returns how often each instruction ran: the sum of the ranges that cover it.
func countRanges(code *disasm.Function, f *function) []float64 {
	if len(f.arrivals) > 0 {
		return countOutcomes(code, f)
	}
	counts := make([]float64, len(code.Instructions)+1)
	for _, r := range f.ranges {
		piece := slices.IndexFunc(f.pieces, func(p disasm.Range) bool { return p.Start <= r.address && r.address < p.End })
		if piece < 0 || r.target < r.address {
			continue
		}
		first, _ := code.Find(r.address)
		end, found := code.Find(min(r.target, f.pieces[piece].End-1))
		if found {
			end++
		}
		counts[first] += r.weight
		counts[end] -= r.weight
	}
	for i := range code.Instructions {
		counts[i+1] += counts[i]
	}
	return counts[:len(code.Instructions)]
}

// countOutcomes returns how often each instruction ran, from branches that were sampled one at a time, as by Arm SPE.
// Execution arrives at a branch's target, or past one that was not taken, and goes on up to the next branch.
func countOutcomes(code *disasm.Function, f *function) []float64 {
	counts := make([]float64, len(code.Instructions))
	for _, arrival := range f.arrivals {
		if i, found := code.Find(arrival.target); found {
			counts[i] += arrival.weight
		}
	}
	for i := 1; i < len(counts); i++ {
		// A call's return is an arrival of its own.
		if before := code.Instructions[i-1]; before.End() == code.Instructions[i].Address && (before.Kind == disasm.Plain || before.Kind == disasm.Padding) {
			counts[i] += counts[i-1]
		}
	}
	return counts
}

// noteArrival gives a branch to the function that it leads into.
func (b *binary) noteArrival(e evidence, seen int64) {
	if f := b.functionAt(e.target); f != nil {
		f.arrivals = append(f.arrivals, e)
		f.firstSeen = min(cmp.Or(f.firstSeen, seen), seen)
	}
}
