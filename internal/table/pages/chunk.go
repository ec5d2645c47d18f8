// Package pages owns the decoding of the Parquet column chunks that we write: a
// dictionary page, unless the column holds flags, and one data page, both in zstd.
//
// parquet-go gives two levels and an index for every value of a list. Most rows repeat the
// stack before them, so this package finds where rows start and decodes only the chosen ones.
package pages

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// MaxValues bounds one chunk, far above what we write.
const MaxValues = 1 << 26

var errLayout = errors.New("its pages are not laid out as fleetprof writes them")

// Chunk is one leaf of one column of a row group.
type Chunk struct {
	Bytes []byte
	Meta  *format.ColumnMetaData
	Rows  int64
	// InList is set if the leaf lies in a list or a map.
	InList bool
}

// Equal reports whether two chunks of one row group are sure to decode alike.
func (c Chunk) Equal(other Chunk) bool {
	return other.Meta != nil && c.Meta.Type == other.Meta.Type && c.InList == other.InList && bytes.Equal(c.Bytes, other.Bytes)
}

// Extent returns where a chunk lies in its file.
func Extent(meta *format.ColumnMetaData) (offset, size int64) {
	if meta.DictionaryPageOffset > 0 {
		return meta.DictionaryPageOffset, meta.TotalCompressedSize
	}
	return meta.DataPageOffset, meta.TotalCompressedSize
}

type page struct {
	format.PageHeader
	compressed []byte
}

// Verify checks the pages' checksums, and their headers against the footer. It decompresses nothing.
func (c Chunk) Verify() error {
	_, _, err := c.split()
	return err
}

func (c Chunk) split() (dictionary, data page, err error) {
	if values := c.Meta.NumValues; values > MaxValues {
		return dictionary, data, fmt.Errorf("a row group has %d values, limit %d", values, MaxValues)
	} else if c.Rows < 0 || c.Rows > values || c.Rows < values && !c.InList {
		return dictionary, data, fmt.Errorf("it has %d values for %d rows", values, c.Rows)
	}
	rest, isFlags := c.Bytes, c.Meta.Type == format.Boolean
	if !isFlags {
		if dictionary, rest, err = cutPage(rest, format.DictionaryPage); err != nil {
			return dictionary, data, err
		}
	}
	if data, rest, err = cutPage(rest, format.DataPage); err != nil {
		return dictionary, data, err
	}
	header := data.DataPageHeader.V
	knownEncoding := header.Encoding == format.RLEDictionary && !isFlags || isFlags && (header.Encoding == format.Plain || header.Encoding == format.RLE)
	if len(rest) > 0 || c.Meta.Codec != format.Zstd || !knownEncoding {
		return dictionary, data, errLayout
	}
	// Headers have no checksum, but the footer has.
	size := int64(len(c.Bytes)-len(dictionary.compressed)-len(data.compressed)) + int64(dictionary.UncompressedPageSize) + int64(data.UncompressedPageSize)
	if size != c.Meta.TotalUncompressedSize || int64(header.NumValues) != c.Meta.NumValues {
		return dictionary, data, errors.New("a page's header disagrees with the footer")
	}
	return dictionary, data, nil
}

func cutPage(chunk []byte, want format.PageType) (p page, rest []byte, _ error) {
	reader := bytes.NewReader(chunk)
	if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(reader)).Decode(&p.PageHeader); err != nil {
		return p, nil, fmt.Errorf("a page's header: %w", err)
	}
	rest = chunk[len(chunk)-reader.Len():]
	if p.Type != want || p.CompressedPageSize < 0 || p.UncompressedPageSize < 0 || int(p.CompressedPageSize) > len(rest) {
		return p, nil, errLayout
	}
	p.compressed, rest = rest[:p.CompressedPageSize], rest[p.CompressedPageSize:]
	if crc32.ChecksumIEEE(p.compressed) != uint32(p.CRC) {
		return p, nil, errors.New("a page fails its checksum")
	}
	return p, rest, nil
}
