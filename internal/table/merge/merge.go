// Package merge owns the adding up of stored records into those of a roll-up.
//
// A tally takes rows of Go values, with an object for each location. Stored records are columns already, and
// nothing in them changes here. So this package works a column at a time, holds no pointers for the collector
// to follow, and builds the rows and texts of every record in the same memory. docs/performance.md measures the difference.
package merge

import (
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// countColumns are those that a row adds up. No table has them all.
var countColumns = []string{"samples", "value", "snapshots", "first_seen"}

// items holds what rows count: stacks, or the edges of the code table.
type items interface {
	// placeRows finds the item of each row, adding those that are new.
	placeRows(record arrow.Record, places []int32)
	ranks() []int32
	bytes() int64
	forget()

	// take adds an item to the record that is being built, and returns its number of frames.
	take(item int32) (frames int)
	// isFull reports whether that record has no room for another item.
	isFull() bool
	takenColumn(name string) columns.Compact
	dropTaken()
}

// Merger adds up the rows of records that differ in nothing but their counts, and their times within a period.
type Merger struct {
	schema  *arrow.Schema
	period  int64
	maxRows int

	items items
	// series holds all other columns but the time.
	series  entries
	origins dense.Table[uint64, origin]
	rows    counts.Table

	// places and built are memory that adding and building reuse.
	places []int32
	built  record
}

// An origin is all that tells a row from others of the same item.
type origin struct {
	time   int64
	series int32
}

// New returns an empty merger for the schema of one of the tables.
func New(schema *arrow.Schema, period time.Duration) *Merger {
	m := &Merger{schema: schema, period: period.Microseconds(), maxRows: columns.MaxCodeRows, items: new(edges)}
	itemColumns := edgeColumns
	if schema.HasField("stack") {
		m.items, m.maxRows = new(stacks), columns.MaxRows
		itemColumns = slices.Concat(frameColumns, derivedColumns, []string{"stack_id"})
	}
	m.items.forget()
	m.series.names = []string{"service", "event"} // They sort first.
	for _, field := range schema.Fields() {
		if !slices.Contains(slices.Concat(itemColumns, countColumns, m.series.names), field.Name) && field.Name != "time" {
			m.series.names = append(m.series.names, field.Name)
		}
	}
	return m
}

// Columns names those that [Merger.Add] needs.
func (m *Merger) Columns() (names []string) {
	for _, field := range m.schema.Fields() {
		if !slices.Contains(derivedColumns, field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

// Knows reports whether the merger holds a stack. Its rows may have empty lists, and a record of such stacks none.
func (m *Merger) Knows(stackID uint64) bool {
	stacks, hasStacks := m.items.(*stacks)
	return hasStacks && stacks.knows(stackID)
}

// Add counts a record that has been through [columns.Conform], and keeps nothing of it.
func (m *Merger) Add(record arrow.Record) {
	rows := int(record.NumRows())
	if rows == 0 {
		return
	}
	m.places = slices.Grow(m.places[:0], rows)[:rows]
	m.items.placeRows(record, m.places)
	series := named(record, m.series.names)
	seriesHashes := m.series.hash(series, rows)
	times, samples, values := numbers(record, "time"), numbers(record, "samples"), numbers(record, "value")
	snapshots, firsts := numbers(record, "snapshots"), numbers(record, "first_seen")

	start := m.startOf(times[0])
	for row, item := range m.places {
		if time := times[row]; time < start || time-start >= m.period {
			start = m.startOf(time)
		}
		hash := dense.Mix(seriesHashes[row], uint64(start))
		place, isNew := m.origins.Place(hash, hash)
		if isNew {
			m.origins.Values[place] = origin{start, m.series.place(series, row, seriesHashes[row])}
		}
		key, sums := counts.Key{Origin: place, Item: item}, counts.Sums{Samples: samples[row], Value: values[row]}
		if firsts != nil {
			sums.First = firsts[row]
		}
		if snapshots == nil || snapshots[row] == 0 {
			m.rows.Queue(key, sums)
		} else {
			m.rows.AddSnapshots(m.rows.Add(key, sums), snapshots[row])
		}
	}
	m.rows.AddQueued()
}

func (m *Merger) startOf(time int64) int64 {
	rest := time % m.period
	if rest < 0 {
		rest += m.period
	}
	return time - rest
}

func named(record arrow.Record, names []string) []columns.Column {
	found := make([]columns.Column, len(names))
	for i, name := range names {
		found[i] = columns.Named(record, name)
	}
	return found
}

// numbers returns nil for a column that the record lacks.
func numbers(record arrow.Record, name string) []int64 {
	if column := columns.Named(record, name); column.Present() {
		return column.Leaves[0].Int64s
	}
	return nil
}

// Bytes estimates the memory that the merger holds, apart from that of one record.
func (m *Merger) Bytes() int64 {
	const bytesPerOrigin = bytesPerPlace + 48
	return m.rows.Bytes() + m.items.bytes() + m.series.bytes() + bytesPerOrigin*int64(len(m.origins.Keys))
}

// Forget drops the stacks or edges, which stay after [Merger.Flush] since later rows may have them too.
// Nothing may have been added since.
func (m *Merger) Forget() { m.items.forget() }
