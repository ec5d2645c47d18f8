package sinks

import (
	"bufio"
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/columns"
)

// Folded merges records of the samples table into folded text: "root;...;leaf COUNT".
type Folded struct {
	count  string
	counts map[string]*int64
}

// NewFolded returns a sink whose counts come from the named column, "samples" or "value".
// Records need only that column and "folded".
func NewFolded(count string) *Folded { return &Folded{count, map[string]*int64{}} }

// Add counts the rows of a record.
func (f *Folded) Add(record arrow.Record) {
	stacks, counts := columns.Named(record, "folded"), columns.Named(record, f.count)
	texts := stacks.Leaves[0].Dictionary
	totals := make([]int64, texts.Len())
	for row, code := range stacks.Leaves[0].Int32s {
		totals[code] += counts.Int64(row)
	}
	for code, total := range totals {
		if total == 0 {
			continue
		}
		stack := texts.Text(int32(code))
		if known := f.counts[stack]; known != nil {
			*known += total
		} else {
			f.counts[strings.Clone(stack)] = &total
		}
	}
}

// Write writes one line for each stack, in the order of their text.
func (f *Folded) Write(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	for _, stack := range slices.Sorted(maps.Keys(f.counts)) {
		line := append(append(out.AvailableBuffer(), cmp.Or(stack, "[unknown]")...), ' ')
		if _, err := out.Write(append(strconv.AppendInt(line, *f.counts[stack], 10), '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}
