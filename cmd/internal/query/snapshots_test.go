package query

import (
	"fmt"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestLabelsOfSamplesDoNotMultiplyALevel(t *testing.T) {
	var all []aggregate.Row
	for snapshot := range 10 {
		for i := range 5 {
			for _, pod := range []string{"a", "b"} {
				r := row(snapshot/5, aggregate.NewSeries(&batch.Series{
					Service: "api", Event: "goroutine", Unit: "count", Kind: batch.Kind_KIND_GAUGE,
					Labels:        map[string]string{"pod": pod, "request": fmt.Sprint(snapshot, "-", i)},
					NumericLabels: []*batch.NumericLabel{{Key: "request", Unit: batch.SampleLabelUnit}},
				}), "handle", 0)
				r.Counts = aggregate.Counts{Value: 10, Snapshots: int64(max(1-i, 0))}
				all = append(all, r)
			}
		}
	}
	e := engineOf(t, all...)
	for range 2 {
		same(t, ask(t, e, "format=folded&group-by=pod"), "pod=a;handle 50\npod=b;handle 50\n")
		same(t, ask(t, e, "format=folded&select=pod=a,request=~.*-3"), "handle 10\n")
		timeline, err := e.Timeline(t.Context(), Query{})
		must(t, err)
		same(t, timeline.Values, []int64{100, 100})
		p, err := profile.ParseData([]byte(ask(t, e, "format=pprof")))
		must(t, err)
		same(t, []int{len(p.Sample[0].Label["request"]), len(p.Sample[0].NumLabel)}, []int{1, 0})
		rows.RollUp(t, e.Store, rows.Start)
	}
}

func TestRepeatedRunningTotalsAreOwnedUpTo(t *testing.T) {
	snapshot := func(minute int, service string) aggregate.Row {
		r := row(minute, amountOf(service, "alloc_space", "bytes"), "main", 1)
		r.Snapshots = 1
		return r
	}
	e := engineOf(t, snapshot(0, "once"), snapshot(0, "twice"), snapshot(1, "twice"))
	for range 2 {
		wantNote(t, e, "", `"twice" sent "alloc_space" repeatedly`)
		wantNote(t, e, "select=service=once", "")
		wantNote(t, e, "to=2026-03-01T00:01", "")
		rows.RollUp(t, e.Store, rows.Start)
	}
}
