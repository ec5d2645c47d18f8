package archive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// ErrTooManyStacks means that a merged profile would not fit in the memory allowed for it.
var ErrTooManyStacks = errors.New("too many distinct stacks")

// TooManyStacks returns [ErrTooManyStacks] with the limit and the next step.
func TooManyStacks(maxBytes int64) error {
	return fmt.Errorf("%w for %d MiB of memory; choose a shorter time or fewer services, or allow more memory", ErrTooManyStacks, maxBytes>>20)
}

// Rows is some rows of the samples table, never none. A [Group] is one kind.
type Rows interface {
	Len() int
	// Columns returns the named columns, in that order.
	Columns(names ...string) ([]columns.Column, error)
	// RecordFor returns the named columns, less those that reader can do without.
	RecordFor(reader StackMemory, names ...string) (arrow.Record, error)
	// Hourly reports whether the rows come from a roll-up.
	Hourly() bool
	// Splits reports whether they come from a roll-up in which one of the times lies inside an hour.
	Splits(times ...time.Time) bool
}

// Splits reports whether the source's rows span an hour, and one of the times lies inside an hour of its date.
func (s Source) Splits(times ...time.Time) bool {
	return s.Table == Daily && splitsAnHour(s.Date, times...)
}

// Merge is a scan of the samples table whose rows can be added up: those of gauges come last, averaged.
// They keep their stacks only if the request is for [WholeRows].
type Merge struct {
	Request
	// MaxBytes bounds the gauges' rows plus what Held, which may be nil, says that the visitor holds.
	MaxBytes int64
	Held     func() int64
	// With a Step, gauges are averaged within each step from Start.
	Start time.Time
	Step  time.Duration
}

// Run hands the rows to visit.
func (m Merge) Run(ctx context.Context, bucket store.Bucket, visit func(Rows) error) error {
	sources, err := m.Sources(ctx, bucket)
	if err != nil {
		return err
	}
	return m.RunOn(ctx, bucket, sources, visit)
}

// Sources returns those that hold the merge's rows, and the rows that count its gauges' snapshots.
func (m Merge) Sources(ctx context.Context, bucket store.Bucket) ([]Source, error) {
	request := m.ForSnapshots()
	request.Table, request.Detail = Samples, m.Needs()
	return Sources(ctx, bucket, request)
}

// RunOn is [Merge.Run] with what [Merge.Sources] gave.
func (m Merge) RunOn(ctx context.Context, bucket store.Bucket, sources []Source, visit func(Rows) error) error {
	m.Table = Samples
	levels := newGauges(m.Start, m.Step)
	levels.stackless = m.Detail != WholeRows
	visitWithin := func(rows Rows) error {
		if rows.Len() > 0 {
			if err := visit(rows); err != nil {
				return err
			}
		}
		if held := levels.bytes(); held > m.MaxBytes || m.Held != nil && held+m.Held() > m.MaxBytes {
			return TooManyStacks(m.MaxBytes)
		}
		return ctx.Err()
	}
	err := ScanSources(ctx, bucket, sources, &m.Request, func(group *Group) error {
		if err := levels.divert(group); err != nil {
			return err
		}
		return visitWithin(group)
	})
	if counted := m.ForSnapshots(); err == nil && len(levels.rows) > 0 && len(counted.Select) < len(m.Select) {
		err = ScanSources(ctx, bucket, sources, &counted, levels.recounter())
	}
	if err == nil && len(levels.rollUps) > 0 {
		err = levels.timeByMinute(ctx, bucket, m.ForSnapshots())
	}
	if err != nil {
		return err
	}
	for rows := range levels.averaged() {
		if err := visitWithin(rows); err != nil {
			return err
		}
	}
	return nil
}
