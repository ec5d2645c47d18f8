package archive

import (
	"context"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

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
	sources, err := Sources(ctx, bucket, request)
	for i := 0; i < len(sources) && err == nil; i++ {
		err = sources[i].Scan(ctx, bucket, &request, visit)
	}
	return err
}

// Scan visits the row groups in which a request selects rows of the source.
func (s Source) Scan(ctx context.Context, bucket store.Bucket, request *Request, visit func(*Group) error) error {
	f, err := s.Open(ctx, bucket)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Scan(ctx, request, visit)
}

// Verify reads all of a file, and returns the error that a scan of it would.
func Verify(ctx context.Context, bucket store.Bucket, key string) error {
	return WithFile(ctx, bucket, key, func(f *File) error { return f.Verify(ctx) })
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
	f, err := f.forDetail(request)
	if err != nil {
		return err
	}
	schema := request.Table.Schema()
	for _, rowGroup := range f.RowGroups() {
		if err := ctx.Err(); err != nil {
			return err
		}
		group := &Group{file: f, group: rowGroup, schema: schema, read: map[string]columns.Column{}}
		if err := group.filter(request); err != nil {
			return err
		}
		if err := group.keepRegions(f.regions); err != nil {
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
