package maintain

import (
	"io"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/table/merge"
	"github.com/fleetprof/fleetprof/sinks"
)

// heldBytes returns what a task may hold in rows, of its memory. The rest is for the row groups that it reads and writes.
func heldBytes(memory int64) int64 { return memory - min(memory/4, 64<<20) }

// partWriter writes one file of a roll-up from the row groups of others, adding up equal rows.
type partWriter struct {
	file   *sinks.Parquet
	table  archive.Table
	merger *merge.Merger
	// maxBytes bounds the rows that are held. Past it they are written out,
	// so a stack may then have several rows in one period. Totals are the same.
	maxBytes int64
}

func newPartWriter(w io.Writer, table archive.Table, memory int64) (*partWriter, error) {
	file, err := sinks.NewParquet(w, table.Schema())
	return &partWriter{file, table, merge.New(table.Schema(), table.Period()), heldBytes(memory)}, err
}

func (p *partWriter) add(group *archive.Group) error {
	record, err := p.read(group)
	if err != nil {
		return err
	}
	if p.merger.Add(record); p.merger.Bytes() <= p.maxBytes {
		return nil
	}
	if err := p.merger.Flush(p.file.Add); err != nil {
		return err
	}
	// Later rows may have the same stacks, which then need no decoding. But they must leave room for those rows.
	if p.merger.Bytes() > p.maxBytes/2 {
		p.merger.Forget()
	}
	return nil
}

func (p *partWriter) read(group *archive.Group) (arrow.Record, error) {
	if p.table.Base() == archive.Code {
		return group.Record()
	}
	return group.RecordFor(p.merger, p.merger.Columns()...)
}

// endPass writes the rows that are held, before those of other services come.
func (p *partWriter) endPass() error {
	defer p.merger.Forget()
	return p.merger.Flush(p.file.Add)
}
