//go:build unix

package tables

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/sinks"
)

// sampleRow is a row of the samples table, as the generic writer takes it.
type sampleRow struct {
	Time              int64             `parquet:"time,timestamp(microsecond)"`
	Service           string            `parquet:"service"`
	Host              string            `parquet:"host"`
	Process           string            `parquet:"process"`
	Arch              string            `parquet:"arch"`
	Labels            map[string]string `parquet:"labels"`
	Event             string            `parquet:"event"`
	Unit              string            `parquet:"unit"`
	Samples           int64             `parquet:"samples"`
	Value             int64             `parquet:"value"`
	Leaf              string            `parquet:"leaf"`
	Folded            string            `parquet:"folded"`
	Stack             []string          `parquet:"stack,list"`
	SystemNames       []string          `parquet:"system_names,list"`
	Files             []string          `parquet:"files,list"`
	Lines             []int32           `parquet:"lines,list"`
	StartLines        []int32           `parquet:"start_lines,list"`
	Inlined           []bool            `parquet:"inlined,list"`
	Binaries          []string          `parquet:"binaries,list"`
	BuildIDs          []string          `parquet:"build_ids,list"`
	Addresses         []uint64          `parquet:"addresses,list"`
	FileOffsets       []bool            `parquet:"file_offsets,list"`
	FrameKinds        string            `parquet:"frame_kinds"`
	StackID           uint64            `parquet:"stack_id"`
	Unwind            string            `parquet:"unwind"`
	UnwindBinary      string            `parquet:"unwind_binary"`
	Kind              string            `parquet:"kind"`
	Snapshots         int64             `parquet:"snapshots"`
	NumericLabels     []numericLabel    `parquet:"numeric_labels,list"`
	Period            int64             `parquet:"period"`
	PeriodType        string            `parquet:"period_type"`
	PeriodUnit        string            `parquet:"period_unit"`
	Comments          []string          `parquet:"comments,list"`
	DefaultSampleType string            `parquet:"default_sample_type"`
	DropFrames        string            `parquet:"drop_frames"`
	KeepFrames        string            `parquet:"keep_frames"`
}

type numericLabel struct {
	Key   string `parquet:"key"`
	Value int64  `parquet:"value"`
	Unit  string `parquet:"unit"`
}

// rowGroup is one row group in the form that each of parquet-go's writers takes.
type rowGroup struct {
	rows    []sampleRow
	columns [][]parquet.Value
}

// BenchmarkParquet writes the same row groups with our pages and with parquet-go's writers.
// Each starts from its own form of the data, so parquet-go is not charged for converting from Arrow.
// The ratios are of parquet-go's fastest setting, and of its smallest, to ours.
func BenchmarkParquet(b *testing.B) {
	tally := aggregate.NewTally()
	tally.Add(compilerRows(b), nil)
	records := slices.Collect(tally.Samples(rows.Start))
	var ours bytes.Buffer
	writeOurs := func() {
		ours.Reset()
		check(b, sinks.WriteSamples(&ours, slices.Values(records)))
	}
	writeOurs()
	groups := readRowGroups(b, ours.Bytes())

	type peer struct {
		writer, setting string
		file            *bytes.Buffer
	}
	var peers []peer
	contenders := []func(){writeOurs}
	for _, writer := range []string{"generic", "column"} {
		for _, values := range []encoding.Encoding{&parquet.RLEDictionary, &parquet.Plain} {
			for _, pageBytes := range []int{parquet.DefaultPageBufferSize, 8 << 20} {
				file := new(bytes.Buffer)
				write := peerWriter(b, file, groups, writer == "column", values, pageBytes)
				write()
				checkSameRows(b, file.Bytes(), groups)
				peers = append(peers, peer{writer, fmt.Sprintf("%s, pages of %d KiB", values, pageBytes>>10), file})
				contenders = append(contenders, write)
			}
		}
	}

	times := medianCPU(b, contenders...)
	b.Logf("ours: %v, %d bytes", times[0], ours.Len())
	ratios := map[string][]float64{}
	for i, p := range peers {
		b.Logf("%s writer, %s: %v, %d bytes", p.writer, p.setting, times[i+1], p.file.Len())
		cpu, size := p.writer+"-cpu/ours", p.writer+"-bytes/ours"
		ratios[cpu] = append(ratios[cpu], float64(times[i+1])/float64(times[0]))
		ratios[size] = append(ratios[size], float64(p.file.Len())/float64(ours.Len()))
	}
	for unit, bySetting := range ratios {
		b.ReportMetric(slices.Min(bySetting), unit)
	}
	var rowCount, frames int
	for _, group := range groups {
		for _, row := range group.rows {
			rowCount, frames = rowCount+1, frames+len(row.Stack)
		}
	}
	b.ReportMetric(float64(rowCount), "rows")
	b.ReportMetric(float64(frames)/float64(rowCount), "frames/row")
	b.ReportMetric(0, "ns/op")
}

// peerWriter returns a function that writes the groups into file. It reuses one writer, with its buffers, and compresses as we do.
func peerWriter(b *testing.B, file *bytes.Buffer, groups []rowGroup, byColumn bool, values encoding.Encoding, pageBytes int) func() {
	writer := parquet.NewGenericWriter[sampleRow](file,
		parquet.Compression(&zstd.Codec{Level: zstd.SpeedDefault}), parquet.PageBufferSize(pageBytes),
		parquet.DataPageVersion(1), parquet.DataPageStatistics(false), parquet.SkipPageBounds("folded"),
		parquet.DefaultEncodingFor(parquet.ByteArray, values),
		parquet.DefaultEncodingFor(parquet.Int32, values), parquet.DefaultEncodingFor(parquet.Int64, values))
	return func() {
		file.Reset()
		writer.Reset(file)
		for _, group := range groups {
			if byColumn {
				for i, column := range writer.ColumnWriters() {
					_, err := column.WriteRowValues(group.columns[i])
					check(b, err)
				}
			} else {
				_, err := writer.Write(group.rows)
				check(b, err)
			}
			check(b, writer.Flush())
		}
		check(b, writer.Close())
	}
}

func readRowGroups(b *testing.B, data []byte) (groups []rowGroup) {
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	check(b, err)
	if have, want := parquet.SchemaOf(sampleRow{}).Columns(), file.Schema().Columns(); !reflect.DeepEqual(have, want) {
		b.Fatalf("sampleRow has the columns %v, but the table has %v", have, want)
	}
	all, err := parquet.Read[sampleRow](bytes.NewReader(data), int64(len(data)))
	check(b, err)
	for _, stored := range file.RowGroups() {
		group := rowGroup{rows: all[:stored.NumRows()]}
		all = all[stored.NumRows():]
		for _, chunk := range stored.ColumnChunks() {
			pages := chunk.Pages()
			page, err := pages.ReadPage() // Our chunks have one data page.
			check(b, err)
			values := make([]parquet.Value, page.NumValues())
			if _, err := page.Values().ReadValues(values); !errors.Is(err, io.EOF) {
				check(b, err)
			}
			for i := range values {
				values[i] = values[i].Clone()
			}
			check(b, pages.Close())
			group.columns = append(group.columns, values)
		}
		groups = append(groups, group)
	}
	return groups
}

func checkSameRows(b *testing.B, data []byte, groups []rowGroup) {
	got, err := parquet.Read[sampleRow](bytes.NewReader(data), int64(len(data)))
	check(b, err)
	var want []sampleRow
	for _, group := range groups {
		want = append(want, group.rows...)
	}
	if !reflect.DeepEqual(got, want) {
		b.Fatal("parquet-go's file does not hold the rows of ours")
	}
}
