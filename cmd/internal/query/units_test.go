package query

import (
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func amountOf(service, event, unit string) *aggregate.Series {
	return aggregate.NewSeries(&batch.Series{Service: service, Event: event, Unit: unit, Kind: batch.Kind_KIND_TOTAL})
}

func published(t *testing.T, e *Engine) map[string]sums {
	keys, err := maintain.PublishPprof(t.Context(), e.Store, time.Time{}, time.Time{}, "", 1<<20)
	must(t, err)
	all := map[string]sums{}
	for _, key := range keys {
		data, err := store.Read(t.Context(), e.Store, key)
		must(t, err)
		all[key] = pprofSums(t, string(data))
	}
	return all
}

func TestAStrayUnitLeavesTheFleetsAnswers(t *testing.T) {
	e := engineOf(t,
		row(0, rows.CPU("fleet", "h1"), "work", 1), row(0, amountOf("a", "cpu", "count"), "stray", 900), row(0, amountOf("z", "cpu", "count"), "stray", 900),
		row(0, amountOf("b", "wait", "seconds"), "work", 1), row(0, amountOf("c", "wait", "seconds"), "work", 1), row(0, amountOf("a", "wait", "count"), "stray", 900))
	same(t, ask(t, e, "format=folded"), "work 1\n")
	same(t, pprofSums(t, ask(t, e, "event=cpu&format=pprof")), sums{"work": 1e7})
	wantNote(t, e, "", `"cpu@count"`)
	same(t, ask(t, e, "event=cpu@count&format=folded"), "stray 18000000000\n")
	same(t, ask(t, e, "event=wait&format=folded"), "work 20000000\n")
	wantNote(t, e, "event=wait", `"wait@count"`)
	wantNote(t, e, "select=service=fleet", "")
	timeline, err := e.Timeline(t.Context(), Query{})
	must(t, err)
	same(t, timeline.Values, []int64{1e7})
	catalog, err := e.Catalog(t.Context(), parse(t, "select=event=wait").Selection)
	must(t, err)
	same(t, catalog.Events[0].Unit, "seconds")
	same(t, published(t, e), map[string]sums{
		"cpu.pb.gz": {"work": 1e7}, "cpu@count.pb.gz": {"stray": 18e9}, "wait.pb.gz": {"work": 2e7}, "wait@count.pb.gz": {"stray": 9e9},
	})

	e = engineOf(t, row(0, amountOf("fleet", "cycles", "count"), "work", 1), row(0, amountOf("a", "cpu", "count"), "stray", 900))
	same(t, ask(t, e, "format=folded"), "work 10000000\n")
	same(t, published(t, e), map[string]sums{"cycles.pb.gz": {"work": 1e7}, "cpu@count.pb.gz": {"stray": 9e9}})
}
