package maintain

import (
	"io"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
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

func (m *merger) add(group *archive.Group) error {
	record, err := group.RecordFor(&m.decoder, archive.RowColumns()...)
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
