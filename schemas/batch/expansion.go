package batch

import (
	"fmt"
	"hash/maphash"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
)

// ExpandedBytes estimates the size of the rows that a valid batch becomes, before compression and from
// the names that it brings itself. It fails with [ErrTooLarge] past the limits on a stack or a batch.
func (b *Batch) ExpandedBytes() (int64, error) {
	if len(b.Samples.Locations) == 0 {
		return 0, nil
	}
	sizes := make([]expansion.Stack, len(b.Locations))
	for i, location := range b.Locations {
		sizes[i] = sizeOf(location.Lines)
	}
	var total expansion.Total
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	for _, sample := range b.All() {
		const minuteMicros, spread = 60e6, 0x9e3779b97f4a7c15
		var stack expansion.Stack
		row := maphash.Comparable(seed, [2]int64{int64(sample.Series), sample.Time / minuteMicros})
		for _, location := range sample.Locations {
			stack.Add(sizes[location])
			row = (row ^ row>>29 + uint64(location) + 1) * spread
		}
		if _, repeated := seen[row]; repeated {
			continue
		}
		seen[row] = struct{}{}
		if err := total.AddRow(stack, listEntries(b.Series[sample.Series])); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
	}
	return int64(total), nil
}

func sizeOf(lines []*Line) expansion.Stack {
	size := expansion.Stack{Frames: max(int64(len(lines)), 1)}
	for _, line := range lines {
		name := line.GetFunction()
		if name == "" {
			name = line.GetSystemName()
		}
		size.TextBytes += expansion.NameBytes(name)
	}
	return size
}

func listEntries(s *Series) int {
	return len(s.GetLabels()) + len(s.GetNumericLabels()) + len(s.GetComments())
}
