package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/footersum"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// remoteReadBytes is how much one request to a bucket fetches.
const remoteReadBytes = 1 << 20

// File is an open Parquet file of one of the tables.
type File struct {
	*parquet.File
	object        *watchedObject
	key, location string
	// leaves maps the name of a column to its leaves' places in a row group.
	leaves map[string][]int
	// rollUpOf is the date of a file of the daily table, and otherwise zero.
	rollUpOf time.Time
	// regions, unless nil, are all that a scan visits.
	regions []Region
}

// watchedObject remembers a failure of the store, which the Parquet reader would pass on like damage.
type watchedObject struct {
	store.Object
	failure atomic.Pointer[error]
}

func (o *watchedObject) ReadAt(into []byte, offset int64) (int, error) {
	n, err := o.Object.ReadAt(into, offset)
	if err != nil && !errors.Is(err, io.EOF) && offset >= 0 {
		o.failure.Store(&err)
	}
	return n, err
}

// OpenFile opens a file and checks its footer.
func OpenFile(ctx context.Context, bucket store.Bucket, key string) (*File, error) {
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	f, err := readFooter(object, bucket, key)
	if err != nil {
		return nil, errors.Join(err, object.Close())
	}
	return f, nil
}

func readFooter(object store.Object, bucket store.Bucket, key string) (*File, error) {
	f := &File{object: &watchedObject{Object: object}, key: key, location: bucket.Location(key), leaves: map[string][]int{}}
	options := []parquet.FileOption{parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true)}
	if !bucket.Local() {
		options = append(options, parquet.ReadBufferSize(remoteReadBytes), parquet.OptimisticRead(true))
	}
	var version int
	err := f.guard(func() (err error) {
		if f.File, err = parquet.OpenFile(f.object, object.Size(), options...); err != nil {
			return err
		}
		for i, path := range f.Schema().Columns() {
			f.leaves[path[0]] = append(f.leaves[path[0]], i)
		}
		text, _ := f.Lookup(tables.VersionKey)
		if version, err = strconv.Atoi(text); err != nil {
			return errors.New("it was not written by fleetprof")
		}
		return footersum.Check(f.object, object.Size())
	})
	if err == nil && version > tables.Version {
		err = fmt.Errorf("%s has format version %d, and this release reads up to %d; upgrade fleetprof", f.location, version, tables.Version)
	}
	return f, err
}

// Close releases the file.
func (f *File) Close() error { return f.object.Close() }

// Version is for replacing the file only if nobody else has. It may read the whole file.
func (f *File) Version() store.Version { return store.VersionOf(f.object.Object) }

// guard turns an error of reading, or a panic that damaged data causes, into a [DamageError] unless the store has failed.
func (f *File) guard(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if failure := f.object.failure.Load(); err != nil && failure != nil {
			err = fmt.Errorf("cannot read %s: %w", f.location, *failure)
		} else if err != nil {
			err = &DamageError{f.key, f.location, err}
		}
	}()
	return read()
}
