package derive

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// minBranchTotal leaves out functions that branch stacks have barely seen, as create_gcov does.
const minBranchTotal = 10

// countRanges returns how often each instruction ran: the sum of the ranges that cover it.
func countRanges(code *disasm.Function, f *function) []float64 {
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
