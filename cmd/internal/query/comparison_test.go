package query

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// doubled has four hours of one release, and then an hour of another that costs twice as much in the same functions.
func doubled(t *testing.T) *Engine {
	var all []aggregate.Row
	for minute := range 5 * 60 {
		release, factor := "1", int64(1)
		if minute >= 4*60 {
			release, factor = "2", 2
		}
		api := rows.CPU("api", "h1", "release", release)
		heap := rows.CPU("api", "h1").Series
		heap.Event, heap.Unit, heap.Kind = "inuse_space", "bytes", batch.Kind_KIND_GAUGE
		level := row(minute, aggregate.NewSeries(heap), "main", factor)
		level.Snapshots = 1
		all = append(all, row(minute, api, "main parse", 3*factor), row(minute, api, "main crc", factor), row(minute, rows.CPU("db", "h2"), "main", 10), level)
	}
	return engineOf(t, all...)
}

const lastHour = "from=2026-03-01T04:00&to=2026-03-01T05:00&base-from=2026-03-01&base-to=2026-03-01T04:00"

func TestAnAbsoluteComparisonShowsADoubling(t *testing.T) {
	e := doubled(t)
	const byShares, absolute = lastHour + "&select=service=api", lastHour + "&select=service=api&absolute"
	same(t, ask(t, e, byShares+"&format=folded"), "main;crc 120 120\nmain;parse 360 360\n")
	same(t, ask(t, e, absolute+"&format=folded"), "main;crc 60 120\nmain;parse 180 360\n")
	same(t, pprofSums(t, ask(t, e, byShares+"&format=pprof")), sums{"main;crc": 0, "main;parse": 0})
	same(t, pprofSums(t, ask(t, e, absolute+"&format=pprof")), sums{"main;crc": 6e8, "main;parse": 18e8})
	same(t, ask(t, e, absolute+"&event=inuse_space&format=folded"), "main 10000000 20000000\n")
	same(t, pprofSums(t, ask(t, e, absolute+"&event=inuse_space&format=pprof")), sums{"main": 1e7})
	if svg := ask(t, e, absolute+"&format=svg"); !strings.Contains(svg, "parse&#10;3.60s, 75.00%, 1.80s in the base, +100.00%") || !strings.Contains(svg, changeColour(1, 1)) {
		t.Errorf("the flame graph shows no growth:\n%s", svg)
	}
	same(t, strings.Split(ask(t, e, absolute+"&limit=1"), "\n")[2:6], []string{
		"change: +2.40s, +100.00%, with the base scaled from 4h to 1h, which makes it 2.40s", "",
		" SELF   BASE  CHANGE   CHANGE%  TOTAL   BASE  CHANGE   CHANGE%  FUNCTION",
		"3.60s  1.80s  +1.80s  +100.00%  3.60s  1.80s  +1.80s  +100.00%  parse",
	})
	same(t, strings.Fields(strings.SplitN(ask(t, e, lastHour+"&absolute&group-by=service,release"), "\n", 6)[5]),
		strings.Fields("4.80s 0 +4.80s new api 2   0 2.40s -2.40s -100.00% api 1   6.00s 6.00s 0 +0.00% db (none)"))
	wantNote(t, e, absolute, "")

	_, err := Parse(url.Values{"absolute": {"true"}}, testNow)
	same(t, err != nil && strings.Contains(err.Error(), "base-from"), true)
}

func TestTheLengthsOfAnAbsoluteComparison(t *testing.T) {
	e := doubled(t)
	for _, stage := range []string{"committed", "rolled up"} {
		for ranges, want := range map[string][2]time.Duration{
			lastHour: {time.Hour, 4 * time.Hour},
			"from=2026-03-01T04:00&base-from=2026-03-01&base-to=2026-03-01T02:00": {time.Hour, 2 * time.Hour},
			"to=2026-03-01T03:00&base-to=2026-03-01T00:29:30":                     {3 * time.Hour, 30 * time.Minute},
			"from=2026-03-01&to=2027-01-01&base-to=2026-03-02":                    {testNow.Sub(rows.Start).Truncate(time.Second), 24 * time.Hour},
			"base-select=host=h1": {},
		} {
			var table jsonTable
			must(t, json.Unmarshal([]byte(ask(t, e, ranges+"&absolute&format=json")), &table))
			if table.Selection.Seconds != want[0].Seconds() || table.Base.Seconds != want[1].Seconds() {
				t.Errorf("%s, %s: got %+v and %+v, want %v", stage, ranges, table.Selection, table.Base, want)
			}
		}
		rows.RollUp(t, e.Store, rows.Start)
	}
	wantNote(t, e, "select=release=2&base-select=release=1&absolute", "samples span 1h and the base's 4h")
	wantNote(t, e, "select=host=h1&base-select=host=h2&absolute", "")
}

func TestJSON(t *testing.T) {
	e := twoReleases(t)
	same(t, ask(t, e, "format=json&select=host=h2&to=2026-03-02&limit=1"), `{"version":1,"event":"cpu","unit":"nanoseconds","kind":"sampled",`+
		`"selection":{"select":"{host=\"h2\"}","to":"2026-03-02T00:00:00Z"},"total":{"value":2000000000,"samples":200,"share":1},`+
		`"functions":[{"name":"walk","self":{"value":1000000000,"samples":100,"share":0.5},"total":{"value":2000000000,"samples":200,"share":1}}],"left_out":2,"notes":[]}`+"\n")

	for comparison, scaledBase := range map[string]int64{"shares": 2e8, "absolute": 1e8} {
		parameters := "format=json&select=host=h2&base-select=host=h1&focus=crc&group-by=service"
		if comparison == "absolute" {
			parameters += "&absolute"
		}
		var table jsonTable
		must(t, json.Unmarshal([]byte(ask(t, e, parameters)), &table))
		group := table.Groups[0]
		same(t, []any{table.Comparison, group.Labels, group.Total.jsonCounts, *group.Total.Base, *group.Total.ScaledBase, *group.Total.Change, *table.Focus.Change},
			[]any{comparison, map[string]string{"service": "api"}, jsonCounts{1e9, 100, 0.5}, jsonCounts{1e8, 10, 0.1}, scaledBase, 1e9 - scaledBase, 1e9 - scaledBase})
	}

	var table jsonTable
	must(t, json.Unmarshal([]byte(ask(t, e, "format=json&group-by=host,zone")), &table))
	same(t, len(table.Notes), 1)
}
