package sinks

import (
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"maps"
	"runtime"
	"slices"
	"strconv"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/footersum"
	"github.com/fleetprof/fleetprof/internal/table/summary"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks/internal/chunk"
)

// parquetMagic begins and ends every Parquet file.
const parquetMagic = "PAR1"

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
	return columns.WriteAll(file, records, nil)
}

// Parquet writes the records of one table as a Parquet file, a row group for each.
type Parquet struct {
	w       io.Writer
	written int64
	schema  *arrow.Schema
	leaves  []parquet.LeafColumn
	footer  format.FileMetaData
	// unnamed and summary are nil unless the file has stacks.
	unnamed unnamedBuilds
	summary *summary.Builder
}

// NewParquet starts a file with the schema of one of the tables.
func NewParquet(w io.Writer, schema *arrow.Schema) (*Parquet, error) {
	fileSchema, err := tables.Parquet(schema)
	if err != nil {
		return nil, err
	}
	if err := columns.CheckSchema(schema); err != nil {
		return nil, err
	}
	// The footer starts as that of an empty file.
	empty := parquet.NewWriter(io.Discard, fileSchema)
	if err := empty.Close(); err != nil {
		return nil, err
	}
	p := &Parquet{w: w, schema: schema, footer: *empty.File().Metadata()}
	if schema.Equal(tables.Samples()) {
		p.unnamed, p.summary = unnamedBuilds{}, new(summary.Builder)
	}
	for _, path := range fileSchema.Columns() {
		leaf, _ := fileSchema.Lookup(path...)
		leaf.Path = path // Lookup gives only its last element.
		p.leaves = append(p.leaves, leaf)
	}
	return p, p.write([]byte(parquetMagic))
}

func (p *Parquet) write(data []byte) error {
	n, err := p.w.Write(data)
	p.written += int64(n)
	return err
}

// Add writes a record, which must have the columns of the file and no others, in any order. It may
// be a slice, and its texts may be plain or in any dictionary. A null is written as empty or 0.
func (p *Parquet) Add(record arrow.Record) error {
	record, err := columns.Exactly(record, p.schema)
	if err != nil {
		return fmt.Errorf("a record does not fit its Parquet file: %w", err)
	}
	if record.NumRows() == 0 {
		return nil
	}
	if p.summary != nil {
		p.summary.Add(record)
	}
	chunks, err := p.encode(record)
	if err != nil {
		return err
	}
	if p.unnamed != nil {
		p.unnamed.add(record)
	}
	group := format.RowGroup{NumRows: record.NumRows(), FileOffset: p.written, Ordinal: int16(len(p.footer.RowGroups))}
	for i, encoded := range chunks {
		meta := encoded.Meta
		if meta.DataPageOffset > 0 {
			meta.DictionaryPageOffset = p.written
		}
		meta.PathInSchema, meta.DataPageOffset = p.leaves[i].Path, p.written+meta.DataPageOffset
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: meta})
		group.TotalByteSize += meta.TotalUncompressedSize
		group.TotalCompressedSize += meta.TotalCompressedSize
		if err := p.write(encoded.Bytes); err != nil {
			return err
		}
	}
	p.footer.RowGroups = append(p.footer.RowGroups, group)
	p.footer.NumRows += group.NumRows
	return nil
}

// encode makes the chunks of a record, on all cores.
func (p *Parquet) encode(record arrow.Record) ([]chunk.Chunk, error) {
	var encoding errgroup.Group
	encoding.SetLimit(runtime.GOMAXPROCS(0))
	leaves := p.leavesOf(record)
	chunks, firstEqual := make([]chunk.Chunk, len(leaves)), make([]int, len(leaves))
	for i, leaf := range leaves {
		if firstEqual[i] = slices.IndexFunc(leaves[:i], leaf.Equal); firstEqual[i] < 0 {
			encoding.Go(func() (err error) {
				chunks[i], err = chunk.Encode(leaf)
				return err
			})
		}
	}
	err := encoding.Wait()
	for i, first := range firstEqual {
		if first >= 0 {
			chunks[i] = chunks[first]
		}
	}
	return chunks, err
}

func (p *Parquet) leavesOf(record arrow.Record) (leaves []chunk.Column) {
	var shapes []*chunk.Shape
	for _, field := range p.schema.Fields() {
		column := columns.CompactNamed(record, field.Name)
		known := slices.IndexFunc(shapes, func(shape *chunk.Shape) bool { return shape.Fits(column) })
		if known < 0 {
			known, shapes = len(shapes), append(shapes, chunk.NewShape(column, int(record.NumRows())))
		}
		for _, leaf := range column.Entries.Leaves {
			leafType := p.leaves[len(leaves)].Node.Type()
			leaves = append(leaves, chunk.Column{
				Type: *leafType.PhysicalType(), Unsigned: parquet.EqualTypes(leafType, parquet.Uint(64).Type()), Leaf: leaf, Shape: shapes[known],
			})
		}
	}
	return leaves
}

// Close ends the file, with any further metadata. It does not close the underlying writer.
func (p *Parquet) Close(metadata map[string]string) error {
	pairs := map[string]string{tables.VersionKey: strconv.Itoa(tables.Version)}
	maps.Copy(pairs, metadata)
	if p.unnamed != nil {
		pairs[unnamedKey] = p.unnamed.json()
	}
	if err := p.writeSummary(pairs); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		p.footer.KeyValueMetadata = append(p.footer.KeyValueMetadata, format.KeyValue{Key: key, Value: pairs[key]})
	}
	p.footer.KeyValueMetadata = append(p.footer.KeyValueMetadata, footersum.Placeholder())
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &p.footer)
	if err != nil {
		return err
	}
	footersum.Seal(footer)
	return p.write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), parquetMagic...))
}
