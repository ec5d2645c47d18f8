package aggregate_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

func TestASnapshotKeepsItsRowsWhileMoreAreAdded(t *testing.T) {
	for seed := range uint64(10) {
		all, tally := rows.Random(seed, 600), aggregate.NewTally()
		tally.Add(all[:300], nil)
		from, service := time.UnixMicro(all[0].Time).Truncate(time.Minute), all[0].Series.Service
		filter := aggregate.SnapshotFilter{From: from, Series: func(s *aggregate.Series) bool { return s.Service == service }}
		whole := tally.Snapshot(filter)
		filter.Stackless = true
		stackless := tally.Snapshot(filter)
		added := make(chan struct{})
		go func() {
			defer close(added)
			tally.Add(all, nil)
		}()

		want := slices.DeleteFunc(slices.Clone(all[:300]), func(row aggregate.Row) bool { return row.Time < from.UnixMicro() || row.Series.Service != service })
		if diff := cmp.Diff(describe(want, time.Minute), describe(decoded(whole), time.Minute)); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
		for i := range want {
			want[i].Stack = aggregate.NewStack(nil)
		}
		if diff := cmp.Diff(describe(want, time.Minute), describe(decoded(stackless), time.Minute)); diff != "" {
			t.Fatalf("seed %d, without stacks:\n%s", seed, diff)
		}
		if <-added; whole.Progress().Generation != 1 || tally.Progress().Generation != 2 {
			t.Fatalf("the snapshot is at %+v, and its tally at %+v", whole.Progress(), tally.Progress())
		}
	}
}
