package maintain

import (
	"io"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/sinks"
)

// rewriteBatch is how many rows go to the tally at once.
const rewriteBatch = 1 << 9

// rewriter writes a file of samples again with its rows changed, and adds up those that have become equal.
type rewriter struct {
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

// newRewriter returns a rewriter that lets change alter each row first.
func newRewriter(w io.Writer, table archive.Table, maxBytes int64, change func(*aggregate.Row) error) (*rewriter, error) {
	file, err := sinks.NewParquet(w, table.Schema())
	return &rewriter{file: file, table: table, maxBytes: heldBytes(maxBytes), change: change, tally: aggregate.NewTallyBy(table.Period())}, err
}

func (r *rewriter) add(group *archive.Group) error {
	err := r.addSamples(group)
	if err != nil || !r.isFull() {
		return err
	}
	if r.hasEarlierStacks {
		r.decoder, r.hasEarlierStacks = aggregate.Decoder{}, false
		if !r.isFull() {
			return nil
		}
	}
	r.decoder = aggregate.Decoder{}
	return r.flush()
}

func (r *rewriter) isFull() bool { return r.tally.Bytes()+r.decoder.Bytes() > r.maxBytes }

func (r *rewriter) addSamples(group *archive.Group) error {
	record, err := group.RecordFor(&r.decoder, archive.RowColumns()...)
	if err != nil {
		return err
	}
	rows := make([]aggregate.Row, 0, min(group.Len(), rewriteBatch))
	for row := range r.decoder.Samples(record) {
		if len(rows) == cap(rows) {
			r.tally.Add(rows, nil)
			rows = rows[:0]
		}
		rows = append(rows, *row)
		if err := r.change(&rows[len(rows)-1]); err != nil {
			return err
		}
	}
	r.tally.Add(rows, nil)
	return r.decoder.Err()
}

// flush writes the rows that are held.
func (r *rewriter) flush() error {
	for _, date := range r.tally.Dates() {
		for record := range r.tally.Samples(date) {
			if err := r.file.Add(record); err != nil {
				return err
			}
		}
	}
	r.tally = aggregate.NewTallyBy(r.table.Period())
	r.hasEarlierStacks = r.decoder.Bytes() > 0
	return nil
}

func (r *rewriter) close(metadata map[string]string) error {
	if err := r.flush(); err != nil {
		return err
	}
	return r.file.Close(metadata)
}
