package sinks_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks"
)

func TestDuckDBReadsEveryShapeOfColumn(t *testing.T) {
	duckdb, dir, all := testenv.Program(t, "duckdb"), t.TempDir(), rows.Random(1, 3000)
	rows.Commit(t, store.Folder(dir), "a", all)
	var samples, value, frames, inlined, lines, inEurope, bytesLabel int64
	var largestAddress uint64
	for _, row := range all {
		samples, value = samples+row.Samples, value+row.Value
		for _, location := range row.Stack.Locations {
			frames += row.Samples * int64(len(location.Frames))
			inlined += row.Samples * int64(len(location.Frames)-1)
			largestAddress = max(largestAddress, location.Address)
			for _, frame := range location.Frames {
				lines += row.Samples * int64(frame.Line)
			}
		}
		if row.Series.Labels["zone"] == "eu" {
			inEurope += row.Samples
		}
		for _, label := range row.Series.NumericLabels {
			bytesLabel += row.Samples * label.Value
		}
	}
	got := testenv.Run(t, dir, duckdb, "-csv", "-noheader", "-c", `
		SELECT sum(samples), sum(value), sum(samples * len(stack)), sum(samples * len(list_filter(inlined, lambda x: x))),
		       sum(samples * list_sum(lines)), max(list_max(addresses)), sum(samples) FILTER (labels['zone'] = 'eu'),
		       sum(samples * numeric_labels[1].value), epoch(min(time))::BIGINT, any_value(typeof(time)),
		       bool_and(leaf = stack[1] AND len(string_split(folded, ';')) = len(stack) AND length(frame_kinds) = len(stack)),
		       bool_and(date = (time AT TIME ZONE 'UTC')::DATE)
		FROM 'samples/**/*.parquet'`)
	want := fmt.Sprintf("%d,%d,%d,%d,%d,%d,%d,%d,%d,TIMESTAMP WITH TIME ZONE,true,true\n",
		samples, value, frames, inlined, lines, largestAddress, inEurope, bytesLabel, rows.Start.Unix())
	if got != want {
		t.Errorf("DuckDB gives %swant          %s", got, want)
	}
}

func profileOf(t *testing.T, all []aggregate.Row, event sinks.Event) (*profile.Profile, []byte) {
	t.Helper()
	tally, sink := aggregate.NewTally(), new(sinks.Pprof)
	tally.Add(all, nil)
	for _, date := range tally.Dates() {
		for record := range tally.Samples(date, sinks.PprofColumns()...) {
			sink.Add(record)
		}
	}
	var encoded bytes.Buffer
	if err := sinks.WritePprof(&encoded, sink.Profile(event)); err != nil {
		t.Fatal(err)
	}
	parsed, err := profile.ParseData(encoded.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return parsed, encoded.Bytes()
}

func TestPprofKeepsStacksLabelsAndItsOwnFields(t *testing.T) {
	all := rows.Random(2, 1000)
	for event, header := range map[sinks.Event]string{
		{Name: "cpu", Unit: "nanoseconds"}:   "samples/count cpu/nanoseconds period 0 cpu [] ",
		{Name: "alloc_space", Unit: "bytes"}: "alloc_space/bytes period 512 space [a comment ] alloc_space",
	} {
		want, got := map[string]int64{}, map[string]int64{}
		for _, row := range all {
			key := row.Series.Labels["release"]
			for _, label := range row.Series.NumericLabels {
				key += fmt.Sprint(label.Value, label.Unit)
			}
			for _, location := range row.Stack.Locations {
				for _, f := range location.Frames {
					key += fmt.Sprint(location.Address, location.BuildID, f.Function, f.SystemName, f.File, f.Line, f.StartLine)
				}
			}
			if row.Series.Event == event.Name {
				want[key] += row.Value
			}
		}
		p, encoded := profileOf(t, all, event)
		for _, sample := range p.Sample {
			key := strings.Join(sample.Label["release"], "")
			for i, value := range sample.NumLabel["bytes"] {
				key += fmt.Sprint(value, sample.NumUnit["bytes"][i])
			}
			for _, location := range sample.Location {
				for _, l := range location.Line {
					key += fmt.Sprint(location.Address, location.Mapping.BuildID, l.Function.Name, l.Function.SystemName, l.Function.Filename, l.Line, l.Function.StartLine)
				}
			}
			got[key] += sample.Value[len(sample.Value)-1]
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", event.Name, diff)
		}
		var gotHeader string
		for _, sampleType := range p.SampleType {
			gotHeader += sampleType.Type + "/" + sampleType.Unit + " "
		}
		if gotHeader += fmt.Sprintf("period %d %s %v %s", p.Period, p.PeriodType.Type, p.Comments, p.DefaultSampleType); gotHeader != header {
			t.Errorf("got the header %q, want %q", gotHeader, header)
		}
		backwards := slices.Clone(all)
		slices.Reverse(backwards)
		if _, again := profileOf(t, backwards, event); !bytes.Equal(encoded, again) {
			t.Errorf("%s: the profile depends on the order of its rows", event.Name)
		}
	}
}

func TestFoldedTextMergesHostsAndEscapesNames(t *testing.T) {
	tally, sink := aggregate.NewTally(), sinks.NewFolded("samples")
	tally.Add([]aggregate.Row{
		{Series: rows.CPU("api", "h1"), Stack: rows.Stack("main a;b"), Counts: aggregate.Counts{Samples: 2}},
		{Series: rows.CPU("db", "h2"), Stack: rows.Stack("main a;b"), Counts: aggregate.Counts{Samples: 3}},
		{Series: rows.CPU("db", "h2"), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1}},
	}, nil)
	for record := range tally.Samples(tally.Dates()[0], "folded", "samples") {
		sink.Add(record)
	}
	var text strings.Builder
	if err := sink.Write(&text); err != nil || text.String() != "main 1\nmain;a\\x3bb 5\n" {
		t.Errorf("got %q, %v", &text, err)
	}
}

