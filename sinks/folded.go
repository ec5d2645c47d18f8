package sinks

import (
	"bufio"
	"cmp"
	"io"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// Folded merges records of the samples table into folded text: "root;...;leaf COUNT".
type Folded struct {
	count  string
	counts dense.Table[string, int64]
	err    error
}

// NewFolded returns a sink whose counts come from the named column, "samples" or "value".
// Records need only that column and "folded".
func NewFolded(count string) *Folded { return &Folded{count: count} }

// Add counts the rows of a record. If it cannot be read, [Folded.Write] says why.
func (f *Folded) Add(record arrow.Record) {
	err := columns.Require(record, "folded", f.count)
	if err == nil {
		fields := []arrow.Field{{Name: "folded", Type: columns.Text}, {Name: f.count, Type: arrow.PrimitiveTypes.Int64}}
		record, err = columns.Conform(record, arrow.NewSchema(fields, nil))
	}
	if err != nil {
		f.err = cmp.Or(f.err, err)
		return
	}
	stacks, counts := columns.Named(record, "folded"), columns.Named(record, f.count)
	texts := stacks.Leaves[0].Dictionary
	totals := make([]int64, texts.Len())
	for row, code := range stacks.Leaves[0].Int32s {
		totals[code] = saturate.Add(totals[code], counts.Int64(row))
	}
	for code, total := range totals {
		if total == 0 {
			continue
		}
		stack := texts.Text(int32(code))
		place, isNew := f.counts.Place(xxh3.HashString(stack), stack)
		f.counts.Values[place] = saturate.Add(f.counts.Values[place], total)
		if isNew {
			f.counts.Keys[place] = strings.Clone(stack)
		}
	}
}

// Write writes one line for each stack, in the order of their text.
func (f *Folded) Write(w io.Writer) error {
	if f.err != nil {
		return f.err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	stacks := f.counts.Keys
	for _, place := range dense.Order(len(stacks), func(a, b int32) int { return strings.Compare(stacks[a], stacks[b]) }) {
		if err := folded.WriteLine(out, stacks[place], f.counts.Values[place]); err != nil {
			return err
		}
	}
	return out.Flush()
}
