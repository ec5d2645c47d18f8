// Package summary owns the summary of a samples file: its rows without their stacks, added up by time and series.
//
// It is a small Parquet file of its own between the last row group and the footer, where other
// readers pass over it. So it is written, replaced and deleted together with the rows.
package summary

import (
	"encoding/binary"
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
	keyColumns   = []string{"time", "service", "host", "process", "arch", "labels", "event", "unit", "kind", "numeric_labels"}
	countColumns = []string{"samples", "value", "snapshots"}
)

// Columns names what a summary has. Only gauges keep their numeric_labels, which say what their source is.
func Columns() []string { return append(keyColumns[:len(keyColumns):len(keyColumns)], countColumns...) }

// Builder adds up the records of one file. The zero value is ready to use.
type Builder struct {
	// places is keyed by a row's values in the key columns.
	places map[string]int32
	keys   map[string]*keyColumn
	counts [3][]int64
	// added counts the file's rows.
	added, bytes int64
	gaveUp       bool
}

// keyColumn is a column of the summary, and the same column of the record in hand.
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
	keys := b.start(record)
	var counts [3][]int64
	for i, name := range countColumns {
		counts[i] = columns.Named(record, name).Leaves[0].Int64s
	}
	var key []byte
	kinds := &b.keys["kind"].from
	for row := range int(record.NumRows()) {
		used := len(keys)
		if kinds.Text(row) != "gauge" {
			used--
		}
		key = key[:0]
		for _, column := range keys[:used] {
			key = column.appendKey(key, row, &b.bytes)
		}
		place, found := b.places[string(key)]
		if !found {
			if b.bytes += 2 * int64(len(key)); len(b.places) == maxRows || b.bytes > maxBytes {
				*b = Builder{gaveUp: true}
				return
			}
			place = int32(len(b.places))
			b.places[string(key)] = place
			for i, column := range keys {
				column.appendRow(row, i >= used)
			}
			for i := range b.counts {
				b.counts[i] = append(b.counts[i], 0)
			}
		}
		for i := range counts {
			b.counts[i][place] = saturate.Add(b.counts[i][place], counts[i][row])
		}
	}
	b.added += record.NumRows()
	for _, column := range keys {
		column.from, column.codes = columns.Column{}, nil
	}
}

// start returns the key columns, set to read from a record.
func (b *Builder) start(record arrow.Record) (keys []*keyColumn) {
	if b.places == nil {
		b.places, b.keys = map[string]int32{}, map[string]*keyColumn{}
	}
	for _, name := range keyColumns {
		from, column := columns.Named(record, name), b.keys[name]
		if column == nil {
			column = &keyColumn{built: columns.Column{Leaves: make([]columns.Leaf, len(from.Leaves))}, texts: make([]columns.Interner, len(from.Leaves))}
			if b.keys[name] = column; from.Offsets != nil {
				column.built.Offsets = []int32{0}
			}
		}
		column.from, column.codes = from, make([][]int32, len(from.Leaves))
		for i, leaf := range from.Leaves {
			if leaf.Dictionary != nil {
				column.built.Leaves[i].Dictionary, column.codes[i] = &column.texts[i].Dictionary, make([]int32, leaf.Dictionary.Len())
			}
		}
		keys = append(keys, column)
	}
	return keys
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
	built := map[string]columns.Column{}
	for name, column := range b.keys {
		built[name] = column.built
	}
	for i, name := range countColumns {
		built[name] = columns.Scalar(columns.Leaf{Int64s: b.counts[i]})
	}
	return columns.Record(columns.Project(schema, Columns()...), len(b.places), func(field arrow.Field) columns.Column { return built[field.Name] })
}
