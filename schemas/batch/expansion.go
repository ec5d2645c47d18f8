package batch

import (
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
)

// checkExpansion checks the limits on the rows that an otherwise valid batch becomes.
func (b *Batch) checkExpansion() error {
	if b.isFarFromExpansionLimits() {
		return nil
	}
	sizes := make([]expansion.Stack, len(b.Locations))
	for i, location := range b.Locations {
		for _, line := range location.Lines {
			sizes[i].AddFrame(line.GetFunction(), line.GetSystemName())
		}
	}
	if _, err := expansion.OfBatch(b.Samples, b.Series, sizes); err != nil {
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return nil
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
		entries = max(entries, expansion.Entries(series))
	}
	total += int64(b.Len()) * expansion.Stack{}.RowBytes(entries)
	depth := int64(slices.Max(b.Samples.LocationDepths))
	return depth*largest.Frames <= expansion.MaxStackFrames && depth*largest.TextBytes <= expansion.MaxStackTextBytes && total <= expansion.MaxBatchBytes
}
