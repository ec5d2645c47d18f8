package pages

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// decoder holds the memory that decoding reuses.
type decoder struct {
	decompressor    *zstd.Decoder
	page            []byte
	indexes, blanks []int32
	// offsets is what levels, of so many values, decode to. The ten lists of a stack have the same.
	levels  []byte
	values  int64
	offsets []int32
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// Read decodes the chosen rows, which must be in order, or with nil all. Texts stay as indexes into their dictionary.
// offsets is nil unless the leaf lies in a list. The results may be shared, and must not be changed.
func (c Chunk) Read(chosen []int32) (leaf columns.Leaf, offsets []int32, err error) {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	s, distinct, err := d.open(c, chosen)
	if err != nil {
		return leaf, nil, err
	}
	offsets = s.measure()
	switch {
	case distinct.Dictionary != nil:
		leaf.Dictionary = distinct.Dictionary
		leaf.Int32s, err = s.readCodes(leaf.Dictionary.Len())
	case distinct.Bools != nil:
		leaf.Bools, err = lookUp(d, &s, distinct.Bools)
	case distinct.Int32s != nil:
		leaf.Int32s, err = lookUp(d, &s, distinct.Int32s)
	case slices.Equal(distinct.Int64s, wideZeros[:1]) && s.values <= len(wideZeros):
		leaf.Int64s = wideZeros[:s.values:s.values]
	default:
		leaf.Int64s, err = lookUp(d, &s, distinct.Int64s)
	}
	return leaf, offsets, err
}

// Indexed is a list as it is stored.
type Indexed struct {
	// Distinct holds each value once, and Indexes a position in it for each value of the list. They are nil if it has just one.
	Distinct         columns.Leaf
	Indexes, Offsets []int32
}

// ReadIndexed is [Chunk.Read] that looks up no value. The indexes last only until visit returns.
func (c Chunk) ReadIndexed(chosen []int32, visit func(Indexed) error) error {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	s, distinct, err := d.open(c, chosen)
	if err != nil {
		return err
	}
	if distinct.Dictionary != nil {
		distinct.Int32s = columns.NumbersBelow(distinct.Dictionary.Len())
	}
	list := Indexed{Distinct: distinct, Offsets: s.measure()}
	if distinct.Len() != 1 {
		if list.Indexes, err = d.readIndexes(&s, distinct.Len()); err != nil {
			return err
		}
	}
	return visit(list)
}

// open returns a reader of a chunk's indexes, and the values that they stand for. Texts have only their dictionary.
func (d *decoder) open(c Chunk, chosen []int32) (s selection, distinct columns.Leaf, _ error) {
	dictionary, data, err := c.split()
	if err != nil {
		return s, distinct, err
	}
	s = selection{chosen: chosen, values: int(c.Rows)}
	encoded, err := d.decompress(data)
	if err == nil && c.InList {
		s.offsets, encoded, err = d.readLevels(c, encoded)
	}
	if err == nil {
		s.reader, err = valueReader(encoded, data.DataPageHeader.V.Encoding)
	}
	if err != nil || c.Meta.Type == format.Boolean {
		return s, columns.Leaf{Bools: []bool{false, true}}, err
	}
	// The dictionary goes behind the data, which is still needed.
	if encoded, err = d.decompressAfter(len(d.page), dictionary); err != nil {
		return s, distinct, err
	}
	switch c.Meta.Type {
	case format.ByteArray:
		distinct.Dictionary, err = readTexts(encoded)
	case format.Int32:
		distinct.Int32s = readNumbers[int32](encoded)
	case format.Int64:
		distinct.Int64s = readNumbers[int64](encoded)
	default:
		err = errLayout
	}
	return s, distinct, err
}

func (d *decoder) decompress(p page) ([]byte, error) { return d.decompressAfter(0, p) }

// decompressAfter keeps the start of d.page.
func (d *decoder) decompressAfter(start int, p page) (_ []byte, err error) {
	if d.decompressor == nil {
		if d.decompressor, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return nil, err
		}
	}
	const slack = 64 // zstd copies faster where it may write past the end.
	size := int(p.UncompressedPageSize)
	d.page = slices.Grow(d.page[:start], size+slack)[:start+size]
	content, err := d.decompressor.DecodeAll(p.compressed, d.page[start:start:start+size+slack])
	if err == nil && len(content) != size {
		err = errors.New("a page is not as long as its header says")
	}
	return content, err
}

