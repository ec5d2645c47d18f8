package query

import (
	"bytes"
	"compress/gzip"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Place{})); diff != "" {
		t.Error(diff)
	}
}

func parse(t *testing.T, parameters string) *Query {
	t.Helper()
	values, err := url.ParseQuery(parameters)
	must(t, err)
	q, err := Parse(values, testNow)
	must(t, err)
	return q
}

func ask(t *testing.T, e *Engine, parameters string) string {
	t.Helper()
	answer, err := e.Read(t.Context(), parse(t, parameters))
	must(t, err)
	return served(t, e, answer)
}

// served returns an answer's output as a server would, from the cache if it is there.
func served(t *testing.T, e *Engine, answer *Answer) string {
	t.Helper()
	gzipped, err := e.Gzipped(t.Context(), answer)
	must(t, err)
	var text strings.Builder
	if gzipped != nil {
		plain, err := gzip.NewReader(bytes.NewReader(gzipped))
		must(t, err)
		_, err = io.Copy(&text, plain)
		must(t, err)
		return text.String()
	}
	must(t, answer.Write(&text))
	return text.String()
}

func wantRefusal(t *testing.T, e *Engine, parameters string, parts ...string) {
	t.Helper()
	_, err := e.Run(t.Context(), parse(t, parameters))
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%s gave %v, want %q", parameters, err, part)
		}
	}
}

// wantNote checks that an answer has a note with a part in it, or with "" that it has none.
func wantNote(t *testing.T, e *Engine, parameters, part string) {
	t.Helper()
	answer, err := e.Run(t.Context(), parse(t, parameters))
	must(t, err)
	if notes := strings.Join(answer.Notes, "\n"); !strings.Contains(notes, part) || part == "" && notes != "" {
		t.Errorf("%s gave the notes %q, want %q", parameters, notes, part)
	}
}

func engineOf(t *testing.T, all ...aggregate.Row) *Engine {
	e := &Engine{Store: store.Folder(t.TempDir()), Cache: NewCache(0)}
	rows.Commit(t, e.Store, "a", all)
	return e
}

// row counts samples of 10 ms each.
func row(minute int, series *aggregate.Series, stack string, samples int64) aggregate.Row {
	return aggregate.Row{
		Time: rows.Start.Add(time.Duration(minute) * time.Minute).UnixMicro(), Series: series, Stack: rows.Stack(stack),
		Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: samples, Value: samples * 1e7},
	}
}

// twoReleases has twice the traffic on 1.1, where crc also takes more of it.
func twoReleases(t *testing.T) *Engine {
	old, current := rows.CPU("api", "h1", "release", "1.0"), rows.CPU("api", "h2", "release", "1.1")
	return engineOf(t,
		row(0, old, "main walk walk crc", 10), row(0, old, "main walk", 70), row(1, old, "main gone", 20),
		row(61, current, "main walk walk crc", 100), row(62, current, "main walk", 100))
}

func TestTopCountsRecursionOnce(t *testing.T) {
	same(t, ask(t, twoReleases(t), "sort=total&limit=3"), `cpu: 3.00s in 300 samples, of everything

 SELF   SELF%  TOTAL   TOTAL%  FUNCTION
    0   0.00%  3.00s  100.00%  main
1.70s  56.67%  2.80s   93.33%  walk
1.10s  36.67%  1.10s   36.67%  crc
(1 more; a limit of 0 shows all)
`)
}

func TestComparisonsNormalizeBeforeTheFocus(t *testing.T) {
	e := twoReleases(t)
	const compare = "select=release=1.1&base-select=release=1.0"
	same(t, ask(t, e, compare+"&format=folded"), "main;gone 40 0\nmain;walk 140 100\nmain;walk;walk;crc 20 100\n")
	same(t, ask(t, e, "from=2026-03-01T01:00&base-from=2026-03-01&base-to=2026-03-01T01:00&format=folded&focus=crc"), "main;walk;walk;crc 20 100\n")
	same(t, pprofSums(t, ask(t, e, compare+"&format=pprof")), sums{"main;gone": -4e8, "main;walk": -4e8, "main;walk;walk;crc": 8e8})
	same(t, pprofSums(t, ask(t, e, compare+"&format=pprof&focus-regexp=^cr")), sums{"main;walk;walk;crc": 8e8})
	same(t, strings.Fields(strings.Split(ask(t, e, compare), "\n")[4]), strings.Fields("1.00s 50.00% 10.00% +40.00 1.00s 50.00% 10.00% +40.00 crc"))
	wantRefusal(t, e, "base-select=release=0.9", "the base is empty", `"release" has the values "1.0", "1.1"`)
}

