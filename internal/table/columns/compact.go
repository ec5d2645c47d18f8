package columns

import (
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// A Run is some neighbouring rows that have the same entry of a [Compact] column.
type Run struct{ Entry, Rows int32 }

// AppendRow adds one row to runs.
func AppendRow(runs []Run, entry int32) []Run {
	if last := len(runs) - 1; last >= 0 && runs[last].Entry == entry {
		runs[last].Rows++
		return runs
	}
	return append(runs, Run{entry, 1})
}

// Compact is a column that holds once what many rows repeat, such as a stack or a series.
type Compact struct {
	// Entries holds nothing that no row has.
	Entries Column
	// Runs is nil if each row has an entry of its own.
	Runs []Run
	// Picks, unless nil, stands in for the one leaf of a list: the offsets count picks, and each is a position in that leaf.
	Picks []int32
}

// Expand returns the column with an entry for each row.
func (c Compact) Expand() Column {
	if c.Picks != nil {
		picks := c.picksByRow()
		return Column{Offsets: picks.Offsets, Leaves: []Leaf{c.Entries.Leaves[0].Take(picks.Leaves[0].Int32s)}}
	}
	if c.Runs == nil {
		return c.Entries
	}
	rows := 0
	for _, run := range c.Runs {
		rows += int(run.Rows)
	}
	entries := make([]int32, 0, rows)
	for _, run := range c.Runs {
		for range run.Rows {
			entries = append(entries, run.Entry)
		}
	}
	return c.Entries.Take(entries)
}

func (c Compact) picksByRow() Column {
	return Compact{Entries: Column{Offsets: c.Entries.Offsets, Leaves: []Leaf{{Int32s: c.Picks}}}, Runs: c.Runs}.Expand()
}

// compactRecord is an Arrow record whose arrays are built when first asked for.
// [Named], [CompactNamed] and [Conform] build none, and so our own readers and writers never pay for them.
type compactRecord struct {
	schema   *arrow.Schema
	rows     int
	compact  []Compact
	expanded []func() Column
	arrays   []func() arrow.Array
}

// CompactRecord is [Record] for compact columns. They must be sound, since nothing checks them later,
// and the lists of frames must all have the same offsets, runs and picks.
func CompactRecord(schema *arrow.Schema, rows int, column func(arrow.Field) Compact) arrow.Record {
	r := &compactRecord{schema: schema, rows: rows}
	for _, field := range schema.Fields() {
		compact := column(field)
		expanded := sync.OnceValue(compact.Expand)
		r.compact, r.expanded = append(r.compact, compact), append(r.expanded, expanded)
		r.arrays = append(r.arrays, sync.OnceValue(func() arrow.Array { return array.MakeFromData(build(field.Type, rows, expanded())) }))
	}
	return r
}

// CompactNamed is [Named] for a reader that can work by runs.
func CompactNamed(record arrow.Record, name string) Compact {
	if r, isCompact := record.(*compactRecord); isCompact && r.schema.HasField(name) {
		return r.compact[r.schema.FieldIndices(name)[0]]
	}
	return Compact{Entries: Named(record, name)}
}

// fits reports whether the record's columns are some of a schema's, in its order.
func (r *compactRecord) fits(schema *arrow.Schema) bool {
	previous := -1
	for _, field := range r.schema.Fields() {
		found := schema.FieldIndices(field.Name)
		if len(found) != 1 || found[0] <= previous || !arrow.TypeEqual(schema.Field(found[0]).Type, field.Type) {
			return false
		}
		previous = found[0]
	}
	return true
}

func (r *compactRecord) Retain()                  {}
func (r *compactRecord) Release()                 {}
func (r *compactRecord) Schema() *arrow.Schema    { return r.schema }
func (r *compactRecord) NumRows() int64           { return int64(r.rows) }
func (r *compactRecord) NumCols() int64           { return int64(len(r.arrays)) }
func (r *compactRecord) Column(i int) arrow.Array { return r.arrays[i]() }
func (r *compactRecord) ColumnName(i int) string  { return r.schema.Field(i).Name }

func (r *compactRecord) Columns() []arrow.Array {
	arrays := slices.Grow([]arrow.Array{}, len(r.arrays))
	for _, built := range r.arrays {
		arrays = append(arrays, built())
	}
	return arrays
}

func (r *compactRecord) whole() arrow.Record {
	return array.NewRecord(r.schema, r.Columns(), r.NumRows())
}

func (r *compactRecord) NewSlice(i, j int64) arrow.Record { return r.whole().NewSlice(i, j) }
func (r *compactRecord) MarshalJSON() ([]byte, error)     { return r.whole().MarshalJSON() }
func (r *compactRecord) String() string                   { return fmt.Sprint(r.whole()) }

func (r *compactRecord) SetColumn(i int, values arrow.Array) (arrow.Record, error) {
	return r.whole().SetColumn(i, values)
}
