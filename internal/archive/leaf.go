package archive

import (
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// leafReader decodes the pages of one column chunk. Texts stay as indexes into their dictionary.
type leafReader struct {
	kind arrow.Type
	leaf columns.Leaf
	// offsets is nil unless the leaf lies in a list.
	offsets []int32
}

func (r *leafReader) read(chunk parquet.ColumnChunk, rows int64) error {
	size := chunk.NumValues()
	if size > maxGroupValues {
		return fmt.Errorf("a row group has %d values, limit %d", size, maxGroupValues)
	}
	switch r.kind {
	case arrow.DICTIONARY:
		r.leaf = columns.Leaf{Int32s: make([]int32, 0, size), Dictionary: new(columns.Dictionary)}
	case arrow.INT32:
		r.leaf.Int32s = make([]int32, 0, size)
	case arrow.BOOL:
		r.leaf.Bools = make([]bool, 0, size)
	default:
		r.leaf.Int64s = make([]int64, 0, size)
	}
	pages := chunk.Pages()
	defer pages.Close()
	for {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			return r.finish(rows)
		}
		if err != nil {
			return err
		}
		err = r.addPage(page)
		parquet.Release(page)
		if err != nil {
			return err
		}
	}
}

func (r *leafReader) finish(rows int64) error {
	found := r.leaf.Len()
	if r.offsets != nil {
		found, r.offsets = len(r.offsets), append(r.offsets, int32(r.leaf.Len()))
	}
	if int64(found) != rows {
		return fmt.Errorf("it has %d of %d rows", found, rows)
	}
	return nil
}

func (r *leafReader) addPage(page parquet.Page) error {
	count := int(page.NumValues() - page.NumNulls())
	if r.offsets != nil {
		next, defined := int32(r.leaf.Len()), page.DefinitionLevels()
		for i, repeated := range page.RepetitionLevels() {
			if repeated == 0 {
				r.offsets = append(r.offsets, next)
			}
			next += int32(min(defined[i], 1))
		}
	}
	data := page.Data()
	switch {
	case count == 0:
		return nil
	case r.kind == arrow.BOOL:
		bits := data.Boolean()
		for i := range count {
			r.leaf.Bools = append(r.leaf.Bools, bits[i/8]>>(i%8)&1 != 0)
		}
		return nil
	case page.Dictionary() == nil:
		return errors.New("a page has no dictionary")
	default:
		return r.addIndexes(data.Int32()[:count], page.Dictionary().Page().Data())
	}
}

func (r *leafReader) addIndexes(indexes []int32, dictionary encoding.Values) error {
	switch r.kind {
	case arrow.DICTIONARY:
		texts := r.leaf.Dictionary
		if texts.Len() == 0 {
			// A dictionary page is allocated for itself alone, so it can be kept.
			content, offsets := dictionary.ByteArray()
			texts.Bytes, texts.Offsets = content, arrow.GetData[int32](arrow.GetBytes(offsets))
		}
		for _, index := range indexes {
			if uint32(index) >= uint32(texts.Len()) {
				return fmt.Errorf("a page refers to text %d of %d", index, texts.Len())
			}
		}
		r.leaf.Int32s = append(r.leaf.Int32s, indexes...)
	case arrow.INT32:
		r.leaf.Int32s = appendLookedUp(r.leaf.Int32s, dictionary.Int32(), indexes)
	default:
		r.leaf.Int64s = appendLookedUp(r.leaf.Int64s, dictionary.Int64(), indexes)
	}
	return nil
}

func appendLookedUp[T any](dst, dictionary []T, indexes []int32) []T {
	for _, index := range indexes {
		dst = append(dst, dictionary[index])
	}
	return dst
}