func TestGroups(t *testing.T) {
	e := twoReleases(t)
	same(t, ask(t, e, "focus=crc&group-by=release,zone,host"), `cpu: 3.00s in 300 samples, of everything
in focus: 1.10s, 36.67%

   TOTAL  TOTAL%  RELEASE  ZONE    HOST
   1.00s  33.33%  1.1      (none)  h2
100.00ms   3.33%  1.0      (none)  h1
`)
	same(t, ask(t, e, "focus=crc&group-by=host&format=folded"), "host=h1;main;walk;walk;crc 10\nhost=h2;main;walk;walk;crc 100\n")
	breakdown, err := e.Breakdown(t.Context(), *parse(t, "base-select=host=h1"), "release", "")
	must(t, err)
	same(t, breakdown.Groups, []GroupTotal{{"1.1", 2e9, new(int64(0))}, {"1.0", 1e9, new(int64(1e9))}})
}

func TestFunctionHasCallersCalleesAndLines(t *testing.T) {
	at := func(name string, line uint32) *aggregate.Location {
		return aggregate.NewLocation(aggregate.Location{Binary: "/bin/app", Frames: []aggregate.Frame{{Function: name, SystemName: name, File: "a.c", Line: line, StartLine: 1}}})
	}
	deep, shallow := row(0, rows.CPU("api", "h1"), "", 1), row(0, rows.CPU("api", "h1"), "", 2)
	deep.Stack = aggregate.NewStack([]*aggregate.Location{at("crc", 9), at("walk", 4), at("walk", 3), at("walk", 3), at("main", 20)})
	shallow.Stack = aggregate.NewStack([]*aggregate.Location{at("walk", 4), at("main", 20)})
	got, err := engineOf(t, deep, shallow, row(0, rows.CPU("api", "h1"), "main", 4)).Function(t.Context(), Query{}, "walk")
	must(t, err)
	same(t, []int64{got.Self, got.Total}, []int64{2e7, 3e7})
	same(t, got.Callers, []Neighbour{{"main", 3e7}, {"walk", 1e7}})
	same(t, got.Callees, []Neighbour{{"crc", 1e7}, {"walk", 1e7}})
	same(t, got.Places, []Place{{sourceLine{"/bin/app", "a.c", 4, 1}, 2e7, 3e7}, {sourceLine{"/bin/app", "a.c", 3, 1}, 0, 1e7}})
}

func TestAFlameKeepsItsHeaviestNodes(t *testing.T) {
	flame, err := twoReleases(t).Flame(t.Context(), &Query{}, 3)
	must(t, err)
	same(t, flame.Names, []string{"main", "gone", "walk", "crc"})
	same(t, [][]int32{flame.Nodes.Name, flame.Nodes.Depth}, [][]int32{{0, 2, 2}, {0, 1, 2}})
	same(t, [][]int64{flame.Nodes.Total, flame.Functions.Self}, [][]int64{{3e9, 28e8, 11e8}, {0, 2e8, 17e8, 11e8}})
}

func gauge(minute int, host, stack string, value, snapshots int64) aggregate.Row {
	series := aggregate.NewSeries(&batch.Series{Service: "api", Host: host, Event: "goroutine", Unit: "count", Kind: batch.Kind_KIND_GAUGE})
	r := row(minute, series, stack, 0)
	r.Counts = aggregate.Counts{Value: value, Snapshots: snapshots}
	return r
}

func TestGaugesAreAveragedBySource(t *testing.T) {
	e := engineOf(t,
		gauge(0, "h1", "main serve", 100, 1), gauge(0, "h1", "main idle", 30, 0), gauge(1, "h1", "main serve", 300, 1),
		gauge(1, "h2", "main serve", 1000, 2))
	for range 2 {
		same(t, ask(t, e, "format=folded"), "main;idle 15\nmain;serve 700\n")
		same(t, pprofSums(t, ask(t, e, "format=pprof")), sums{"main;idle": 15, "main;serve": 700})
		same(t, ask(t, e, "format=folded&select=leaf=idle"), "main;idle 15\n")
		timeline, err := e.Timeline(t.Context(), Query{})
		must(t, err)
		same(t, timeline.Values, []int64{130, 800})
		rows.RollUp(t, e.Store, rows.Start)
	}
}

func TestAGaugeKeepsItsLevelOverARollout(t *testing.T) {
	var all []aggregate.Row
	for minute := range 40 {
		all = append(all, gauge(minute, "steady", "main steady", 1000, 1))
		if minute < 10 {
			all = append(all, gauge(minute, "old", "main old", 400, 1))
		} else {
			all = append(all, gauge(minute, "new", "main new", 800, 1))
		}
	}
	e := engineOf(t, all...)
	for range 2 {
		same(t, ask(t, e, "format=folded"), "main;new 600\nmain;old 100\nmain;steady 1000\n")
		same(t, ask(t, e, "format=folded&select=leaf=old"), "main;old 100\n")
		same(t, ask(t, e, "format=folded&select=host=old"), "main;old 400\n")
		rows.RollUp(t, e.Store, rows.Start)
	}
}

