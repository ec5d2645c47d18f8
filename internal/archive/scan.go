package archive

import (
	"context"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/store"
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
	request.only = request.Columns
	sources, err := Sources(ctx, bucket, request)
	if err != nil {
		return err
	}
	return ScanSources(ctx, bucket, sources, &request, visit)
}

// ScanSources visits the row groups of some sources in order, while it opens the next ones.
func ScanSources(ctx context.Context, bucket store.Bucket, sources []Source, request *Request, visit func(*Group) error) error {
	files, scans, columns := make([]*File, len(sources)), make([]*fileScan, len(sources)), new(forecast)
	finish := func(i int) {
		if files[i] != nil {
			_ = files[i].Close()
		}
		files[i], scans[i] = nil, nil
	}
	defer func() {
		for i := range files {
			finish(i)
		}
	}()
	ahead := remoteFilesAhead
	if bucket.Local() {
		ahead = decodersAhead()
	}
	return inOrder(len(sources), ahead, func(i int) (err error) {
		if files[i], err = sources[i].Open(ctx, bucket); err != nil {
			return err
		}
		if scans[i], err = files[i].startScan(request, columns); err != nil || !bucket.Local() || len(scans[i].groups) == 0 {
			return err
		}
		return scans[i].prepare(0)
	}, func(i int) error {
		defer finish(i)
		return scans[i].run(ctx, visit)
	})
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
	scan, err := f.startScan(request, new(forecast))
	if err != nil {
		return err
	}
	return scan.run(ctx, visit)
}
