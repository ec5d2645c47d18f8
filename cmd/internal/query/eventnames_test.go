package query

import (
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

func TestAHardwareEventIsFoundUnderBothItsNames(t *testing.T) {
	of := func(event string, labels ...string) *aggregate.Series {
		series := rows.CPU("api", "h1", labels...)
		series.Event, series.Unit = event, "count"
		return aggregate.NewSeries(series.Series)
	}
	plain := []aggregate.Row{
		row(0, of("cycles", "pmu", "cpu_core"), "main", 1), row(0, of("cycles", "pmu", "cpu_atom"), "main", 2), row(0, of("cycles"), "main", 4),
		row(0, of("instructions", "pmu", "cpu_core"), "main", 8),
	}
	qualified := []aggregate.Row{row(0, of("cpu_core/cycles/"), "main", 16), row(0, of("cpu_atom/cycles/"), "main", 32), row(0, of("arm_dsu_0/cycles/"), "main", 64)}
	for _, c := range []struct {
		rows      []aggregate.Row
		all, core int64
	}{{plain, 7, 1}, {qualified, 48, 16}, {append(plain, qualified...), 55, 17}} {
		e := engineOf(t, c.rows...)
		for parameters, want := range map[string]int64{
			"event=cycles": c.all, "event=cycles@count": c.all,
			"event=cpu_core/cycles/": c.core, "event=cpu_core/cycles/@count": c.core, "select=event=cpu_core/cycles/": c.core,
		} {
			same(t, pprofSums(t, ask(t, e, parameters+"&format=pprof")), sums{"main": want * 1e7})
			health, err := e.Health(t.Context(), parse(t, parameters))
			must(t, err)
			same(t, health.Samples, want)
		}
	}
}