func TestReleasesOfOneHourKeepTheirOrder(t *testing.T) {
	e := engineOf(t, row(5, rows.CPU("api", "h1", "release", "e71b"), "main", 1), row(30, rows.CPU("api", "h1", "release", "3fa9"), "main", 1))
	for range 2 {
		catalog, err := e.Catalog(t.Context(), Selection{})
		must(t, err)
		var began []string
		for _, release := range catalog.Releases {
			began = append(began, release.Value+release.First.Format(" 15:04"))
		}
		same(t, began, []string{"e71b 00:05", "3fa9 00:30"})
		rows.RollUp(t, e.Store, rows.Start)
	}
}

func TestRareStacksOfAGaugeKeepTheirTotal(t *testing.T) {
	var all []aggregate.Row
	for i := range 300 {
		all = append(all, gauge(i%10, "h1", fmt.Sprint("main f", i), 1, int64(max(1-i/10, 0))))
	}
	flame, err := engineOf(t, all...).Flame(t.Context(), &Query{}, 1)
	must(t, err)
	same(t, flame.Total, int64(30))
}

func TestUnitsAreNeverMixed(t *testing.T) {
	in := func(unit string) *aggregate.Series {
		return aggregate.NewSeries(&batch.Series{Service: "api", Event: "wait", Unit: unit, Kind: batch.Kind_KIND_TOTAL})
	}
	e := engineOf(t, row(0, in("seconds"), "a", 1), row(0, in("count"), "b", 2))
	same(t, ask(t, e, "event=wait&format=folded"), "b 20000000\n")
	wantNote(t, e, "event=wait", "wait@seconds")
	same(t, ask(t, e, "event=wait@seconds&format=folded"), "a 10000000\n")
	same(t, ask(t, e, "format=folded"), "b 20000000\n")
}

func TestNothingFoundSaysWhatExists(t *testing.T) {
	e := twoReleases(t)
	wantRefusal(t, e, "event=cycles", `no samples of "cycles"`, `the events "cpu", from 2026-03-01T00:00:00Z to 2026-03-01T01:03:00Z`)
	wantRefusal(t, e, "select=servise=api&format=pprof", `there is no label "servise"`)
	wantRefusal(t, e, "focus=CR", `there is "crc"`)
	wantRefusal(t, e, "focus=CR&format=pprof", `there is "crc"`)
	wantRefusal(t, engineOf(t), "", "has no samples yet")
	if _, err := OpenStore(t.Context(), filepath.Join(t.TempDir(), "typo")); err == nil || !strings.Contains(err.Error(), "there is no store at") {
		t.Errorf("a missing folder gave %v", err)
	}
}

func TestHourlyRowsAreOwnedUpTo(t *testing.T) {
	e := twoReleases(t)
	rows.RollUp(t, e.Store, rows.Start)
	notes := func(parameters string) int {
		answer, err := e.Run(t.Context(), parse(t, parameters))
		must(t, err)
		return len(answer.Notes)
	}
	same(t, notes("from=2026-03-01T00:01"), 0)
	must(t, os.RemoveAll(e.Store.Location("samples")))
	if notes("from=2026-03-01T00:10:00Z") != 0 {
		t.Error("the hourly table has the minutes, so nothing is rounded")
	}
	must(t, os.RemoveAll(e.Store.Location("hourly")))
	same(t, []int{notes("from=2026-03-01T00:01"), notes("from=2026-03-01T01:00")}, []int{1, 0})
	timeline, err := e.Timeline(t.Context(), Query{})
	must(t, err)
	same(t, append(timeline.Values, timeline.StepSeconds), []int64{1e9, 2e9, 3600})
}

func TestTheMemoryBoundHolds(t *testing.T) {
	e := engineOf(t, rows.Random(1, 2000)...)
	e.MaxBytes = 64 << 10
	for _, format := range []string{"top", "pprof", "svg&group-by=host"} {
		if _, err := e.Run(t.Context(), parse(t, "format="+format)); !errors.Is(err, archive.ErrTooManyStacks) {
			t.Errorf("%s gave %v", format, err)
		}
	}
}

func TestDamageIsNamedOrHarmless(t *testing.T) {
	e := twoReleases(t)
	path := e.Store.Location(archive.Samples.Key(rows.Start, "a"))
	whole, err := os.ReadFile(path)
	must(t, err)
	want, named := ask(t, e, "format=folded"), 0
	for at := 0; at < len(whole); at += 13 {
		damaged := slices.Clone(whole)
		damaged[at] ^= 0x55
		must(t, os.WriteFile(path, damaged, 0o666))
		var got strings.Builder
		answer, err := e.Run(t.Context(), parse(t, "format=folded"))
		if err == nil {
			must(t, answer.Write(&got))
		}
		if err != nil && strings.Contains(err.Error(), path) {
			named++
		} else if got.String() != want {
			t.Errorf("damage at byte %d of %d gave %q, %v", at, len(whole), &got, err)
		}
	}
	if named == 0 {
		t.Error("no damage was noticed")
	}
	must(t, os.WriteFile(path, whole[:len(whole)/2], 0o666))
	wantRefusal(t, e, "", path)
}

