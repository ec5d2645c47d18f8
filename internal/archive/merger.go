package archive

import (
	"io"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
)

// mergeBytes bounds the rows that a job holds. Past it they are written out,
// so a stack may then have several rows in one period. Totals are the same.
const mergeBytes = 256 << 20

// merger writes one file of samples from the row groups of others, adding up equal rows.
type merger struct {
	file    *sinks.Parquet
	period  time.Duration
	change  func(*aggregate.Row) error
	decoder aggregate.Decoder
	tally   *aggregate.Tally
	// spilled is set once rows had to be written before the end.
	spilled bool
}

// newMerger returns a merger that lets change alter each row first.
func newMerger(w io.Writer, period time.Duration, change func(*aggregate.Row) error) (*merger, error) {
	file, err := sinks.NewParquet(w, tables.Samples())
	return &merger{file: file, period: period, change: change, tally: aggregate.NewTallyBy(period)}, err
}

func (m *merger) add(group *Group) error {
	record, err := group.RecordFor(&m.decoder, RowColumns()...)
	if err != nil {
		return err
	}
	for row := range m.decoder.Samples(record) {
		changed := *row
		if err := m.change(&changed); err != nil {
			return err
		}
		m.tally.Add([]aggregate.Row{changed}, nil)
	}
	if m.tally.Bytes()+m.decoder.Bytes() > mergeBytes {
		m.spilled = true
		return m.flush()
	}
	return nil
}

func (m *merger) flush() error {
	for _, date := range m.tally.Dates() {
		for record := range m.tally.Samples(date) {
			if err := m.file.Add(record); err != nil {
				return err
			}
		}
	}
	m.tally, m.decoder = aggregate.NewTallyBy(m.period), aggregate.Decoder{}
	return nil
}

func (m *merger) close(metadata map[string]string) error {
	if err := m.flush(); err != nil {
		return err
	}
	return m.file.Close(metadata)
}

// RowColumns names the columns that a decoder needs for whole rows. The others follow from them.
func RowColumns() (names []string) {
	for _, field := range tables.Samples().Fields() {
		if !slices.Contains([]string{"leaf", "folded", "inlined", "unwind_binary"}, field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

// StackMemory is a reader that remembers stacks by their stack_id, such as an [aggregate.Decoder].
type StackMemory interface{ Knows(stackID uint64) bool }

// RecordFor is [Group.Record] for such a reader. If it knows every stack in the
// group, the stacks' lists, which are most of a file, are left unread.
func (g *Group) RecordFor(reader StackMemory, names ...string) (arrow.Record, error) {
	record, err := g.Record("stack_id")
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(columns.Named(record, "stack_id").Leaves[0].Int64s, func(id int64) bool { return !reader.Knows(uint64(id)) }) {
		return g.Record(names...)
	}
	lists := aggregate.StackColumns()
	return g.Record(append(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(lists, name) }), "stack_id")...)
}
