package archive

import (
	"context"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Request says which rows to read.
type Request struct {
	// Table is [Samples] or [Code]. A day of samples is read from its roll-up
	// where that gives the same totals, and its rows then span an hour.
	Table Table
	// From and To bound the time column: From <= time < To. A zero time is no bound.
	From, To time.Time
	Select   selector.Selector
	// Columns names those that [Scan] reads. Empty means all.
	Columns []string
	// ByMinute asks for minute rows wherever the store still has them.
	ByMinute bool
}

// Scan hands the selected rows to visit, one record at a time. A file that
// cannot be read ends the scan with an error that names it.
func Scan(ctx context.Context, bucket store.Bucket, request Request, visit func(arrow.Record) error) error {
	return ScanGroups(ctx, bucket, request, func(group *Group) error {
		record, err := group.Record(request.Columns...)
		if err != nil {
			return err
		}
		return visit(record)
	})
}

// ScanGroups is [Scan] for callers that choose columns as they go. It visits no empty group.
func ScanGroups(ctx context.Context, bucket store.Bucket, request Request, visit func(*Group) error) error {
	return eachFile(ctx, bucket, &request, func(f *File) error { return f.Scan(ctx, &request, visit) })
}

// Keys returns the files that a scan would read, for another reader. It checks that each one opens.
// A roll-up that is replaced afterwards may hold the rows of later keys too.
func Keys(ctx context.Context, bucket store.Bucket, request Request) (keys []string, err error) {
	err = eachFile(ctx, bucket, &request, func(f *File) error {
		keys = append(keys, f.key)
		return ctx.Err()
	})
	return keys, err
}

// Verify reads all of a file, and returns the error that a scan of it would.
func Verify(ctx context.Context, bucket store.Bucket, key string) error {
	return WithFile(ctx, bucket, key, func(f *File) error { return f.Verify(ctx) })
}

// eachFile opens the files that together hold each row of the request's dates once.
func eachFile(ctx context.Context, bucket store.Bucket, request *Request, visit func(*File) error) error {
	folders := []Table{request.Table}
	if request.Table == Samples {
		folders = append(folders, Daily)
	}
	dates, err := Dates(ctx, bucket, folders...)
	if err != nil {
		return err
	}
	for _, date := range dates {
		if request.touches(date) {
			if err := eachFileOfDate(ctx, bucket, request, date, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func eachFileOfDate(ctx context.Context, bucket store.Bucket, request *Request, date time.Time, visit func(*File) error) error {
	files, err := Files(ctx, bucket, request.Table, date)
	if err != nil {
		return err
	}
	if request.Table == Samples {
		daily, err := OpenRollUp(ctx, bucket, date)
		if err != nil {
			return err
		}
		if daily != nil {
			defer daily.Close()
			// Once retention has taken minute files, only the roll-up has their rows.
			if late := daily.Lacks(files); request.coversWholeHours(date) || len(files)-len(late) < len(daily.Sources) {
				if err := visit(daily.File); err != nil {
					return err
				}
				files = late
			}
		}
	}
	for _, info := range files {
		if err := WithFile(ctx, bucket, info.Key, visit); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) touches(date time.Time) bool {
	return (r.From.IsZero() || date.Add(day).After(r.From)) && (r.To.IsZero() || date.Before(r.To))
}

func (r *Request) coversWholeHours(date time.Time) bool {
	return !r.ByMinute && !splitsAnHour(date, r.From, r.To)
}

// splitsAnHour reports whether one of the times lies inside an hour of the date.
func splitsAnHour(date time.Time, times ...time.Time) bool {
	return slices.ContainsFunc(times, func(t time.Time) bool { return t.Truncate(day).Equal(date) && !t.Truncate(time.Hour).Equal(t) })
}

// ScanFile is [File.Scan] for a key.
func ScanFile(ctx context.Context, bucket store.Bucket, key string, request *Request, visit func(*Group) error) error {
	return WithFile(ctx, bucket, key, func(f *File) error { return f.Scan(ctx, request, visit) })
}

// WithFile opens a file for as long as use runs.
func WithFile(ctx context.Context, bucket store.Bucket, key string, use func(*File) error) error {
	f, err := OpenFile(ctx, bucket, key)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}

// Scan visits the row groups in which a request selects rows.
func (f *File) Scan(ctx context.Context, request *Request, visit func(*Group) error) error {
	schema := request.Table.Schema()
	for _, rowGroup := range f.RowGroups() {
		if err := ctx.Err(); err != nil {
			return err
		}
		group := &Group{file: f, group: rowGroup, schema: schema, read: map[string]columns.Column{}}
		if err := group.filter(request); err != nil {
			return err
		}
		if group.Len() > 0 {
			if err := visit(group); err != nil {
				return err
			}
		}
	}
	return nil
}
