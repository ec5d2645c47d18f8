package chunk

import (
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go/format"
	"github.com/parquet-go/parquet-go/hashprobe"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// maxBoundBytes keeps whole stacks out of the footer. A column with a longer least or greatest text gets no bounds.
const maxBoundBytes = 256

const (
	initialNumbers = 1 << 10
	maxLoad        = 0.7
)

// dictionaries holds the memory that building a dictionary reuses.
type dictionaries struct {
	indexes, remap []int32
	small          *hashprobe.Int32Table
	signed         *hashprobe.Int64Table
	unsigned       *hashprobe.Uint64Table
}

// A numberTable numbers values in the order in which it first meets them. Probe returns how many were new.
type numberTable[T any] interface {
	Probe(values []T, numbers []int32) int
	Reset()
}

func newDictionaries() dictionaries {
	return dictionaries{
		small:    hashprobe.NewInt32Table(initialNumbers, maxLoad),
		signed:   hashprobe.NewInt64Table(initialNumbers, maxLoad),
		unsigned: hashprobe.NewUint64Table(initialNumbers, maxLoad),
	}
}

// dictionaryPage puts a column's distinct values into e.page, and their bounds into statistics.
// It returns how many there are, and the index of each value of the column.
func (e *encoder) dictionaryPage(column Column, statistics *format.Statistics) (size int, indexes []int32) {
	leaf := column.Leaf
	e.indexes = slices.Grow(e.indexes[:0], leaf.Len())[:leaf.Len()]
	switch {
	case column.Type == format.ByteArray:
		size = e.textPage(leaf, statistics)
	case column.Type == format.Int32:
		size = numberPage(e, leaf.Int32s, e.small, statistics)
	case column.Unsigned:
		size = numberPage(e, arrow.GetData[uint64](arrow.GetBytes(leaf.Int64s)), e.unsigned, statistics)
	default:
		size = numberPage(e, leaf.Int64s, e.signed, statistics)
	}
	return size, e.indexes
}

// textPage keeps only the texts that the leaf uses, since its dictionary may serve many records.
func (e *encoder) textPage(leaf columns.Leaf, statistics *format.Statistics) (size int) {
	// remap holds, for each code of the Arrow dictionary, 1 + its index in the page, or 0 until the text is used.
	remap := append(e.remap[:0], make([]int32, leaf.Dictionary.Len())...)
	page, indexes := slices.Grow(e.page[:0], len(leaf.Dictionary.Bytes)+4*len(remap)), e.indexes[:len(leaf.Int32s)]
	var least, greatest string
	for i, code := range leaf.Int32s {
		if remap[code] == 0 {
			text := leaf.Dictionary.Text(code)
			if !utf8.ValidString(text) { // Readers refuse a file that has such a text.
				text = strings.ToValidUTF8(text, "\uFFFD")
			}
			page = append(binary.LittleEndian.AppendUint32(page, uint32(len(text))), text...)
			if size == 0 || text < least {
				least = text
			}
			greatest = max(greatest, text)
			size++
			remap[code] = int32(size)
		}
		indexes[i] = remap[code] - 1
	}
	if size > 0 && max(len(least), len(greatest)) <= maxBoundBytes {
		statistics.MinValue, statistics.MaxValue = []byte(least), []byte(greatest)
	}
	e.page, e.remap = page, remap
	return size
}

// numberIndexes fills indexes, and returns the number of distinct values.
func numberIndexes[T comparable](table numberTable[T], values []T, indexes []int32) (size int) {
	if !slices.ContainsFunc(values, func(value T) bool { return value != values[0] }) {
		clear(indexes)
		return min(len(values), 1)
	}
	table.Reset()
	// Values go in a piece at a time, since the table grows as if all those of one call were distinct.
	for start := 0; start < len(values); start += initialNumbers {
		end := min(start+initialNumbers, len(values))
		size += table.Probe(values[start:end], indexes[start:end])
	}
	return size
}

func numberPage[T int32 | int64 | uint64](e *encoder, values []T, table numberTable[T], statistics *format.Statistics) int {
	size := numberIndexes(table, values, e.indexes)
	distinct := make([]T, size)
	for i, index := range e.indexes {
		distinct[index] = values[i]
	}
	plain := func(dst []byte, numbers ...T) []byte {
		dst, _ = binary.Append(dst, binary.LittleEndian, numbers) // It fails only for types of no fixed size.
		return dst
	}
	if e.page = plain(e.page[:0], distinct...); size > 0 {
		statistics.MinValue, statistics.MaxValue = plain(nil, slices.Min(distinct)), plain(nil, slices.Max(distinct))
	}
	return size
}
