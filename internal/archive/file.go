package archive

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"

	"github.com/fleetprof/fleetprof/internal/columns"
	"github.com/fleetprof/fleetprof/internal/footersum"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// maxGroupValues bounds one column of one row group, far above what we write.
const maxGroupValues = 1 << 26

// remoteReadBytes is how much one request to a bucket fetches.
const remoteReadBytes = 1 << 20

// file is an open Parquet file of one of the tables.
type file struct {
	*parquet.File
	object        store.Object
	key, location string
	// leaves maps the name of a column to its leaves' places in a row group.
	leaves map[string][]int
	// rollUpOf is the date of a file of the daily table, and otherwise zero.
	rollUpOf time.Time
}

func openFile(ctx context.Context, bucket store.Bucket, key string) (*file, error) {
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	f := &file{object: object, key: key, location: bucket.Location(key), leaves: map[string][]int{}}
	options := []parquet.FileOption{parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true)}
	if !bucket.Local() {
		options = append(options, parquet.ReadBufferSize(remoteReadBytes), parquet.OptimisticRead(true))
	}
	err = f.guard(func() (err error) {
		if f.File, err = parquet.OpenFile(object, object.Size(), options...); err != nil {
			return err
		}
		for i, path := range f.Schema().Columns() {
			f.leaves[path[0]] = append(f.leaves[path[0]], i)
		}
		return nil
	})
	if err == nil {
		err = f.checkVersion()
	}
	if err == nil {
		err = f.guard(func() error { return footersum.Check(object, object.Size()) })
	}
	if err != nil {
		return nil, errors.Join(err, object.Close())
	}
	return f, nil
}

func (f *file) checkVersion() error {
	text, _ := f.Lookup(tables.VersionKey)
	switch version, err := strconv.Atoi(text); {
	case err != nil:
		return fmt.Errorf("%s was not written by fleetprof; move it out of the store", f.location)
	case version > tables.Version:
		return fmt.Errorf("%s has format version %d, and this release reads up to %d; upgrade fleetprof", f.location, version, tables.Version)
	}
	return nil
}

func (f *file) Close() error { return f.object.Close() }

// guard names the file in an error, and in a panic that damaged data causes.
func (f *file) guard(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			err = fmt.Errorf("cannot read %s: %w; if the file is damaged, restore it from a backup or move it out of the store", f.location, err)
		}
	}()
	return read()
}

// readColumn reads one column of a row group.
func (f *file) readColumn(group parquet.RowGroup, field arrow.Field) (column columns.Column, err error) {
	err = f.guard(func() error {
		leafTypes, isList := []arrow.Field{field}, false
		if list, ok := field.Type.(arrow.ListLikeType); ok {
			leafTypes, isList = []arrow.Field{list.ElemField()}, true
			if entry, ok := list.Elem().(*arrow.StructType); ok {
				leafTypes = entry.Fields()
			}
		}
		if len(f.leaves[field.Name]) != len(leafTypes) {
			return fmt.Errorf("it lacks the column %s", field.Name)
		}
		for i, place := range f.leaves[field.Name] {
			reader := leafReader{kind: leafTypes[i].Type.ID()}
			if isList {
				reader.offsets = make([]int32, 0, min(group.NumRows(), maxGroupValues)+1)
			}
			if err := reader.read(group.ColumnChunks()[place], group.NumRows()); err != nil {
				return fmt.Errorf("column %s: %w", field.Name, err)
			}
			if i > 0 && reader.leaf.Len() != column.Leaves[0].Len() {
				return fmt.Errorf("column %s: its fields differ in length", field.Name)
			}
			column.Offsets, column.Leaves = reader.offsets, append(column.Leaves, reader.leaf)
		}
		return nil
	})
	return column, err
}
