package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/pages"
)

// readColumn reads one column of a row group.
func (f *File) readColumn(group parquet.RowGroup, field arrow.Field) (column columns.Column, err error) {
	err = f.eachChunk(group, field, func(chunk pages.Chunk) error {
		leaf, offsets, err := chunk.Read(nil)
		if err == nil && column.Present() && leaf.Len() != column.Leaves[0].Len() {
			return errors.New("its fields differ in length")
		}
		column.Offsets, column.Leaves = offsets, append(column.Leaves, leaf)
		return err
	})
	return column, err
}

// Verify checks that the file has every column, and that each page is as it was written.
func (f *File) Verify(ctx context.Context) error {
	fields := TableOf(f.key).Schema().Fields()
	for _, group := range f.RowGroups() {
		for _, field := range fields {
			if err := cmp.Or(ctx.Err(), f.eachChunk(group, field, pages.Chunk.Verify)); err != nil {
				return err
			}
		}
	}
	return nil
}

// decodeAll is [File.Verify] that also finds what was wrong before the checksums were made.
func (f *File) decodeAll(ctx context.Context) error {
	return f.Scan(ctx, &Request{Table: TableOf(f.key)}, func(group *Group) (err error) {
		if TableOf(f.key).Base() == Samples {
			_, err = group.RecordFor(new(aggregate.Decoder))
		} else {
			_, err = group.Record()
		}
		return err
	})
}

// eachChunk fetches each leaf of a column.
func (f *File) eachChunk(group parquet.RowGroup, field arrow.Field, visit func(pages.Chunk) error) error {
	return f.guard(func() error {
		leafFields, inList := []arrow.Field{field}, false
		if list, ok := field.Type.(arrow.ListLikeType); ok {
			leafFields, inList = []arrow.Field{list.ElemField()}, true
			if entry, ok := list.Elem().(*arrow.StructType); ok {
				leafFields = entry.Fields()
			}
		}
		if len(f.leaves[field.Name]) != len(leafFields) {
			return fmt.Errorf("it lacks the column %s", field.Name)
		}
		chunks := f.Metadata().RowGroups[slices.Index(f.RowGroups(), group)].Columns
		for i, place := range f.leaves[field.Name] {
			chunk := pages.Chunk{Meta: &chunks[place].MetaData, Rows: group.NumRows(), InList: inList}
			offset, size := pages.Extent(chunk.Meta)
			if chunk.Meta.Type != physicalType(leafFields[i].Type) || offset < 0 || size < 0 || size > f.Size()-offset {
				return fmt.Errorf("column %s: it has another type, or lies outside the file", field.Name)
			}
			chunk.Bytes = make([]byte, size)
			_, err := io.ReadFull(io.NewSectionReader(f.object, offset, size), chunk.Bytes)
			if err == nil {
				err = visit(chunk)
			}
			if err != nil {
				return fmt.Errorf("column %s: %w", field.Name, err)
			}
		}
		return nil
	})
}

func physicalType(leaf arrow.DataType) format.Type {
	switch leaf.ID() {
	case arrow.DICTIONARY:
		return format.ByteArray
	case arrow.INT32:
		return format.Int32
	case arrow.BOOL:
		return format.Boolean
	default:
		return format.Int64
	}
}
