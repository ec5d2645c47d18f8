package afdo

import (
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// cutoffs are the shares of the total, in millionths, that GCC expects a row for.
var cutoffs = [...]uint32{
	10000, 100000, 200000, 300000, 400000, 500000, 600000, 700000,
	800000, 900000, 950000, 990000, 999000, 999900, 999990, 999999,
}

// summary heads a version 3 file. GCC scales by maxCount, and calls hot what reaches the row for 99%.
type summary struct {
	total, maxCount, maxHead, positions, functions uint64
	rows                                           [len(cutoffs)]summaryRow
}

// summaryRow says that the positions with at least minCount make up the cutoff's share of the total.
type summaryRow struct {
	cutoff              uint32
	minCount, positions uint64
}

func (p *sortedProfile) summary() summary {
	s := summary{functions: uint64(len(p.root.inlined))}
	var counts []uint64
	p.root.walk(func(in *sortedInstance) {
		s.maxHead, s.positions = max(s.maxHead, in.head), s.positions+uint64(len(in.positions))
		for _, position := range in.positions {
			if count := position.value; count > 0 { // No row reaches down to the zeros, which are most.
				counts = append(counts, count)
				s.total, s.maxCount = saturate.AddUnsigned(s.total, count), max(s.maxCount, count)
			}
		}
	})
	slices.Sort(counts)
	slices.Reverse(counts)

	var sum, last uint64
	taken := 0
	for i, cutoff := range cutoffs {
		high, low := bits.Mul64(s.total, uint64(cutoff))
		wanted, _ := bits.Div64(high, low, 1e6)
		// Equal counts are taken together.
		for taken < len(counts) && (sum < wanted || taken > 0 && counts[taken] == last) {
			last = counts[taken]
			sum = saturate.AddUnsigned(sum, last)
			taken++
		}
		s.rows[i] = summaryRow{cutoff, last, uint64(taken)}
	}
	return s
}
