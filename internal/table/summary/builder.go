// Package summary owns the summary of a samples file: its rows without their stacks, added up by time and series.
//
// It is a small Parquet file of its own between the last row group and the footer, where other
// readers pass over it. So it is written, replaced and deleted together with the rows.
package summary

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Past these bounds a builder gives up, as it must if each request has its own label.
const (
	maxRows  = 1 << 18
	maxBytes = 32 << 20
)

// minShrinkage is how many rows of a file one row of its summary must stand for, on average.
const minShrinkage = 4

var (
	// seriesColumns ends in the one that only gauges keep, since it says what their source is.
	seriesColumns = []string{"service", "host", "process", "arch", "labels", "event", "unit", "kind", "numeric_labels"}
	countColumns  = []string{"samples", "value", "snapshots"}
)

// Columns names what a summary has.
func Columns() []string { return slices.Concat([]string{"time"}, seriesColumns, countColumns) }

// Builder adds up the records of one file. The zero value is ready to use.
type Builder struct {
	// series is keyed by a series' values, and gives its row in the key columns.
	series map[string]int32
	keys   []*keyColumn
	key    []byte

	places map[cell]int32
	cells  []cell
	counts [][3]int64
	// added counts the file's rows.
	added, bytes int64
	gaveUp       bool
}

type cell struct{ time, series int64 }

// keyColumn is a column of the distinct series, and the same column of the record in hand.
type keyColumn struct {
	built columns.Column
	texts []columns.Interner
	from  columns.Column
	// codes holds for each leaf the summary's code, plus 1, of those texts of the record that have been met.
	codes [][]int32
}

// Add takes a record that has been through [columns.Conform].
func (b *Builder) Add(record arrow.Record) {
	if b.gaveUp {
		return
	}
	numbers := func(name string) []int64 { return columns.Named(record, name).Leaves[0].Int64s }
	times, samples, values, snapshots := numbers("time"), numbers("samples"), numbers("value"), numbers("snapshots")
	series := b.seriesOf(record)
	for row := 0; row < len(series) && len(b.cells) <= maxRows; row++ {
		at := cell{times[row], int64(series[row])}
		place, found := b.places[at]
		if !found {
			place = int32(len(b.cells))
			b.places[at], b.cells, b.counts = place, append(b.cells, at), append(b.counts, [3]int64{})
		}
		sum := &b.counts[place]
		*sum = [3]int64{saturate.Add(sum[0], samples[row]), saturate.Add(sum[1], values[row]), saturate.Add(sum[2], snapshots[row])}
	}
	if b.added += record.NumRows(); series == nil || len(b.cells) > maxRows {
		*b = Builder{gaveUp: true}
	}
}

// seriesOf returns the number of each row's series, or nil if there are too many.
func (b *Builder) seriesOf(record arrow.Record) []int32 {
	if b.series == nil {
		b.series, b.places, b.keys = map[string]int32{}, map[cell]int32{}, make([]*keyColumn, len(seriesColumns))
	}
	// Our own records hold each series once, with the same runs in all its columns.
	runs := columns.CompactNamed(record, seriesColumns[0]).Runs
	for _, name := range seriesColumns {
		if other := columns.CompactNamed(record, name).Runs; len(runs) == 0 || len(other) != len(runs) || &other[0] != &runs[0] {
			runs = nil
		}
	}
	for i, name := range seriesColumns {
		from := columns.CompactNamed(record, name).Entries
		if runs == nil {
			from = columns.Named(record, name)
		}
		if b.keys[i] == nil {
			b.keys[i] = newKeyColumn(from)
		}
		b.keys[i].readFrom(from)
		defer b.keys[i].readFrom(columns.Column{})
	}
	numbers := make([]int32, b.keys[0].from.Leaves[0].Len())
	for entry := range numbers {
		if numbers[entry] = b.number(entry); len(b.series) > maxRows || b.bytes > maxBytes {
			return nil
		}
	}
	return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int32s: numbers}), Runs: runs}.Expand().Leaves[0].Int32s
}

