package merge_test

import (
	"bytes"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/merge"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// spell returns each row of a record with all its columns.
func spell(record arrow.Record) (lines []string) {
	for row := range int(record.NumRows()) {
		var line strings.Builder
		for _, field := range record.Schema().Fields() {
			whole := columns.Named(record, field.Name)
			for _, leaf := range whole.Take([]int32{int32(row)}).Leaves {
				if leaf.Dictionary == nil {
					fmt.Fprint(&line, field.Name, leaf.Int64s, leaf.Int32s, leaf.Bools)
				}
				for i := 0; leaf.Dictionary != nil && i < leaf.Len(); i++ {
					fmt.Fprintf(&line, "%s %q ", field.Name, leaf.Text(i))
				}
			}
		}
		lines = append(lines, line.String())
	}
	return lines
}

// stored writes a file, and returns its rows, sorted.
func stored(t *testing.T, table archive.Table, fill func(add func(arrow.Record) error) error) (lines []string) {
	t.Helper()
	var content bytes.Buffer
	file, err := sinks.NewParquet(&content, table.Schema())
	must(t, err)
	must(t, fill(file.Add))
	must(t, file.Close(nil))
	bucket := store.Folder(t.TempDir())
	must(t, store.Put(t.Context(), bucket, table.Key(rows.Start, "all"), content.Bytes()))
	must(t, archive.Scan(t.Context(), bucket, archive.Request{Table: table}, func(record arrow.Record) error {
		lines = append(lines, spell(record)...)
		return nil
	}))
	slices.Sort(lines)
	return lines
}

func recordsOf(table archive.Table, period time.Duration, all []aggregate.Row) iter.Seq[arrow.Record] {
	tally := aggregate.NewTallyBy(period)
	tally.Add(all, nil)
	if table == archive.Code {
		return tally.Code(rows.Start)
	}
	return tally.Samples(rows.Start)
}

func addAll(records iter.Seq[arrow.Record]) func(func(arrow.Record) error) error {
	return func(add func(arrow.Record) error) error {
		for record := range records {
			if err := add(record); err != nil {
				return err
			}
		}
		return nil
	}
}

// oddRows has a gauge, an empty stack, and counts whose sum does not fit.
func oddRows() []aggregate.Row {
	at, series := rows.Start.UnixMicro(), rows.CPU("api", "h1")
	return []aggregate.Row{
		{Time: at, Series: series, Stack: rows.Stack("main heap"), Counts: aggregate.Counts{Value: 5, Snapshots: 2}},
		{Time: at, Series: series, Stack: aggregate.NewStack(nil), Unwind: "no registers", Counts: aggregate.Counts{Samples: 1}},
		{Time: at, Series: series, Stack: rows.Stack("main huge"), Counts: aggregate.Counts{Samples: 1, Value: math.MaxInt64 - 1}},
	}
}

func TestMergedFilesHoldWhatOneTallyWould(t *testing.T) {
	for _, table := range []archive.Table{archive.Samples, archive.Code} {
		for seed, period := range []time.Duration{table.Period(), time.Hour, time.Hour} {
			random := rows.Random(uint64(seed), 900)
			commits := [][]aggregate.Row{oddRows()[1:2], random[:500], oddRows(), random[300:], random[:100], oddRows(), rows.LookAlikes()}
			bucket, merger := store.Folder(t.TempDir()), merge.New(table.Schema(), period)
			for i, commit := range commits {
				rows.Commit(t, bucket, fmt.Sprint(i), commit)
			}
			must(t, archive.ScanGroups(t.Context(), bucket, archive.Request{Table: table, To: rows.Start.AddDate(0, 0, 1)}, func(group *archive.Group) error {
				record, err := group.Record()
				if table == archive.Samples {
					record, err = group.RecordFor(merger, merger.Columns()...)
				}
				if err == nil {
					merger.Add(record)
				}
				return err
			}))
			want := stored(t, table, addAll(recordsOf(table, period, slices.Concat(commits...))))
			if diff := cmp.Diff(want, stored(t, table, merger.Flush)); diff != "" || len(want) < 100 {
				t.Fatalf("%s by the %s, seed %d, %d rows:\n%s", table, period, seed, len(want), diff)
			}
		}
	}
}

func TestStacksOutlastAFlushUntilTheyAreForgotten(t *testing.T) {
	merger := merge.New(tables.Samples(), time.Minute)
	for _, all := range [][]aggregate.Row{oddRows()[1:2], rows.Random(1, 200), oddRows(), oddRows()[1:2]} {
		for record := range recordsOf(archive.Samples, time.Minute, all) {
			merger.Add(record)
		}
		if diff := cmp.Diff(stored(t, archive.Samples, addAll(recordsOf(archive.Samples, time.Minute, all))), stored(t, archive.Samples, merger.Flush)); diff != "" {
			t.Fatal(diff)
		}
	}
	id, held := oddRows()[0].Stack.ID, merger.Bytes()
	if !merger.Knows(id) {
		t.Error("a stack was lost with its rows")
	}
	if merger.Forget(); merger.Knows(id) || merger.Bytes() >= held {
		t.Errorf("it holds %d bytes of %d after forgetting", merger.Bytes(), held)
	}
}

func TestStacksWithoutIDsAreKnownByTheirFrames(t *testing.T) {
	withoutIDs := func(all []aggregate.Row) iter.Seq[arrow.Record] {
		record := slices.Collect(recordsOf(archive.Samples, time.Minute, all))[0]
		return slices.Values([]arrow.Record{columns.Record(record.Schema(), int(record.NumRows()), func(field arrow.Field) columns.Column {
			if field.Name == "stack_id" {
				return columns.Scalar(columns.Leaf{Int64s: make([]int64, record.NumRows())})
			}
			return columns.Named(record, field.Name)
		})})
	}
	all, merger := rows.Random(2, 300), merge.New(tables.Samples(), time.Minute)
	for _, some := range [][]aggregate.Row{all, all[100:]} {
		for record := range withoutIDs(some) {
			merger.Add(record)
		}
	}
	want := stored(t, archive.Samples, addAll(withoutIDs(slices.Concat(all, all[100:]))))
	if diff := cmp.Diff(want, stored(t, archive.Samples, merger.Flush)); diff != "" {
		t.Error(diff)
	}
}

func TestDeepStacksAreCutIntoRecords(t *testing.T) {
	const stacks, hosts, depth = 600, 15, 1000
	deep := rows.Stack(strings.Repeat("f ", depth-1) + "f").Locations
	var all []aggregate.Row
	for i := range stacks {
		stack := aggregate.NewStack(slices.Concat(rows.Stack(fmt.Sprint("leaf", i)).Locations, deep[1:]))
		for host := range hosts {
			all = append(all, aggregate.Row{Time: rows.Start.UnixMicro(), Series: rows.CPU("api", fmt.Sprint(host)), Stack: stack})
		}
	}
	merger := merge.New(tables.Samples(), time.Minute)
	for record := range recordsOf(archive.Samples, time.Minute, all) {
		merger.Add(record)
	}
	var got []int64
	must(t, merger.Flush(func(record arrow.Record) error {
		got = append(got, record.NumRows())
		return nil
	}))
	const fit = columns.MaxFrames/depth + 1
	if want := []int64{fit, fit, stacks*hosts - 2*fit}; !slices.Equal(got, want) {
		t.Errorf("records of %v rows, want %v", got, want)
	}
}
