package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/footersum"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// File is an open Parquet file of one of the tables.
type File struct {
	// File gives the footer alone. Pages are read from object.
	*parquet.File
	object        *watchedObject
	key, location string
	// leaves maps the name of a column to its leaves' places in a row group.
	leaves map[string][]int
	// rollUpOf is the date of a file of the daily table, and otherwise zero.
	rollUpOf time.Time
	// regions, unless nil, are all that a scan visits.
	regions []Region
	// remote says that reads are worth sending ahead.
	remote bool
	cancel context.CancelFunc
}

// footer is what opening a file learns.
type footer struct {
	file   *parquet.File
	leaves map[string][]int
}

// OpenFile opens a file and checks its footer, whatever is cached.
func OpenFile(ctx context.Context, bucket store.Bucket, key string) (*File, error) {
	return openFile(ctx, bucket, store.Info{Key: key}, readFooter)
}

func openFile(ctx context.Context, bucket store.Bucket, listed store.Info, read func(store.Object, store.Bucket, string) (*File, error)) (*File, error) {
	ctx, cancel := context.WithCancel(ctx)
	object, err := store.OpenListed(ctx, bucket, listed)
	if err != nil {
		cancel()
		return nil, err
	}
	f, err := read(object, bucket, listed.Key)
	if f.cancel = cancel; err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func newFile(object store.Object, bucket store.Bucket, key string) *File {
	return &File{object: &watchedObject{Object: object}, key: key, location: bucket.Location(key), remote: !bucket.Local()}
}

// recallFooter is [readFooter], unless the process has already read this version of the file.
func recallFooter(object store.Object, bucket store.Bucket, key string) (*File, error) {
	tag := store.TagOf(object)
	if known, found := parsedFooters().GetIfPresent(bucket.Location(key)); found && known.tag == tag {
		f := newFile(object, bucket, key)
		f.File, f.leaves = known.value.file, known.value.leaves
		return f, nil
	}
	f, err := readFooter(object, bucket, key)
	if err == nil && tag != "" {
		parsedFooters().Set(f.location, parsed[footer]{tag, footer{f.File, f.leaves}, f.footerBytes()})
	}
	return f, err
}

// footerBytes estimates the memory of the parsed footer.
func (f *File) footerBytes() int64 {
	const bytesPerFile, bytesPerChunk = 32 << 10, 900
	size := bytesPerFile
	for _, group := range f.Metadata().RowGroups {
		size += bytesPerChunk * len(group.Columns)
	}
	for _, entry := range f.Metadata().KeyValueMetadata {
		size += len(entry.Value)
	}
	return int64(size)
}

// noSchema spares each file the making of a schema, which nothing here reads.
var noSchema = parquet.FileSchema(parquet.NewSchema("", parquet.Group{}))

func readFooter(object store.Object, bucket store.Bucket, key string) (*File, error) {
	f := newFile(object, bucket, key)
	if f.remote {
		f.object.fetchTail()
	}
	// The parsed footer may outlive the object, and must not keep what was fetched of it.
	lent := &struct{ io.ReaderAt }{f.object}
	defer func() { lent.ReaderAt = nil }()
	var version int
	err := f.guard(func() (err error) {
		startIsFar := f.remote && f.object.holding(0, 1) == nil
		f.File, err = parquet.OpenFile(lent, object.Size(), noSchema, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.SkipMagicBytes(startIsFar))
		if err != nil {
			return err
		}
		f.leaves = leavesOf(f.File)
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

func leavesOf(file *parquet.File) map[string][]int {
	leaves := map[string][]int{}
	for _, column := range file.Root().Columns() {
		leaves[column.Name()] = appendLeaves(nil, column)
	}
	return leaves
}

func appendLeaves(places []int, column *parquet.Column) []int {
	if column.Leaf() {
		return append(places, column.Index())
	}
	for _, child := range column.Columns() {
		places = appendLeaves(places, child)
	}
	return places
}

// Close releases the file, and ends the requests for it.
func (f *File) Close() error {
	if f.cancel != nil {
		f.cancel()
	}
	return f.object.Close()
}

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
