package batch

import (
	"fmt"
	"hash/maphash"
	"slices"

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
	seed, seen := maphash.MakeSeed(), make(map[uint64]struct{}, b.Len())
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

// isFarFromExpansionLimits reports whether a batch would be within them even if no row
// were repeated, and each byte of each name had to be escaped. That takes no look at the names.
func (b *Batch) isFarFromExpansionLimits() bool {
	const escapedBytes = int64(len(`\x00`))
	if len(b.Samples.Locations) == 0 {
		return true
	}
	var largest expansion.Stack
	rowBytes := make([]uint32, len(b.Locations))
	for i, location := range b.Locations {
		size := expansion.Stack{Frames: max(int64(len(location.Lines)), 1)}
		for _, line := range location.Lines {
			size.TextBytes += escapedBytes*int64(max(len(line.GetFunction()), len(line.GetSystemName()))) + 1
		}
		largest = expansion.Stack{Frames: max(largest.Frames, size.Frames), TextBytes: max(largest.TextBytes, size.TextBytes)}
		rowBytes[i] = uint32(size.RowBytes(0))
	}
	var total int64
	for _, location := range b.Samples.Locations {
		total += int64(rowBytes[location])
	}
	entries := 0
	for _, series := range b.Series {
		entries = max(entries, listEntries(series))
	}
	total += int64(b.Len()) * expansion.Stack{}.RowBytes(entries)
	depth := int64(slices.Max(b.Samples.LocationDepths))
	return depth*largest.Frames <= expansion.MaxStackFrames && depth*largest.TextBytes <= expansion.MaxStackTextBytes && total <= expansion.MaxBatchBytes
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