func TestArrowAndPolarsReadTheFiles(t *testing.T) {
	python, dir, all := testenv.Program(t, "python3-arrow"), t.TempDir(), rows.Random(3, 2000)
	for i := range all {
		all[i].Time = rows.Start.UnixMicro() + int64(i)*1e6
	}
	rows.Commit(t, store.Folder(dir), "a", all)
	var value int64
	var largestAddress uint64
	for _, row := range all {
		value += row.Value
		for _, location := range row.Stack.Locations {
			largestAddress = max(largestAddress, location.Address)
		}
	}
	got := testenv.Run(t, dir, python, "-c", `
import glob, polars, pyarrow.parquet
path, = glob.glob("samples/*/*.parquet")
file = pyarrow.parquet.ParquetFile(path, page_checksum_verification=True)
table, frame = file.read(), polars.read_parquet(path)
table.validate(full=True)
assert table.drop_columns(["labels", "time"]).to_pylist() == frame.drop("labels", "time").to_dicts()
group = file.metadata.row_group(0)
bounds = {group.column(i).path_in_schema: group.column(i).statistics for i in range(group.num_columns)}
print(frame["value"].sum(), bounds["addresses.list.element"].max, bounds["service"].min, bounds["time"].min, repr(bounds["period_type"].min), sep="|")
print(*(table.schema.field(name).type for name in ("time", "labels", "stack", "addresses")), sep="|")
print(polars.scan_parquet("code/*/*.parquet").filter(polars.col("kind") == "call").collect().height > 0)`)
	want := fmt.Sprintf("%d|%d|'; DROP|2026-03-01 00:00:00+00:00|''\n", value, largestAddress) +
		"timestamp[us, tz=UTC]|map<string, string ('labels')>|list<element: string not null>|list<element: uint64 not null>\nTrue\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestDuckDBReadsDictionariesOfEverySize(t *testing.T) {
	duckdb := testenv.Program(t, "duckdb")
	for _, distinct := range []int{1, 256, 257, 1 << 16, 1<<16 + 1} {
		locations := make([]*aggregate.Location, distinct)
		for i := range locations {
			locations[i] = aggregate.NewLocation(aggregate.Location{Address: uint64(i)})
		}
		dir := t.TempDir()
		rows.Commit(t, store.Folder(dir), "a", []aggregate.Row{{Series: rows.CPU("api", "h1"), Stack: aggregate.NewStack(locations)}})
		query := fmt.Sprintf("SELECT addresses = range(%d) FROM 'samples/**/*.parquet'", distinct)
		if got := testenv.Run(t, dir, duckdb, "-csv", "-noheader", "-c", query); got != "true\n" {
			t.Errorf("%d distinct addresses read back as others", distinct)
		}
	}
}

func TestTrimmingKeepsLeavesAndThenAtLeastTheTotal(t *testing.T) {
	all := rows.Random(4, 4000)
	byLeaf := func(maxBytes int64) (map[string]int64, *profile.Profile) {
		sink := new(sinks.Pprof)
		for part := range slices.Chunk(all, 1000) {
			tally := aggregate.NewTally()
			tally.Add(part, nil)
			for _, date := range tally.Dates() {
				for record := range tally.Samples(date, sinks.PprofColumns()...) {
					sink.Add(record)
					sink.Trim(maxBytes)
				}
			}
		}
		p, values := sink.Profile(sinks.Event{Name: "cpu", Unit: "nanoseconds"}), map[string]int64{}
		for _, sample := range p.Sample {
			values[sample.Location[0].Line[0].Function.Name] += sample.Value[1]
			values["total"] += sample.Value[1]
		}
		if err := p.CheckValid(); err != nil || maxBytes > 1 && sink.Bytes() > maxBytes {
			t.Errorf("%d bytes are held of %d: %v", sink.Bytes(), maxBytes, err)
		}
		return values, p
	}
	want, whole := byLeaf(1 << 30)
	got, trimmed := byLeaf(400 << 10)
	if diff := cmp.Diff(want, got); diff != "" || len(whole.Comments) != 0 || len(trimmed.Comments) != 1 || len(trimmed.Sample) > len(whole.Sample)/4 {
		t.Errorf("%d samples were trimmed to %d, with the comments %q:\n%s", len(whole.Sample), len(trimmed.Sample), trimmed.Comments, diff)
	}
	if got, _ := byLeaf(1); got["total"] != want["total"] || got["[trimmed]"] != want["total"] {
		t.Errorf("with no room at all, the leaves are %v, want a total of %d", got, want["total"])
	}
}
