package pages_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/pages"
	"github.com/fleetprof/fleetprof/sinks"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A sample is a column's shape. Lists have up to maxLength values, or there are none if that is 0.
type sample struct {
	element                     arrow.DataType
	maxLength, distinct, maxRun int
}

func (s sample) column(random *rand.Rand, entries int) (column columns.Compact, rows int) {
	values := entries
	if s.maxLength > 0 {
		column.Entries.Offsets, values = []int32{0}, 0
		for range entries {
			values += random.IntN(s.maxLength + 1)
			column.Entries.Offsets = append(column.Entries.Offsets, int32(values))
		}
	}
	var leaf columns.Leaf
	var texts columns.Interner
	if s.element == columns.Text {
		leaf.Dictionary = &texts.Dictionary
	}
	value, stickiness := 0, 1+random.IntN(2)*30
	for range values {
		if random.IntN(stickiness) == 0 {
			value = random.IntN(s.distinct)
		}
		switch s.element.ID() {
		case arrow.BOOL:
			leaf.Bools = append(leaf.Bools, value%2 == 1)
		case arrow.INT32:
			leaf.Int32s = append(leaf.Int32s, int32(-value))
		case arrow.INT64:
			leaf.Int64s = append(leaf.Int64s, int64(value)<<33)
		default:
			leaf.Int32s = append(leaf.Int32s, texts.Intern(fmt.Sprint("f", value)))
		}
	}
	column.Entries.Leaves = []columns.Leaf{leaf}
	for entry := range int32(entries) {
		run := columns.Run{Entry: entry, Rows: 1 + random.Int32N(int32(s.maxRun))}
		if rows += int(run.Rows); s.maxRun > 1 {
			column.Runs = append(column.Runs, run)
		}
	}
	return column, rows
}

// withPicks makes longer lists of a column's values, each of which mostly ends like the one before.
func withPicks(random *rand.Rand, column columns.Compact) columns.Compact {
	offsets, picked := column.Entries.Offsets, columns.Compact{Entries: columns.Column{Offsets: []int32{0}, Leaves: column.Entries.Leaves}, Runs: column.Runs}
	var list []int32
	for entry := range len(offsets) - 1 {
		list = list[random.IntN(len(list)+1)/(1+random.IntN(8)):]
		for pick := offsets[entry]; pick < offsets[entry+1]; pick++ {
			list = append([]int32{pick}, list...)
		}
		picked.Picks = append(picked.Picks, list...)
		picked.Entries.Offsets = append(picked.Entries.Offsets, int32(len(picked.Picks)))
	}
	return picked
}

func (s sample) write(t testing.TB, column columns.Compact, rows int) (*parquet.File, pages.Chunk) {
	field := arrow.Field{Name: "c", Type: s.element}
	if s.maxLength > 0 {
		field.Type = arrow.ListOfNonNullable(s.element)
	}
	schema := arrow.NewSchema([]arrow.Field{field}, nil)
	var content bytes.Buffer
	writer, err := sinks.NewParquet(&content, schema)
	must(t, err)
	must(t, writer.Add(columns.CompactRecord(schema, rows, func(arrow.Field) columns.Compact { return column })))
	must(t, writer.Close(nil))
	file, err := parquet.OpenFile(bytes.NewReader(content.Bytes()), int64(content.Len()))
	must(t, err)
	meta := &file.Metadata().RowGroups[0].Columns[0].MetaData
	offset, size := pages.Extent(meta)
	return file, pages.Chunk{Bytes: content.Bytes()[offset:][:size], Meta: meta, Rows: int64(rows), InList: s.maxLength > 0}
}

// spell returns the values of each row, each followed by a comma, with a semicolon before each row.
func spell(c columns.Column) (text []byte) {
	leaf, offsets := c.Leaves[0], c.Offsets
	if offsets == nil {
		for i := range int32(leaf.Len() + 1) {
			offsets = append(offsets, i)
		}
	}
	for row := range len(offsets) - 1 {
		text = append(text, ';')
		for i := offsets[row]; i < offsets[row+1]; i++ {
			switch {
			case leaf.Dictionary != nil:
				text = fmt.Append(text, leaf.Text(int(i)), ",")
			case leaf.Bools != nil:
				text = fmt.Append(text, leaf.Bools[i], ",")
			case leaf.Int32s != nil:
				text = fmt.Append(text, leaf.Int32s[i], ",")
			default:
				text = fmt.Append(text, leaf.Int64s[i], ",")
			}
		}
	}
	return text
}

// spellByLibrary is spell through parquet-go's reader, which the first release uses.
func spellByLibrary(t *testing.T, file *parquet.File) (text []byte) {
	all := file.RowGroups()[0].ColumnChunks()[0].Pages()
	defer all.Close()
	page, err := all.ReadPage()
	must(t, err)
	values := make([]parquet.Value, page.NumValues())
	n, _ := page.Values().ReadValues(values)
	for _, value := range values[:n] {
		if value.RepetitionLevel() == 0 {
			text = append(text, ';')
		}
		if !value.IsNull() {
			text = fmt.Append(text, value.String(), ",")
		}
	}
	return text
}

func spellIndexed(t *testing.T, chunk pages.Chunk, chosen []int32) (text []byte) {
	must(t, chunk.ReadIndexed(chosen, func(list pages.Indexed) error {
		switch {
		case list.Distinct.Len() != 1:
		case list.Offsets != nil:
			list.Indexes = make([]int32, list.Offsets[len(list.Offsets)-1])
		case chosen != nil:
			list.Indexes = make([]int32, len(chosen))
		default:
			list.Indexes = make([]int32, chunk.Rows)
		}
		text = spell(columns.Column{Offsets: list.Offsets, Leaves: []columns.Leaf{list.Distinct.Take(list.Indexes)}})
		return nil
	}))
	return text
}

