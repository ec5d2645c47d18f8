package sinks_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks"
)

func randomRecords() (samples, code arrow.Record) {
	tally := aggregate.NewTally()
	tally.Add(rows.Random(3, 300), nil)
	return slices.Collect(tally.Samples(rows.Start))[0], slices.Collect(tally.Code(rows.Start))[0]
}

func thirds(record arrow.Record) []arrow.Record {
	n := record.NumRows()
	return []arrow.Record{record.NewSlice(0, n/3), record.NewSlice(n/3, n/3), record.NewSlice(n/3, n-1), record.NewSlice(n-1, n)}
}

// difference returns how many rows DuckDB finds in one file and not in the other.
func difference(t *testing.T, write func(io.Writer, []arrow.Record) error, a, b []arrow.Record) string {
	t.Helper()
	duckdb, dir := testenv.Program(t, "duckdb"), t.TempDir()
	for name, records := range map[string][]arrow.Record{"a.parquet": a, "b.parquet": b} {
		var file bytes.Buffer
		if err := write(&file, records); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), file.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return strings.TrimSpace(testenv.Run(t, dir, duckdb, "-csv", "-noheader", "-c",
		`SELECT count(*) FROM ((FROM 'a.parquet' EXCEPT ALL FROM 'b.parquet') UNION ALL (FROM 'b.parquet' EXCEPT ALL FROM 'a.parquet'))`))
}

func writeSamples(w io.Writer, records []arrow.Record) error {
	return sinks.WriteSamples(w, slices.Values(records))
}

func TestSlicesGiveTheSameFiles(t *testing.T) {
	samples, code := randomRecords()
	writeCode := func(w io.Writer, records []arrow.Record) error { return sinks.WriteCode(w, slices.Values(records)) }
	if got := difference(t, writeSamples, []arrow.Record{samples}, thirds(samples)) + difference(t, writeCode, []arrow.Record{code}, thirds(code)); got != "00" {
		t.Errorf("rows differ: %s", got)
	}
}

func TestSlicesGiveTheSameProfiles(t *testing.T) {
	samples, _ := randomRecords()
	render := func(records ...arrow.Record) string {
		var text strings.Builder
		folded, pprof := sinks.NewFolded("value"), new(sinks.Pprof)
		for _, record := range records {
			folded.Add(record)
			pprof.Add(record)
		}
		if err := folded.Write(&text); err != nil || pprof.Err() != nil {
			t.Fatal(err, pprof.Err())
		}
		return text.String() + pprof.Profile(pprof.Events()[0]).String()
	}
	if render(samples) != render(thirds(samples)...) {
		t.Error("the profiles differ")
	}
}

func fromJSON(t *testing.T, dataType arrow.DataType, text string) arrow.Array {
	t.Helper()
	values, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return values
}

// with returns a record whose last column is the given one, in place of any of that name. nil only removes it.
func with(record arrow.Record, name string, values arrow.Array) arrow.Record {
	fields, arrays := record.Schema().Fields(), slices.Clone(record.Columns())
	for _, i := range record.Schema().FieldIndices(name) {
		fields, arrays = slices.Delete(fields, i, i+1), slices.Delete(arrays, i, i+1)
	}
	if values != nil {
		fields, arrays = append(fields, arrow.Field{Name: name, Type: values.DataType(), Nullable: true}), append(arrays, values)
	}
	return array.NewRecord(arrow.NewSchema(fields, nil), arrays, record.NumRows())
}

func dictionary(indexes, texts arrow.Array) arrow.Array {
	return array.NewDictionaryArray(&arrow.DictionaryType{IndexType: indexes.DataType(), ValueType: texts.DataType()}, indexes, texts)
}

func TestRecordsThatOthersBuiltAreWrittenRight(t *testing.T) {
	samples, _ := randomRecords()
	text, number, base := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64, samples.NewSlice(0, 3)
	plain := with(with(base, "host", fromJSON(t, text, `["b","","a"]`)), "value", fromJSON(t, number, `[1,0,3]`))
	plain = with(plain, "labels", fromJSON(t, arrow.MapOf(text, text), `[[{"key":"k","value":""}],[],[]]`))
	foreign := with(with(plain, "value", fromJSON(t, number, `[1,null,3]`)), "labels", fromJSON(t, arrow.MapOf(text, text), `[[{"key":"k","value":null}],null,[]]`))
	for name, hosts := range map[string]arrow.Array{
		"null index":        dictionary(fromJSON(t, arrow.PrimitiveTypes.Int32, `[1,null,0]`), fromJSON(t, text, `["a","b"]`)),
		"null text":         dictionary(fromJSON(t, arrow.PrimitiveTypes.Int32, `[1,2,0]`), fromJSON(t, text, `["a","b",null]`)),
		"narrow indexes":    dictionary(fromJSON(t, arrow.PrimitiveTypes.Uint8, `[3,2,0]`), fromJSON(t, text, `["a","b","","b"]`)),
		"sliced dictionary": dictionary(fromJSON(t, arrow.PrimitiveTypes.Int32, `[1,2,0]`), array.NewSlice(fromJSON(t, text, `["x","a","b",""]`), 1, 4)),
	} {
		if got := difference(t, writeSamples, []arrow.Record{plain}, []arrow.Record{with(foreign, "host", hosts)}); got != "0" {
			t.Errorf("%s: %s rows differ", name, got)
		}
	}
}

func TestRecordsThatCannotBeReadAreRefusedByName(t *testing.T) {
	samples, code := randomRecords()
	text, base := arrow.BinaryTypes.String, samples.NewSlice(0, 1)
	for want, record := range map[string]arrow.Record{
		`"value": it has the type float64`: with(base, "value", fromJSON(t, arrow.PrimitiveTypes.Float64, `[1.5]`)),
		`"time": it has nulls`:             with(base, "time", fromJSON(t, base.Column(0).DataType(), `[null]`)),
		`"files": its lists`:               with(base, "files", fromJSON(t, arrow.ListOf(text), `[[]]`)),
		`"host": it refers to text 7`:      with(base, "host", dictionary(fromJSON(t, arrow.PrimitiveTypes.Int32, `[7]`), fromJSON(t, text, `["a"]`))),
		`has no column`:                    code,
	} {
		pprof := new(sinks.Pprof)
		pprof.Add(record)
		for _, err := range []error{writeSamples(io.Discard, []arrow.Record{record}), pprof.Err()} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
	folded, afdo := sinks.NewFolded("samples"), sinks.NewAutoFDO("app")
	folded.Add(code)
	afdo.Add(samples)
	for _, err := range []error{folded.Write(io.Discard), afdo.Write(t.Context(), io.Discard, nil, "llvm")} {
		if err == nil || !strings.Contains(err.Error(), "has no column") {
			t.Errorf("got %v", err)
		}
	}
}

func TestFoldedSumsDoNotWrap(t *testing.T) {
	tally, sink := aggregate.NewTally(), sinks.NewFolded("samples")
	for _, host := range []string{"a", "b"} {
		tally.Add([]aggregate.Row{{Time: rows.Start.UnixMicro(), Series: rows.CPU("api", host), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: math.MaxInt64}}}, nil)
	}
	for record := range tally.Samples(rows.Start) {
		sink.Add(record)
		sink.Add(record)
	}
	var text strings.Builder
	if err := sink.Write(&text); err != nil || text.String() != "main 9223372036854775807\n" {
		t.Errorf("got %q, %v", text.String(), err)
	}
}
