package maintain

import (
	"io"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/sinks"
)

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
}

// newMerger returns a merger that lets change, which may be nil, alter each row of samples first.
func newMerger(w io.Writer, table archive.Table, maxBytes int64, change func(*aggregate.Row) error) (*merger, error) {
	file, err := sinks.NewParquet(w, table.Schema())
	return &merger{file: file, table: table, maxBytes: maxBytes, change: change, tally: aggregate.NewTallyBy(table.Period())}, err
}

func (m *merger) add(group *archive.Group) (err error) {
	if m.table.Base() == archive.Code {
		err = m.addCode(group)
	} else {
		err = m.addSamples(group)
	}
	if err == nil && m.tally.Bytes()+m.decoder.Bytes() > m.maxBytes {
		return m.flush()
	}
	return err
}

func (m *merger) addSamples(group *archive.Group) error {
	record, err := group.RecordFor(&m.decoder, archive.RowColumns()...)
	if err != nil {
		return err
	}
	for row := range m.decoder.Samples(record) {
		changed := *row
		if m.change != nil {
			if err := m.change(&changed); err != nil {
				return err
			}
		}
		m.tally.Add([]aggregate.Row{changed}, nil)
	}
	return m.decoder.Err()
}

func (m *merger) addCode(group *archive.Group) error {
	record, err := group.Record()
	if err != nil {
		return err
	}
	for row := range m.decoder.Code(record) {
		m.tally.Add(nil, []aggregate.CodeRow{*row})
	}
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
	m.tally, m.decoder = aggregate.NewTallyBy(m.table.Period()), aggregate.Decoder{}
	return nil
}

func (m *merger) close(metadata map[string]string) error {
	if err := m.flush(); err != nil {
		return err
	}
	return m.file.Close(metadata)
}
