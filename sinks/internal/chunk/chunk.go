// Package chunk owns the encoding of one Parquet column chunk from a whole column.
//
// parquet-go supplies the format's structures and reads the result, but its
// column writers take one boxed value at a time and hash each text again.
// A row has ten lists as long as its stack, so that cost adds up; docs/performance.md measures it.
// Our records already hold dictionaries, offsets and runs of equal stacks, which are nearly the pages.
package chunk

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// maxDistinct is what indexes of three bytes can tell apart.
const maxDistinct = 1 << 24

// Chunk is an encoded column chunk: a dictionary page, unless it holds booleans, and one data page.
type Chunk struct {
	Bytes []byte
	// Meta lacks the column's path, and its offsets count from the start of Bytes.
	Meta format.ColumnMetaData
}

// Column is what a chunk is made of.
type Column struct {
	Type     format.Type
	Unsigned bool
	Leaf     columns.Leaf
	Shape    *Shape
}

// Equal reports whether two columns are sure to give the same chunk, as a stack's names and its system names often do.
func (c Column) Equal(other Column) bool {
	x, y := c.Leaf.Dictionary, other.Leaf.Dictionary
	return c.Shape == other.Shape && x != nil && y != nil &&
		slices.Equal(x.Offsets, y.Offsets) && bytes.Equal(x.Bytes, y.Bytes) && slices.Equal(c.Leaf.Int32s, other.Leaf.Int32s)
}

// encoder holds the memory that encoding reuses.
type encoder struct {
	// thorough finds the frames that stacks share. Columns of one value a row have little to find, and get fast.
	thorough, fast   *zstd.Encoder
	page, compressed []byte
	byRow, picked    []int32
	dictionaries
}

var encoders = sync.Pool{New: func() any { return &encoder{dictionaries: newDictionaries()} }}

func newCompressor(level zstd.EncoderLevel) (*zstd.Encoder, error) {
	// Pages have a checksum of their own.
	return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true),
		zstd.WithEncoderLevel(level), zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(1<<20))
}

// Encode returns the chunk of a column. It is safe for concurrent use.
func Encode(column Column) (chunk Chunk, err error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	if e.fast == nil {
		if e.thorough, err = newCompressor(zstd.SpeedDefault); err == nil {
			e.fast, err = newCompressor(zstd.SpeedFastest)
		}
		if err != nil {
			return chunk, err
		}
	}
	chunk.Meta = format.ColumnMetaData{Type: column.Type, Codec: format.Zstd, Encoding: []format.Encoding{format.Plain, format.RLE}}
	if column.Type == format.Boolean {
		err = e.addData(&chunk, column, format.RLE, func(page []byte) []byte { return e.appendFlags(page, column.Leaf.Bools, column.Shape) })
		return chunk, err
	}

	size, indexes := e.dictionaryPage(column, &chunk.Meta.Statistics)
	if size > maxDistinct || len(e.page) > math.MaxInt32 {
		return chunk, errors.New("a column has too many distinct values for one row group; write the record in slices")
	}
	header := format.DictionaryPageHeader{NumValues: int32(size), Encoding: format.Plain}
	if err := e.addPage(&chunk, e.thorough, format.PageHeader{Type: format.DictionaryPage, DictionaryPageHeader: thrift.New(header)}); err != nil {
		return chunk, err
	}
	chunk.Meta.Encoding = append(chunk.Meta.Encoding, format.RLEDictionary)
	err = e.addData(&chunk, column, format.RLEDictionary, func(page []byte) []byte { return e.appendIndexes(page, indexes, size, column.Shape) })
	return chunk, err
}

func (e *encoder) appendIndexes(page []byte, indexes []int32, dictionarySize int, shape *Shape) []byte {
	width := indexWidth(dictionarySize)
	switch {
	case dictionarySize == 0:
		return append(page, byte(width))
	case dictionarySize == 1:
		return appendRepeated(append(page, byte(width)), shape.values, 0, width)
	case shape.allSingle():
		return e.appendScalars(append(page, byte(width)), shape.picked(indexes), shape.runs, shape.rows, width)
	default:
		return e.appendLists(append(page, byte(max(width, 8))), indexes, shape, max(width, 8))
	}
}

func (e *encoder) addData(chunk *Chunk, column Column, encoding format.Encoding, appendValues func([]byte) []byte) error {
	meta, shape := &chunk.Meta, column.Shape
	meta.NumValues, meta.Statistics.NullCount, meta.DataPageOffset = int64(shape.values+shape.emptyLists), int64(shape.emptyLists), int64(len(chunk.Bytes))
	e.page = appendValues(append(e.page[:0], shape.levels...))
	compressor := e.thorough
	if shape.values <= shape.rows {
		compressor = e.fast
	}
	return e.addPage(chunk, compressor, format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(format.DataPageHeader{
		NumValues: int32(meta.NumValues), Encoding: encoding, DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
		Statistics: format.Statistics{NullCount: meta.Statistics.NullCount},
	})})
}

// addPage compresses e.page and appends it to the chunk.
func (e *encoder) addPage(chunk *Chunk, compressor *zstd.Encoder, header format.PageHeader) error {
	e.compressed = compressor.EncodeAll(e.page, e.compressed[:0])
	header.UncompressedPageSize, header.CompressedPageSize = int32(len(e.page)), int32(len(e.compressed))
	header.CRC = int32(crc32.ChecksumIEEE(e.compressed))
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
	chunk.Bytes = append(append(chunk.Bytes, encoded...), e.compressed...)
	chunk.Meta.TotalCompressedSize = int64(len(chunk.Bytes))
	chunk.Meta.TotalUncompressedSize += int64(len(encoded) + len(e.page))
	return err
}
