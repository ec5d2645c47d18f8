package sinks

import (
	"fmt"
	"io"
	"iter"
	"strconv"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

const (
	// pageBytes is large, since equal stacks compress against each other only within a page.
	pageBytes = 1 << 20
	// valuesPerWrite keeps the values on their way to a column within the processor's cache.
	valuesPerWrite = 2048
)

var pageCodec = &zstd.Codec{Level: zstd.SpeedDefault}

// WriteSamples writes records of the samples table as one Parquet file.
func WriteSamples(w io.Writer, records iter.Seq[arrow.Record]) error {
	return writeParquet(w, tables.Samples(), records)
}

// WriteCode writes records of the code table as one Parquet file.
func WriteCode(w io.Writer, records iter.Seq[arrow.Record]) error {
	return writeParquet(w, tables.Code(), records)
}

func writeParquet(w io.Writer, schema *arrow.Schema, records iter.Seq[arrow.Record]) error {
	file, err := NewParquet(w, schema)
	if err != nil {
		return err
	}
	for record := range records {
		if err := file.Add(record); err != nil {
			return err
		}
	}
	return file.Close(nil)
}

// Parquet writes the records of one table as a Parquet file, a row group for each.
type Parquet struct {
	schema *arrow.Schema
	writer *parquet.Writer
	values []parquet.Value
}

// NewParquet starts a file with the schema of one of the tables.
func NewParquet(w io.Writer, schema *arrow.Schema) (*Parquet, error) {
	fileSchema, err := tables.Parquet(schema)
	if err != nil {
		return nil, err
	}
	return &Parquet{schema: schema, writer: parquet.NewWriter(w, fileSchema,
		parquet.Compression(pageCodec),
		parquet.PageBufferSize(pageBytes),
		parquet.DataPageStatistics(false),
		parquet.KeyValueMetadata(tables.VersionKey, strconv.Itoa(tables.Version)),
	)}, nil
}

// Add writes a record, which must have all the columns of the file.
func (p *Parquet) Add(record arrow.Record) error {
	if !record.Schema().Equal(p.schema) {
		return fmt.Errorf("a record has other columns than its Parquet file: %s", record.Schema())
	}
	writers := p.writer.ColumnWriters()
	for _, values := range record.Columns() {
		column := columns.View(values)
		for _, leaf := range column.Leaves {
			if err := p.writeLeaf(writers[0], &leaf, column.Offsets, int(record.NumRows())); err != nil {
				return err
			}
			writers = writers[1:]
		}
	}
	return p.writer.Flush()
}

func (p *Parquet) writeLeaf(writer *parquet.ColumnWriter, leaf *columns.Leaf, offsets []int32, rows int) error {
	for row := 0; row < rows; {
		p.values = p.values[:0]
		for ; row < rows && len(p.values) < valuesPerWrite; row++ {
			switch {
			case offsets == nil:
				p.values = append(p.values, parquetValue(leaf, row))
			case offsets[row] == offsets[row+1]:
				p.values = append(p.values, parquet.NullValue())
			default:
				for i := offsets[row]; i < offsets[row+1]; i++ {
					p.values = append(p.values, parquetValue(leaf, int(i)).Level(min(int(i-offsets[row]), 1), 1, 0))
				}
			}
		}
		if _, err := writer.WriteRowValues(p.values); err != nil {
			return err
		}
	}
	return nil
}

func parquetValue(leaf *columns.Leaf, i int) parquet.Value {
	switch {
	case leaf.Dictionary != nil:
		text := leaf.Text(i)
		return parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(text), len(text)))
	case leaf.Int64s != nil:
		return parquet.Int64Value(leaf.Int64s[i])
	case leaf.Int32s != nil:
		return parquet.Int32Value(leaf.Int32s[i])
	default:
		return parquet.BooleanValue(leaf.Bools[i])
	}
}

// Close ends the file, with any further metadata. It does not close the underlying writer.
func (p *Parquet) Close(metadata map[string]string) error {
	for key, value := range metadata {
		p.writer.SetKeyValueMetadata(key, value)
	}
	return p.writer.Close()
}
