package archive

import (
	"context"
	"slices"
	"time"

	"github.com/bits-and-blooms/bitset"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// datesAtOnce bounds the dates that are listed side by side. On S3 each takes several round trips.
	datesAtOnce = 32
	// hoursForDaily is how much of a date must be wanted for its daily roll-up to be the shorter read. Each of its row groups spans all hours.
	hoursForDaily = 6
)

// Request says which rows to read.
type Request struct {
	// Table is [Samples] or [Code]. Their rows come from a roll-up where that gives
	// the same totals, and may then span an hour. Any other table is read as it is.
	Table Table
	// From and To bound the time column: From <= time < To. A zero time is no bound.
	From, To time.Time
	Select   selector.Selector
	// Columns names those that [Scan] reads, or that [ScanGroups] is to fetch ahead. Empty means all.
	Columns []string
	// ByMinute asks for minute rows wherever the store still has them.
	ByMinute bool
	// Detail is what the reader needs of the samples table. Sources go by [Request.Needs].
	Detail Detail

	// only, unless empty, names all the columns that the reader will ask for.
	only []string
}

// Sources returns the files that together hold each requested row once, by date.
// A job may replace or delete one before it is read; [Recovering] then starts again.
func Sources(ctx context.Context, bucket store.Bucket, request Request) ([]Source, error) {
	if snapshot := snapshotOf(ctx); snapshot != nil && request.Table == Samples {
		return snapshot.sources(ctx, bucket, request)
	}
	uncommitted := request.takePending(ctx)
	dates, err := request.datesWith(ctx, bucket, uncommitted)
	if err != nil {
		return nil, err
	}
	return forEachDate(ctx, dates, func(ctx context.Context, date time.Time) ([]Source, error) {
		return request.sourcesOf(ctx, bucket, date, uncommitted)
	})
}

// forEachDate works on several dates at once, and joins the results in their order.
func forEachDate[Date, Result any](ctx context.Context, dates []Date, work func(context.Context, Date) ([]Result, error)) ([]Result, error) {
	byDate := make([][]Result, len(dates))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(datesAtOnce)
	for i, date := range dates {
		workers.Go(func() (err error) {
			byDate[i], err = work(ctx, date)
			return err
		})
	}
	err := workers.Wait()
	return slices.Concat(byDate...), err
}

// datesWith returns the dates that the request touches, of the store and of the uncommitted rows.
func (r *Request) datesWith(ctx context.Context, bucket store.Bucket, uncommitted pending) ([]time.Time, error) {
	dates, err := r.dates(ctx, bucket)
	return slices.DeleteFunc(uncommitted.withDates(dates), func(date time.Time) bool { return !r.touches(date) }), err
}

// dates returns at least the dates in which the request may find rows. Those of a short range need no listing.
func (r *Request) dates(ctx context.Context, bucket store.Bucket) (dates []time.Time, _ error) {
	if r.From.IsZero() || r.To.IsZero() || r.To.Sub(r.From) > (datesAtOnce-1)*day {
		return Dates(ctx, bucket, r.Table.WithRollUps()...)
	}
	for date := r.From.UTC().Truncate(day); date.Before(r.To); date = date.Add(day) {
		dates = append(dates, date)
	}
	return dates, nil
}

func (r *Request) sourcesOf(ctx context.Context, bucket store.Bucket, date time.Time, uncommitted pending) (sources []Source, _ error) {
	if r.Table != r.Table.Base() {
		files, err := Files(ctx, bucket, r.Table, date)
		for _, file := range files {
			sources = append(sources, Source{Key: file.Key, Table: r.Table, Date: date, object: file})
		}
		return sources, err
	}
	listed, choice, err := uncommitted.choose(ctx, bucket, r.Table, date, r.want(date))
	if err != nil {
		return nil, err
	}
	return r.sourcesIn(ctx, bucket, listed, choice)
}

// sourcesIn returns a day's chosen and uncommitted sources, less those in which the index shows nothing for the request.
func (r *Request) sourcesIn(ctx context.Context, bucket store.Bucket, listed listedDay, choice Choice) (sources []Source, err error) {
	services := r.servicesIn(listed.Index)
	sources = slices.DeleteFunc(slices.Concat(choice.Sources, listed.uncommitted), func(source Source) bool {
		return source.Entry != nil && (source.Entry.Services.IntersectionCardinality(services) == 0 || !r.overlaps(listed.Date, source.Entry))
	})
	for i := 0; i < len(sources) && err == nil; i++ {
		if sources[i].object.Key == "" { // A local folder lists commit files by name alone.
			sources[i].object, err = bucket.Stat(ctx, sources[i].Key)
		}
	}
	return sources, err
}

func (r *Request) want(date time.Time) Want {
	want := Want{Hours: HoursBetween(date, r.From, r.To)}
	switch {
	case r.Table == Code:
		want.Tables = []Table{CodeHourly, Code}
	case r.ByMinute || splitsAnHour(date, r.From, r.To) || want.Hours.Count() < hoursForDaily:
		want.Tables = []Table{Hourly, Samples, Daily}
	default:
		want.Tables = []Table{Daily, Hourly, Samples}
	}
	for _, matcher := range r.Select {
		if matcher.Name == "service" && matcher.Operator == "=" {
			want.Service = &matcher.Value
		}
	}
	return want
}

// servicesIn returns the services of an index that the selector lets through.
func (r *Request) servicesIn(index *Index) *bitset.BitSet {
	matching := new(bitset.BitSet)
	for place, service := range index.Services {
		if !slices.ContainsFunc(r.Select, func(m selector.Matcher) bool { return m.Name == "service" && !m.Matches(service) }) {
			matching.Set(uint(place))
		}
	}
	return matching
}

func (r *Request) overlaps(date time.Time, entry *Entry) bool {
	first, last := date.Add(time.Duration(entry.First)*time.Minute), date.Add(time.Duration(entry.Last)*time.Minute)
	return (r.From.IsZero() || last.Add(time.Minute).After(r.From)) && (r.To.IsZero() || first.Before(r.To))
}

func (r *Request) touches(date time.Time) bool { return HoursBetween(date, r.From, r.To) != 0 }

// splitsAnHour reports whether one of the times lies inside an hour of the date.
func splitsAnHour(date time.Time, times ...time.Time) bool {
	return slices.ContainsFunc(times, func(t time.Time) bool { return t.Truncate(day).Equal(date) && !t.Truncate(time.Hour).Equal(t) })
}