// readLevels returns where each row's list starts, and the rest of the page.
func (d *decoder) readLevels(c Chunk, page []byte) (offsets []int32, rest []byte, err error) {
	repetition, rest, err := cutSized(page)
	if err != nil {
		return nil, nil, err
	}
	definition, rest, err := cutSized(rest)
	if err != nil {
		return nil, nil, err
	}
	levels, count := page[:len(page)-len(rest)], int(c.Meta.NumValues)
	if count == int(c.Rows) && count < len(zeros) && isRunOfZeros(repetition, count) && isRunOfZeros(definition, count) {
		return zeros[: count+1 : count+1], rest, nil
	}
	if d.values == c.Meta.NumValues && len(d.offsets) == int(c.Rows)+1 && bytes.Equal(levels, d.levels) {
		return d.offsets, rest, nil
	}
	// Repetition is 0 where a row starts, and definition is 0 for an empty list.
	offsets, err = appendZeros(make([]int32, 0, c.Rows+1), repetition, count)
	if err != nil {
		return nil, nil, err
	}
	if d.blanks, err = appendZeros(d.blanks[:0], definition, count); err != nil {
		return nil, nil, err
	}
	if len(offsets) != int(c.Rows) || count > 0 && (c.Rows == 0 || offsets[0] != 0) {
		return nil, nil, fmt.Errorf("it has %d of %d rows", len(offsets), c.Rows)
	}
	offsets = append(offsets, int32(count))
	before := 0
	for row := 0; len(d.blanks) > 0 && row < len(offsets); row++ {
		for before < len(d.blanks) && d.blanks[before] < offsets[row] {
			before++
		}
		offsets[row] -= int32(before)
	}
	d.levels, d.values, d.offsets = append(d.levels[:0], levels...), c.Meta.NumValues, offsets
	return d.offsets, rest, nil
}

func isRunOfZeros(levels []byte, count int) bool {
	h := hybrid{rest: levels, width: 1}
	n, err := h.advance(count)
	return err == nil && n == count && h.repeated && h.value == 0
}

func valueReader(encoded []byte, encoding format.Encoding) (hybrid, error) {
	switch {
	case encoding == format.Plain:
		return plainBits(encoded), nil
	case encoding == format.RLE:
		runs, _, err := cutSized(encoded)
		return hybrid{rest: runs, width: 1}, err
	case len(encoded) == 0 || encoded[0] == 0 || encoded[0] > 32:
		return hybrid{}, errLayout
	default:
		return hybrid{rest: encoded[1:], width: int(encoded[0])}, nil
	}
}

// selection reads the values of some rows.
type selection struct {
	reader hybrid
	// offsets is nil for one value a row, and chosen is nil for all rows.
	offsets, chosen []int32
	// values is how many are to be read.
	values int
}

func (s *selection) span(row int32) (start, end int32) {
	if s.offsets == nil {
		return row, row + 1
	}
	return s.offsets[row], s.offsets[row+1]
}

// measure sets s.values, and returns the offsets of the chosen lists.
func (s *selection) measure() []int32 {
	if s.offsets == nil {
		if s.chosen != nil {
			s.values = len(s.chosen)
		}
		return nil
	}
	offsets := s.offsets
	if s.chosen != nil {
		offsets = make([]int32, len(s.chosen)+1)
		for i, row := range s.chosen {
			start, end := s.span(row)
			offsets[i+1] = offsets[i] + end - start
		}
	}
	s.values = int(offsets[len(offsets)-1])
	return offsets
}

func (s *selection) read(indexes []int32, limit int) error {
	if s.chosen == nil {
		return s.reader.read(indexes, limit)
	}
	at := int32(0)
	for i := 0; i < len(s.chosen); i++ {
		start, _ := s.span(s.chosen[i])
		for i+1 < len(s.chosen) && s.chosen[i+1] == s.chosen[i]+1 {
			i++
		}
		_, end := s.span(s.chosen[i])
		if err := s.reader.skip(int(start - at)); err != nil {
			return err
		}
		if err := s.reader.read(indexes[:end-start], limit); err != nil {
			return err
		}
		indexes, at = indexes[end-start:], end
	}
	return nil
}

// Zeros are shared by the empty lists, the unused numbers and the texts that are the same in every row of a group. Those are most of a row's columns.
var zeros, wideZeros = make([]int32, 1<<18+1), make([]int64, 1<<18)

func (s *selection) readCodes(texts int) ([]int32, error) {
	if texts == 1 && s.values <= len(zeros) {
		return zeros[:s.values:s.values], nil
	}
	codes := make([]int32, s.values)
	return codes, s.read(codes, texts)
}

func (d *decoder) readIndexes(s *selection, limit int) ([]int32, error) {
	d.indexes = slices.Grow(d.indexes[:0], s.values)[:s.values]
	return d.indexes, s.read(d.indexes, limit)
}

func lookUp[T any](d *decoder, s *selection, dictionary []T) ([]T, error) {
	if len(dictionary) == 1 {
		return slices.Repeat(dictionary, s.values), nil
	}
	indexes, err := d.readIndexes(s, len(dictionary))
	if err != nil {
		return nil, err
	}
	values := make([]T, s.values)
	for i, index := range indexes {
		values[i] = dictionary[index]
	}
	return values, nil
}

func readNumbers[T int32 | int64](plain []byte) []T {
	numbers := make([]T, len(plain)/binary.Size(T(0)))
	_, _ = binary.Decode(plain, binary.LittleEndian, numbers) // They fit by their count.
	return numbers
}

func readTexts(plain []byte) (*columns.Dictionary, error) {
	texts := &columns.Dictionary{Bytes: make([]byte, 0, len(plain))}
	for len(plain) > 0 {
		text, rest, err := cutSized(plain)
		if err != nil {
			return nil, err
		}
		texts.Bytes, plain = append(texts.Bytes, text...), rest
		texts.End()
	}
	return texts, nil
}
