package sinks_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks"
)

// onManyHosts repeats rows on hosts of one service, so that each stack is a long run.
func onManyHosts(some []aggregate.Row, service string, hosts int) (all []aggregate.Row) {
	for host := range hosts {
		series := rows.CPU(service, fmt.Sprint("h", host), "zone", fmt.Sprint(host%3))
		for _, row := range some {
			row.Series, row.Time = series, rows.Start.UnixMicro()+int64(host%7)*60e6
			all = append(all, row)
		}
	}
	return all
}

func writtenFile(t *testing.T, all []aggregate.Row) *parquet.File {
	t.Helper()
	tally := aggregate.NewTally()
	tally.Add(all, nil)
	var content bytes.Buffer
	if err := sinks.WriteSamples(&content, tally.Samples(rows.Start)); err != nil {
		t.Fatal(err)
	}
	file, err := parquet.OpenFile(bytes.NewReader(content.Bytes()), int64(content.Len()))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestDuckDBReadsLongRunsOfEqualStacks(t *testing.T) {
	duckdb, dir := testenv.Program(t, "duckdb"), t.TempDir()
	all := onManyHosts(append(rows.Random(2, 400), aggregate.Row{Stack: aggregate.NewStack(nil), Counts: aggregate.Counts{Samples: 1}}), "api", 40)
	rows.Commit(t, store.Folder(dir), "a", all)
	var inlined, offsets, lines, inLibrary, inZone int64
	for _, row := range all {
		for _, location := range row.Stack.Locations {
			inlined += row.Samples * int64(len(location.Frames)-1)
			for _, frame := range location.Frames {
				lines += row.Samples * int64(frame.Line)
				if location.FileOffset {
					offsets += row.Samples
				}
				if location.BuildID == "bb02" {
					inLibrary += row.Samples
				}
			}
		}
		if row.Series.Labels["zone"] == "1" {
			inZone += row.Samples
		}
	}
	got := testenv.Run(t, dir, duckdb, "-csv", "-noheader", "-c", `SELECT sum(samples * len(list_filter(inlined, lambda x: x))), sum(samples * len(list_filter(file_offsets, lambda x: x))),
		sum(samples * list_sum(lines)), sum(samples * len(list_filter(build_ids, lambda x: x = 'bb02'))), sum(samples) FILTER (labels['zone'] = '1') FROM 'samples/*/*.parquet'`)
	if want := fmt.Sprintf("%d,%d,%d,%d,%d\n", inlined, offsets, lines, inLibrary, inZone); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLargeServicesHaveRowGroupsOfTheirOwn(t *testing.T) {
	some := rows.Random(3, 400)
	var got []string
	for _, group := range writtenFile(t, slices.Concat(onManyHosts(some, "b", 100), onManyHosts(some, "d", 1), onManyHosts(some, "a", 100), onManyHosts(some, "c", 1))).Metadata().RowGroups {
		bounds := group.Columns[1].MetaData.Statistics
		got = append(got, fmt.Sprintf("%s-%s", bounds.MinValue, bounds.MaxValue))
	}
	if want := []string{"a-a", "b-b", "c-d"}; !slices.Equal(got, want) {
		t.Errorf("the row groups have the services %v, want %v", got, want)
	}
}

func TestTheFooterListsTheBuildsThatRepairCouldImprove(t *testing.T) {
	named := aggregate.Frame{Function: "f", SystemName: "f"}
	var locations []*aggregate.Location
	for _, location := range []aggregate.Location{
		{BuildID: "nameless", Address: 1},
		{BuildID: "without-lines", Address: 1, Frames: []aggregate.Frame{named}},
		{BuildID: "without-address", Frames: []aggregate.Frame{named}},
		{BuildID: "inlined", Address: 1, Frames: []aggregate.Frame{named, named}},
		{BuildID: "with-line", Address: 1, Frames: []aggregate.Frame{{Function: "f", SystemName: "f", Line: 3}}},
		{BuildID: "with-file", Address: 1, Frames: []aggregate.Frame{{Function: "f", SystemName: "f", File: "f.c"}}},
		{BuildID: "kernel", Address: 1, Kernel: true},
		{Address: 1},
	} {
		locations = append(locations, aggregate.NewLocation(location))
	}
	for want, stack := range map[string][]*aggregate.Location{`["nameless","without-lines"]`: locations, "[]": locations[2:]} {
		file := writtenFile(t, onManyHosts([]aggregate.Row{{Stack: aggregate.NewStack(stack)}}, "api", 2))
		if got, _ := file.Lookup("fleetprof.unnamed"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