func hostileEngine(t *testing.T) (_ *Engine, names []string) {
	names = append(slices.Clone(rows.Hostile), "]]></svg>", "\x1b[2J")
	var all []aggregate.Row
	for _, name := range names {
		r := row(0, rows.CPU("api", "h1", "release", name), "", 1)
		r.Stack = aggregate.NewStack([]*aggregate.Location{aggregate.NewLocation(aggregate.Location{Frames: []aggregate.Frame{{Function: name, SystemName: name}}})})
		all = append(all, r)
	}
	return engineOf(t, all...), names
}

func TestNamesStayText(t *testing.T) {
	e, names := hostileEngine(t)
	for parameters, lines := range map[string]int{"format=top": 3, "group-by=release": 3, "format=folded&group-by=release": 0} {
		if text := ask(t, e, parameters); strings.Count(text, "\n") != lines+len(names) || strings.Contains(text, "\x1b") {
			t.Errorf("%s gave:\n%s", parameters, text)
		}
	}
	elements, titles := map[string]int{}, ""
	for decoder := xml.NewDecoder(strings.NewReader(ask(t, e, "format=svg&select=host!=<script>"))); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		switch token := token.(type) {
		case xml.StartElement:
			elements[token.Name.Local]++
		case xml.CharData:
			titles += string(token)
		}
	}
	const backgroundAndLegend = 2
	same(t, []int{elements["script"], elements["rect"]}, []int{1, backgroundAndLegend + len(names)})
	for _, name := range names {
		if !strings.Contains(titles, safetext.Printable(name)+"\n10.00ms") {
			t.Errorf("the SVG lacks %q", name)
		}
	}
}

func TestPyarrowAndPolarsReadTheStream(t *testing.T) {
	folder := t.TempDir()
	must(t, os.WriteFile(filepath.Join(folder, "a"), []byte(ask(t, twoReleases(t), "format=arrow&focus=crc&group-by=release,event&base-select=host=h1")), 0o666))
	same(t, testenv.Run(t, folder, testenv.Program(t, "python3-arrow"), "-c", `
import polars, pyarrow.ipc
table = pyarrow.ipc.open_stream("a").read_all()
table.validate(full=True)
assert table.to_pylist() == polars.read_ipc_stream("a").to_dicts()
print(*table.column_names)
print(*table.to_pylist()[0].values())`), `event unit leaf folded frame_kinds stack samples value base_samples base_value release label_event
cpu nanoseconds crc main;walk;walk;crc uuuu ['crc', 'walk', 'walk', 'main'] 10 100000000 10 100000000 1.0 cpu
`)
}

func TestTheTimelineHonoursFocus(t *testing.T) {
	series := aggregate.NewSeries(&batch.Series{Service: "api", Event: "cpu", Unit: "nanoseconds"})
	e := engineOf(t, row(0, series, "main serve parse", 1), row(0, series, "main idle", 2), row(1, series, "main idle", 4), row(2, series, "main serve", 8))
	all, err := e.Timeline(t.Context(), Query{})
	must(t, err)
	unit := all.Values[1] / 4
	focused, err := e.Timeline(t.Context(), *parse(t, "focus=serve"))
	must(t, err)
	same(t, [][]int64{all.Values, focused.Values}, [][]int64{{3 * unit, 4 * unit, 8 * unit}, {unit, 0, 8 * unit}})
	none, err := e.Timeline(t.Context(), *parse(t, "focus=serv"))
	must(t, err)
	if unit == 0 || !strings.Contains(none.Empty, `there is "serve"`) {
		t.Errorf("a function that is not there gives %+v", none)
	}
}

func TestGroupingByALabelThatNothingHas(t *testing.T) {
	e := engineOf(t, row(0, rows.CPU("api", "h1", "release", "1.0"), "main", 1), row(0, rows.CPU("db", "h1"), "main", 1))
	for _, format := range []string{"top", "folded", "pprof", "svg", "arrow", "json"} {
		wantRefusal(t, e, "group-by=relase&format="+format, `no label "relase"`, `"release"`)
		wantNote(t, e, "group-by=host,release&format="+format, "")
	}
	wantNote(t, e, "group-by=host,relase", `no label "relase"`)
	wantNote(t, e, "group-by=release&select=service=db", `None of these samples has the label "release"`)
}
