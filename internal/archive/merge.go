package archive

import (
	"cmp"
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

// MergeSources is what a merge reads.
type MergeSources struct {
	// Rows holds the merge's rows, and those that count its gauges' snapshots.
	Rows []Source
	// listing is what they were chosen from, if the minutes of daily/ may be needed too.
	listing *Snapshot
}

// Sources chooses what the merge reads.
func (m Merge) Sources(ctx context.Context, bucket store.Bucket) (sources MergeSources, err error) {
	request := m.ForSnapshots()
	request.Table, request.Detail = Samples, m.Needs()
	// An hour's row lies in the same step as its minutes only if the steps are whole hours.
	if !m.ByMinute && m.Step%time.Hour == 0 && m.Start.Truncate(time.Hour).Equal(m.Start) {
		ctx = EnsureSnapshot(ctx)
		sources.listing = snapshotOf(ctx)
	}
	sources.Rows, err = Sources(ctx, bucket, request)
	return sources, err
}

// RunOn is [Merge.Run] with what [Merge.Sources] gave.
func (m Merge) RunOn(ctx context.Context, bucket store.Bucket, sources MergeSources, visit func(Rows) error) error {
	m.Table = Samples
	levels := newGauges(m.Start, m.Step)
	levels.stackless = m.Detail != WholeRows
	checkRoom := func() error {
		if held := levels.bytes(); held > m.MaxBytes || m.Held != nil && held+m.Held() > m.MaxBytes {
			return TooManyStacks(m.MaxBytes)
		}
		return ctx.Err()
	}
	visitWithin := func(rows Rows) error {
		if rows.Len() > 0 {
			if err := visit(rows); err != nil {
				return err
			}
		}
		return checkRoom()
	}
	err := ScanSources(ctx, bucket, sources.Rows, &m.Request, func(group *Group) error {
		if err := levels.divert(group); err != nil {
			return err
		}
		return visitWithin(group)
	})
	if err == nil {
		err = m.recount(ctx, bucket, sources, levels, checkRoom)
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

// recount reads the gauges' snapshots again if the selector left some out, or if they came by the hour: a rollout mostly lies within one.
func (m Merge) recount(ctx context.Context, bucket store.Bucket, sources MergeSources, levels *gauges, checkRoom func() error) (err error) {
	request, from := m.ForSnapshots(), sources.Rows
	if len(levels.rollUps) > 0 && sources.listing != nil {
		request.ByMinute = true
		if from, err = sources.listing.sources(ctx, bucket, request); err != nil {
			return err
		}
	} else if len(levels.rows) == 0 || len(request.Select) == len(m.Select) {
		return nil
	}
	clear(levels.lives)
	return ScanSources(ctx, bucket, from, &request, func(group *Group) error {
		return cmp.Or(levels.countSnapshots(group), checkRoom())
	})
}
