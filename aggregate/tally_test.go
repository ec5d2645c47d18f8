package aggregate_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// describe adds rows up the slow way, by a text that holds every field.
func describe(all []aggregate.Row, period time.Duration) map[string]aggregate.Counts {
	totals := map[string]aggregate.Counts{}
	for _, row := range all {
		key := fmt.Sprint(time.UnixMicro(row.Time).Truncate(period).UTC(), row.Series.Series, row.Unwind, row.Stack.ID)
		for _, l := range row.Stack.Locations {
			key += fmt.Sprint(l.Binary, l.BuildID, l.Address, l.FileOffset, l.Kernel, l.Frames)
		}
		counts := totals[key]
		counts.Add(row.Counts)
		totals[key] = counts
	}
	return totals
}

func decoded(tally *aggregate.Tally) (all []aggregate.Row) {
	var decoder aggregate.Decoder
	for _, date := range tally.Dates() {
		for record := range tally.Samples(date) {
			for row := range decoder.Samples(record) {
				all = append(all, *row)
			}
		}
	}
	return all
}

func TestRecordsHoldEveryFieldAndMerge(t *testing.T) {
	for seed := range uint64(10) {
		all := rows.Random(seed, 400)
		first, second, hourly := aggregate.NewTally(), aggregate.NewTally(), aggregate.NewTallyBy(time.Hour)
		first.Add(all[:250], nil)
		second.Add(all[150:], nil)
		if diff := cmp.Diff(describe(all[:250], time.Minute), describe(decoded(first), time.Minute)); diff != "" {
			t.Fatalf("seed %d: rows changed on their way through records:\n%s", seed, diff)
		}
		hourly.Add(decoded(second), nil)
		hourly.Add(decoded(first), nil)
		want, merged := describe(slices.Concat(all, all[150:250]), time.Hour), decoded(hourly)
		if diff := cmp.Diff(want, describe(merged, time.Hour)); diff != "" || len(merged) != len(want) {
			t.Fatalf("seed %d: merged into %d rows, want %d:\n%s", seed, len(merged), len(want), diff)
		}
	}
}

func TestLargeTalliesAreCutIntoRecords(t *testing.T) {
	const n = 70_000
	tally, stack := aggregate.NewTally(), rows.Stack("main work")
	for host := range n / 1000 {
		series := rows.CPU("api", fmt.Sprint(host))
		for minute := range 1000 {
			at := rows.Start.Add(time.Duration(minute) * time.Minute).UnixMicro()
			tally.Add([]aggregate.Row{{Time: at, Series: series, Stack: stack, Counts: aggregate.Counts{Samples: 1}}}, nil)
		}
	}
	records := slices.Collect(tally.Samples(rows.Start, "time"))
	if len(records) != 2 || len(decoded(tally)) != n {
		t.Errorf("got %d records with %d rows, want 2 with %d", len(records), len(decoded(tally)), n)
	}
}