func TestEveryEncodingReadsBackWholeAndByRows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, element := range []arrow.DataType{columns.Text, arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64, arrow.FixedWidthTypes.Boolean} {
		for _, maxLength := range []int{0, 1, 9, 10} {
			for _, distinct := range []int{1, 2, 4, 16, 200, 5000} {
				for _, maxRun := range []int{1, 3, 30} {
					s := sample{element, maxLength, distinct, maxRun}
					column, rows := s.column(random, 1+random.IntN(min(distinct+20, 400)))
					if maxLength > 9 {
						column = withPicks(random, column)
					}
					file, chunk := s.write(t, column, rows)
					want := column.Expand()
					if !bytes.Equal(spellByLibrary(t, file), spell(want)) {
						t.Fatalf("%v: parquet-go reads other values", s)
					}
					some := []int32{}
					for row := range int32(rows) {
						if random.IntN(3) == 0 {
							some = append(some, row)
						}
					}
					for _, chosen := range [][]int32{nil, some} {
						if chosen != nil {
							want = want.Take(chosen)
						}
						leaf, offsets, err := chunk.Read(chosen)
						must(t, err)
						if got := spell(columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}); !bytes.Equal(got, spell(want)) {
							t.Fatalf("%v, rows %v: got %s, want %s", s, chosen, got, spell(want))
						}
						if got := spellIndexed(t, chunk, chosen); !bytes.Equal(got, spell(want)) {
							t.Fatalf("%v, rows %v: the indexes give %s, want %s", s, chosen, got, spell(want))
						}
					}
				}
			}
		}
	}
}

func TestVerifyFindsEveryFlippedBitThatWouldChangeARead(t *testing.T) {
	s := sample{columns.Text, 5, 9, 4}
	column, rows := s.column(rand.New(rand.NewPCG(3, 4)), 20)
	_, chunk := s.write(t, column, rows)
	must(t, chunk.Verify())
	for bit := range 8 * len(chunk.Bytes) {
		damaged := chunk
		damaged.Bytes = slices.Clone(chunk.Bytes)
		if damaged.Bytes[bit/8] ^= 1 << (bit % 8); damaged.Verify() != nil {
			continue
		}
		leaf, offsets, err := damaged.Read(nil)
		if err != nil || !bytes.Equal(spell(columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}), spell(column.Expand())) {
			t.Errorf("bit %d passes, and changes what is read: %v", bit, err)
		}
	}
}

// FuzzRead wraps any content in pages with sound checksums, so that it reaches the decoder.
func FuzzRead(f *testing.F) {
	const twoTexts = "\x01\x00\x00\x00a\x01\x00\x00\x00b"
	f.Add([]byte(twoTexts), []byte("\x01\x03\x05"), uint8(3), uint8(3), uint8(format.ByteArray), false)
	f.Add([]byte(twoTexts), []byte("\x04\x00\x00\x00\x02\x00\x04\x01\x02\x00\x00\x00\x06\x01\x08\x02\x00\x04\x01"), uint8(1), uint8(3), uint8(format.ByteArray), true)
	f.Add([]byte(twoTexts), []byte("\x02\x00\x00\x00\x03\x02\x02\x00\x00\x00\x03\x03\x10\x04\x01\x00"), uint8(2), uint8(3), uint8(format.Int32), true)
	f.Add([]byte(nil), []byte("\x04\x00\x00\x00\x02\x01\x04\x00"), uint8(3), uint8(3), uint8(format.Boolean), false)
	compressor, err := zstd.NewWriter(nil, zstd.WithZeroFrames(true), zstd.WithEncoderConcurrency(1))
	must(f, err)
	f.Fuzz(func(t *testing.T, dictionary, data []byte, rows, values, physical uint8, inList bool) {
		chunk := pages.Chunk{Rows: int64(rows), InList: inList, Meta: &format.ColumnMetaData{Type: format.Type(physical % 8), Codec: format.Zstd, NumValues: int64(values)}}
		add := func(header format.PageHeader, content []byte) {
			compressed := compressor.EncodeAll(content, nil)
			header.UncompressedPageSize, header.CompressedPageSize, header.CRC = int32(len(content)), int32(len(compressed)), int32(crc32.ChecksumIEEE(compressed))
			encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
			must(t, err)
			chunk.Bytes = slices.Concat(chunk.Bytes, encoded, compressed)
			chunk.Meta.TotalUncompressedSize += int64(len(encoded) + len(content))
		}
		encoding := format.RLE
		if chunk.Meta.Type != format.Boolean {
			add(format.PageHeader{Type: format.DictionaryPage}, dictionary)
			encoding = format.RLEDictionary
		}
		add(format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(format.DataPageHeader{NumValues: int32(values), Encoding: encoding})}, data)
		leaf, offsets, err := chunk.Read(nil)
		if err != nil {
			return
		}
		whole := columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}
		if spell(whole); rows > 0 {
			last := []int32{int32(rows) - 1}
			leaf, offsets, err = chunk.Read(last)
			must(t, err)
			if got, want := spell(columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}), spell(whole.Take(last)); !bytes.Equal(got, want) {
				t.Errorf("the last row is %s alone, and %s among all", got, want)
			}
		}
	})
}