func (b *Builder) number(entry int) int32 {
	used := len(b.keys)
	if kinds := &b.keys[used-2].from; kinds.Text(entry) != "gauge" {
		used--
	}
	b.key = b.key[:0]
	for _, column := range b.keys[:used] {
		b.key = column.appendKey(b.key, entry, &b.bytes)
	}
	number, found := b.series[string(b.key)]
	if !found {
		number, b.bytes = int32(len(b.series)), b.bytes+2*int64(len(b.key))
		b.series[string(b.key)] = number
		for i, column := range b.keys {
			column.appendRow(entry, i >= used)
		}
	}
	return number
}

func newKeyColumn(like columns.Column) *keyColumn {
	c := &keyColumn{built: columns.Column{Leaves: make([]columns.Leaf, len(like.Leaves))}, texts: make([]columns.Interner, len(like.Leaves))}
	if like.Offsets != nil {
		c.built.Offsets = []int32{0}
	}
	return c
}

func (c *keyColumn) readFrom(from columns.Column) {
	c.from, c.codes = from, make([][]int32, len(from.Leaves))
	for i, leaf := range from.Leaves {
		if leaf.Dictionary != nil {
			c.built.Leaves[i].Dictionary, c.codes[i] = &c.texts[i].Dictionary, make([]int32, leaf.Dictionary.Len())
		}
	}
}

func (c *keyColumn) span(row int) (start, end int) {
	if c.from.Offsets == nil {
		return row, row + 1
	}
	return c.from.Span(row)
}

// appendKey spells out a row's values, and adds the size of new texts to held.
func (c *keyColumn) appendKey(key []byte, row int, held *int64) []byte {
	start, end := c.span(row)
	if c.from.Offsets != nil {
		key = binary.AppendUvarint(key, uint64(end-start))
	}
	for i := range c.from.Leaves {
		leaf := &c.from.Leaves[i]
		for at := start; at < end; at++ {
			if leaf.Dictionary == nil {
				key = binary.LittleEndian.AppendUint64(key, uint64(leaf.Int64s[at]))
				continue
			}
			code := &c.codes[i][leaf.Int32s[at]]
			if *code == 0 {
				before := len(c.texts[i].Bytes)
				*code = c.texts[i].Intern(strings.Clone(leaf.Text(at))) + 1
				*held += 2 * int64(len(c.texts[i].Bytes)-before)
			}
			key = binary.LittleEndian.AppendUint32(key, uint32(*code))
		}
	}
	return key
}

// appendRow copies a row that has been through appendKey, or else adds an empty list.
func (c *keyColumn) appendRow(row int, empty bool) {
	start, end := c.span(row)
	for i := range c.from.Leaves {
		from, into := &c.from.Leaves[i], &c.built.Leaves[i]
		for at := start; at < end && !empty; at++ {
			if from.Dictionary == nil {
				into.Int64s = append(into.Int64s, from.Int64s[at])
			} else {
				into.Int32s = append(into.Int32s, c.codes[i][from.Int32s[at]]-1)
			}
		}
	}
	if c.built.Offsets != nil {
		c.built.Offsets = append(c.built.Offsets, int32(c.built.Leaves[0].Len()))
	}
}

// Record returns the summary of a file with this schema and so many rows. It is
// nil if it would not be much shorter, or if some of the rows were not added.
func (b *Builder) Record(schema *arrow.Schema, rows int64) arrow.Record {
	if b.added == 0 || b.added != rows || minShrinkage*int64(len(b.places)) > rows {
		return nil
	}
	times, series := make([]int64, len(b.cells)), make([]int32, len(b.cells))
	for place, at := range b.cells {
		times[place], series[place] = at.time, int32(at.series)
	}
	built := map[string]columns.Column{"time": columns.Scalar(columns.Leaf{Int64s: times})}
	for i, name := range seriesColumns {
		built[name] = b.keys[i].built.Take(series)
	}
	for i, name := range countColumns {
		sums := make([]int64, len(b.counts))
		for place := range sums {
			sums[place] = b.counts[place][i]
		}
		built[name] = columns.Scalar(columns.Leaf{Int64s: sums})
	}
	return columns.Record(columns.Project(schema, Columns()...), len(b.places), func(field arrow.Field) columns.Column { return built[field.Name] })
}
