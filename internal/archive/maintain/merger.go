package maintain

import (
	"io"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/sinks"
)

// mergeBatch is how many rows go to the tally at once.
const mergeBatch = 1 << 9

// merger writes one file of a table from the row groups of others, adding up equal rows.
type merger struct {
	file  *sinks.Parquet
	table archive.Table
	// maxBytes bounds the rows that are held. Past it they are written out,
	// so a stack may then have several rows in one period. Totals are the same.
	maxBytes int64
	change   func(*aggregate.Row) error
	decoder  aggregate.Decoder
	tally    *aggregate.Tally
	// hasEarlierStacks is set while the decoder knows stacks of rows that have been written.
	// Later rows may have them too, but they are the first to go when memory fills.
	hasEarlierStacks bool
}

// heldBytes returns what a merger may hold of a task's memory. The rest is for the row groups that it reads and writes.
func heldBytes(memory int64) int64 { return memory - min(memory/4, 64<<20) }

// newMerger returns a merger that lets change, which may be nil, alter each row of samples first.
func newMerger(w io.Writer, table archive.Table, maxBytes int64, change func(*aggregate.Row) error) (*merger, error) {
	file, err := sinks.NewParquet(w, table.Schema())
	return &merger{file: file, table: table, maxBytes: heldBytes(maxBytes), change: change, tally: aggregate.NewTallyBy(table.Period())}, err
}

func (m *merger) add(group *archive.Group) (err error) {
	if m.table.Base() == archive.Code {
		err = m.addCode(group)
	} else {
		err = m.addSamples(group)
	}
	if err != nil || !m.isFull() {
		return err
	}
	if m.hasEarlierStacks {
		m.decoder, m.hasEarlierStacks = aggregate.Decoder{}, false
		if !m.isFull() {
			return nil
		}
	}
	m.decoder = aggregate.Decoder{}
	return m.flush()
}

func (m *merger) isFull() bool { return m.tally.Bytes()+m.decoder.Bytes() > m.maxBytes }

func (m *merger) addSamples(group *archive.Group) error {
	record, err := group.RecordFor(&m.decoder, archive.RowColumns()...)
	if err != nil {
		return err
	}
	rows := make([]aggregate.Row, 0, min(group.Len(), mergeBatch))
	for row := range m.decoder.Samples(record) {
		if len(rows) == cap(rows) {
			m.tally.Add(rows, nil)
			rows = rows[:0]
		}
		if rows = append(rows, *row); m.change != nil {
			if err := m.change(&rows[len(rows)-1]); err != nil {
				return err
			}
		}
	}
	m.tally.Add(rows, nil)
	return m.decoder.Err()
}

func (m *merger) addCode(group *archive.Group) error {
	record, err := group.Record()
	if err != nil {
		return err
	}
	rows := make([]aggregate.CodeRow, 0, min(group.Len(), mergeBatch))
	for row := range m.decoder.Code(record) {
		if len(rows) == cap(rows) {
			m.tally.Add(nil, rows)
			rows = rows[:0]
		}
		rows = append(rows, *row)
	}
	m.tally.Add(nil, rows)
	return m.decoder.Err()
}

// flush writes the rows that are held.
func (m *merger) flush() error {
	for _, date := range m.tally.Dates() {
		records := m.tally.Samples(date)
		if m.table.Base() == archive.Code {
			records = m.tally.Code(date)
		}
		for record := range records {
			if err := m.file.Add(record); err != nil {
				return err
			}
		}
	}
	m.tally = aggregate.NewTallyBy(m.table.Period())
	m.hasEarlierStacks = m.decoder.Bytes() > 0
	return nil
}

func (m *merger) close(metadata map[string]string) error {
	if err := m.flush(); err != nil {
		return err
	}
	return m.file.Close(metadata)
}