func TestCodeCountsLeavesAndCallsWithinABinary(t *testing.T) {
	at := func(binary string, address, function uint64) *aggregate.Location {
		return aggregate.NewLocation(aggregate.Location{Binary: binary, BuildID: binary, Address: address, FunctionStart: function, Kernel: binary == "kernel"})
	}
	main, leaf, libc := at("app", 0x14, 0x10), at("app", 0x28, 0x20), at("libc", 0x99, 0x90)
	series, start := rows.CPU("api", "h1"), rows.Start.UnixMicro()
	row := func(micros, samples int64, stack ...*aggregate.Location) aggregate.Row {
		return aggregate.Row{Time: start + micros, Series: series, Stack: aggregate.NewStack(stack), Counts: aggregate.Counts{Samples: samples, Value: 10 * samples}}
	}
	tally := aggregate.NewTally()
	tally.Add([]aggregate.Row{
		row(90e6, 2, leaf, main, libc),
		row(7, 3, leaf, main),
		row(8, 4, at("kernel", 1, 1), libc, leaf, main),
	}, []aggregate.CodeRow{
		{FirstSeen: start + 5, Series: series, Binary: "app", BuildID: "app", Kind: aggregate.CodeRange, Address: 0x20, Target: 0x28, Samples: 1, Value: 10},
	})
	var got []string
	for record := range tally.Code(rows.Start) {
		for c := range new(aggregate.Decoder).Code(record) {
			got = append(got, fmt.Sprintf("%s %s %#x %#x: %d %d at %d", c.Binary, c.Kind, c.Address, c.Target, c.Samples, c.Value, c.FirstSeen-start))
		}
	}
	want := []string{"app sample 0x28 0x0: 5 50 at 7", "app call 0x14 0x20: 9 90 at 7", "app range 0x20 0x28: 1 10 at 5"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSumsSaturate(t *testing.T) {
	counts := aggregate.Counts{Samples: math.MaxInt64 - 1, Value: math.MinInt64 + 1, Snapshots: 5}
	counts.Add(aggregate.Counts{Samples: 5, Value: -5})
	if want := (aggregate.Counts{Samples: math.MaxInt64, Value: math.MinInt64, Snapshots: 5}); counts != want {
		t.Errorf("got %v, want %v", counts, want)
	}
}

func TestNamelessFramesAreCalledAfterTheirFile(t *testing.T) {
	for binary, want := range map[string]string{"": "[unknown]", "/usr/lib/libz.so.1": "[libz.so.1]", "[vdso]": "[vdso]"} {
		if l := aggregate.NewLocation(aggregate.Location{Binary: binary}); l.Frames[0].Function != want || l.Named() {
			t.Errorf("%q gives %+v, want the nameless frame %s", binary, l.Frames, want)
		}
	}
}

func TestCodeOfManyHostsComesInBoundedRecordsThatAddUp(t *testing.T) {
	const hosts, depth = 300, 500
	locations := make([]*aggregate.Location, depth)
	for i := range locations {
		locations[i] = aggregate.NewLocation(aggregate.Location{Binary: "app", BuildID: "aa", Address: uint64(i + 1)})
	}
	tally := aggregate.NewTally()
	for minute := range int64(2) {
		for host := range hosts {
			at := rows.Start.UnixMicro() + minute*60e6
			tally.Add([]aggregate.Row{{Time: at, Series: rows.CPU("api", fmt.Sprint(host)), Stack: aggregate.NewStack(locations), Counts: aggregate.Counts{Samples: 1}}}, nil)
		}
	}
	var records, found int
	for record := range tally.Code(rows.Start) {
		records++
		for row := range new(aggregate.Decoder).Code(record) {
			if found++; row.Samples != 2 {
				t.Fatalf("the two minutes of a host gave a row of %d samples", row.Samples)
			}
		}
	}
	if records < 2 || found != hosts*depth {
		t.Errorf("got %d rows in %d records, want %d in several", found, records, hosts*depth)
	}
}

func TestCodeHasEachKeyOnceAndInOrder(t *testing.T) {
	all, tally := rows.Random(4, 5000), aggregate.NewTally()
	tally.Add(all, nil)
	want, got := map[string]int64{}, map[string]int64{}
	key := func(micros int64, series *aggregate.Series, buildID string, kind aggregate.CodeKind, address, target uint64) string {
		return fmt.Sprint(micros/time.Hour.Microseconds(), series.Service, series.Host, series.Arch, series.Labels, buildID, kind, address, target)
	}
	for _, row := range all {
		for depth, l := range row.Stack.Locations {
			switch callee := row.Stack.Locations[max(depth-1, 0)]; {
			case row.Series.Event != "cpu" || l.Kernel:
			case depth == 0:
				want[key(row.Time, row.Series, l.BuildID, aggregate.CodeSample, l.Address, 0)] += row.Value
			case callee.Binary == l.Binary:
				want[key(row.Time, row.Series, l.BuildID, aggregate.CodeCall, l.Address, callee.Address)] += row.Value
			}
		}
	}
	for _, date := range tally.Dates() {
		var order []string
		for record := range tally.Code(date) {
			for c := range new(aggregate.Decoder).Code(record) {
				got[key(c.FirstSeen, c.Series, c.BuildID, c.Kind, c.Address, c.Target)] = c.Value
				order = append(order, fmt.Sprintf("%s %s %t %016x %016x", c.Series.Service, c.Binary, c.Kind == aggregate.CodeCall, c.Address, c.Target))
			}
		}
		if !slices.IsSorted(order) {
			t.Errorf("the rows of %v are not ordered by service, binary and address", date)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
