package pyroscope

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	cpu  = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
	heap = "memory:inuse_space:bytes:space:bytes"
)

type fixture struct {
	*testing.T
	querierv1connect.QuerierServiceClient
	engine *query.Engine
	url    string
}

func serve(t *testing.T, all ...aggregate.Row) fixture {
	engine, mux := &query.Engine{Store: store.Folder(t.TempDir()), Cache: query.NewCache(0)}, http.NewServeMux()
	rows.Commit(t, engine.Store, "a", all)
	Mount(mux.Handle, func(route http.Handler) http.Handler { return route }, engine)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return fixture{t, querierv1connect.NewQuerierServiceClient(server.Client(), server.URL), engine, server.URL}
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) same(got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("(-want +got):\n%s", diff)
	}
}

func methodFor(body string) string {
	if body == "" {
		return http.MethodGet
	}
	return http.MethodPost
}

// send posts a body of JSON, or with none gets.
func (f fixture) send(path, body string) (status int, answer string) {
	f.Helper()
	request, err := http.NewRequest(methodFor(body), f.url+path, strings.NewReader(body))
	f.must(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	f.must(err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	f.must(err)
	return response.StatusCode, string(data)
}

// at returns a time in milliseconds.
func at(since time.Duration) int64 { return rows.Start.Add(since).UnixMilli() }

func row(minute int, series *aggregate.Series, stack string, value int64) aggregate.Row {
	r := aggregate.Row{Time: 1000 * at(time.Duration(minute)*time.Minute), Series: series, Stack: rows.Stack(stack), Unwind: aggregate.Complete}
	if r.Samples, r.Value = 1, value; series.Kind == batch.Kind_KIND_GAUGE {
		r.Snapshots = 1
	}
	return r
}

func event(name, unit string, kind batch.Kind, host string, labels ...string) *aggregate.Series {
	series := rows.CPU("api", host, labels...).Series
	series.Event, series.Unit, series.Kind = name, unit, kind
	return aggregate.NewSeries(series)
}

func stacksOf(typeID, selector string) *querierv1.SelectMergeStacktracesRequest {
	return &querierv1.SelectMergeStacktracesRequest{ProfileTypeID: typeID, LabelSelector: selector, Start: at(0), End: at(72 * time.Hour)}
}

func (f fixture) stacks(request *querierv1.SelectMergeStacktracesRequest) *querierv1.SelectMergeStacktracesResponse {
	f.Helper()
	response, err := f.SelectMergeStacktraces(f.Context(), connect.NewRequest(request))
	f.must(err)
	return response.Msg
}

func (f fixture) series(request *querierv1.SelectSeriesRequest) []*typesv1.Series {
	f.Helper()
	response, err := f.SelectSeries(f.Context(), connect.NewRequest(request))
	f.must(err)
	return response.Msg.Series
}

func spell(pairs []*typesv1.LabelPair) (text string) {
	for _, pair := range pairs {
		text += fmt.Sprintf("%s=%s ", pair.Name, pair.Value)
	}
	return strings.TrimSpace(text)
}

func TestEachEventHasATypeThatSelectsIt(t *testing.T) {
	const total, gauge = batch.Kind_KIND_TOTAL, batch.Kind_KIND_GAUGE
	types := map[string]*aggregate.Series{
		cpu:                                      rows.CPU("api", "h"),
		heap:                                     event("inuse_space", "bytes", gauge, "h"),
		"wall:wall:nanoseconds:wall:nanoseconds": event("wall", "nanoseconds", total, "h"),
		"off_cpu:off_cpu:nanoseconds::":          event("off-cpu", "nanoseconds", total, "h"),
		"memory:alloc_space:bytes:space:bytes":   event("alloc_space", "bytes", total, "h"),
		"goroutine:goroutine:count:goroutine:count": event("goroutine", "count", gauge, "h"),
		"mutex:delay:nanoseconds:contentions:count": event("delay", "nanoseconds", total, "h", "profile", "mutex"),
		"block:delay:nanoseconds:contentions:count": event("delay", "nanoseconds", total, "h", "profile", "block"),
		"perf:delay:nanoseconds::":                  event("delay", "nanoseconds", total, "h"),
		"perf:cycles:count::":                       event("cpu_core/cycles/", "count", total, "h"),
		"perf:cpu:count::":                          event("cpu", "count", total, "h"),
		"perf:off_cpu:nanoseconds::":                event("off_cpu", "nanoseconds", total, "h"),
		"perf:sched%3Aswitch+%7Bx%7D:count::":       event("sched:switch {x}", "count", total, "h"),
		"gauge:heap-size:byte::":                    event("heap-size", "bytes", gauge, "h"),
	}
	var all []aggregate.Row
	want := map[string]int64{}
	for id, series := range types {
		want[id] = 1 << len(all)
		all = append(all, row(0, series, "main", want[id]))
	}
	f := serve(t, all...)
	listed, err := f.ProfileTypes(t.Context(), connect.NewRequest(new(querierv1.ProfileTypesRequest)))
	f.must(err)
	got := map[string]int64{}
	for _, each := range listed.Msg.ProfileTypes {
		got[each.ID] += f.stacks(stacksOf(each.ID, "{}")).Flamegraph.Total
	}
	f.same(got, want)
	f.same(f.stacks(stacksOf("mutex:delay:nanoseconds:mutex:count", "")).Flamegraph.Total, want["mutex:delay:nanoseconds:contentions:count"])
}

func labelled(t *testing.T) fixture {
	return serve(t, row(0, rows.CPU("api", "h1", "k8s.pod", "a", "zone", "eu"), "main", 1), row(0, rows.CPU("db", "h2"), "main", 2),
		row(0, rows.CPU("", "h3"), "main", 4), row(90, event("inuse_space", "bytes", batch.Kind_KIND_GAUGE, "h4"), "main", 8))
}

func TestSelectors(t *testing.T) {
	f := labelled(t)
	for selector, want := range map[string]int64{
		"": 7, "{}": 7, `{service_name="api",}`: 1, `{"k8s.pod"="a"}`: 1, `{zone=""}`: 6, `{zone!=""}`: 1, `{__service_name__=~"api|db"}`: 3,
		`{service_name="unknown_service"}`: 4, `{service_name=~"unk.*|db"}`: 6, `{service_name!="unknown_service"}`: 3, `{service_name!~"a.*"}`: 6,
		`{service_name!=""}`: 7, `{service_name=""}`: 0, `{__name__="process_cpu"}`: 7, `{__name__="memory"}`: 0, `{host="none"}`: 0,
	} {
		if got := f.stacks(stacksOf(cpu, selector)).Flamegraph.Total; got != want {
			t.Errorf("%s gave %d, want %d", selector, got, want)
		}
	}
	withinAMinute := stacksOf(cpu, "")
	withinAMinute.Start, withinAMinute.End = at(10*time.Second), at(40*time.Second)
	f.same(f.stacks(withinAMinute).Flamegraph.Total, int64(7))
}

func TestLabels(t *testing.T) {
	f := labelled(t)
	names := func(accept string, matchers ...string) []string {
		request := connect.NewRequest(&typesv1.LabelNamesRequest{Matchers: matchers})
		request.Header().Set("Accept", accept)
		response, err := f.LabelNames(t.Context(), request)
		f.must(err)
		return slices.DeleteFunc(response.Msg.Names, func(name string) bool { return strings.HasPrefix(name, "__") })
	}
	f.same(names("*/*"), []string{"arch", "host", "process", "service_name", "zone"})
	f.same(names("*/*; allow-utf8-labelnames=true"), []string{"arch", "host", "k8s.pod", "process", "service_name", "zone"})
	f.same(names("*/*", `{__profile_type__="`+heap+`"}`), []string{"arch", "host", "process", "service_name"})
	f.same(len(names("*/*", `{host="none"}`)), 0)

	values := func(name string, end int64, matchers ...string) string {
		response, err := f.LabelValues(t.Context(), connect.NewRequest(&typesv1.LabelValuesRequest{Name: name, Matchers: matchers, End: end}))
		f.must(err)
		return strings.Join(response.Msg.Names, " ")
	}
	f.same(values("service_name", 0), "api db unknown_service")
	f.same(values("host", at(time.Hour)), "h1 h2 h3")
	f.same(values("host", 0, `{__name__=~"mem.*"}`, `{service_name="db"}`, `{host="h2"}`), "h2 h4")
	f.same(values("__profile_type__", 0, `{service_name="api"}`), heap+" "+cpu)

	sets, err := f.Series(t.Context(), connect.NewRequest(&querierv1.SeriesRequest{LabelNames: []string{"zone", "service_name", "__name__"}}))
	f.must(err)
	var spelled []string
	for _, set := range sets.Msg.LabelsSet {
		spelled = append(spelled, spell(set.Labels))
	}
	f.same(spelled, []string{
		"__name__=memory service_name=api", "__name__=process_cpu service_name=api zone=eu",
		"__name__=process_cpu service_name=db", "__name__=process_cpu service_name=unknown_service",
	})
}

// Grafana divides CPU time by the step, and shows a level as it comes.
func TestASteadyLoadReadsTheSameAtEveryStep(t *testing.T) {
	var all []aggregate.Row
	for minute := range 6 * 60 {
		all = append(all, row(minute, rows.CPU("api", "h1"), "main", time.Minute.Nanoseconds()))
		for _, host := range []string{"h1", "h2"} {
			all = append(all, row(minute, event("inuse_space", "bytes", batch.Kind_KIND_GAUGE, host), "main", 500))
		}
	}
	f := serve(t, all...)
	check := func(steps ...float64) {
		for _, step := range steps {
			for _, start := range []int64{at(2 * time.Hour), at(2*time.Hour + 17123*time.Millisecond)} {
				for typeID, want := range map[string]float64{cpu: math.Round(step * 1e9), heap: 1000} {
					points := f.series(&querierv1.SelectSeriesRequest{ProfileTypeID: typeID, Start: start, End: start + 3*3600_000, Step: step})[0].Points
					if typeID == cpu && len(points) != int(3*3600/step)+1 {
						t.Errorf("the step %g gave %d points", step, len(points))
					}
					for _, point := range points {
						if point.Value != want || (point.Timestamp-start)%int64(math.Round(step*1000)) != 0 {
							t.Fatalf("%s from %d by %g has the point %v, want the value %g", typeID, start, step, point, want)
						}
					}
				}
			}
		}
	}
	check(15, 20, 43.217, 60, 90, 300, 3600)
	f.same(f.stacks(stacksOf(heap, "")).Flamegraph.Total, int64(1000))

	rows.RollUp(t, f.engine.Store, rows.Start)
	check(15, 90, 3600)
	month := f.series(&querierv1.SelectSeriesRequest{ProfileTypeID: cpu, Start: at(-15 * 24 * time.Hour), End: at(15 * 24 * time.Hour), Step: 5400})[0].Points
	var minutes []float64
	for _, point := range month {
		minutes = append(minutes, point.Value/60e9)
	}
	f.same(minutes, []float64{1, 90, 90, 90, 89})
}

func TestSeriesAreGroupedAndLimited(t *testing.T) {
	f := serve(t, row(0, rows.CPU("api", "h1", "zone", "eu"), "main", 1), row(1, rows.CPU("api", "h1", "zone", "eu"), "main", 2),
		row(2, rows.CPU("api", "h2"), "main", 4), row(7, rows.CPU("api", "h2"), "main", 8), row(9, rows.CPU("api", "h3"), "main", 16))
	spelled := func(limit int64, groupBy ...string) (all []string) {
		for _, series := range f.series(&querierv1.SelectSeriesRequest{ProfileTypeID: cpu, Start: at(0), End: at(9 * time.Minute), Step: 120, GroupBy: groupBy, Limit: &limit}) {
			text := spell(series.Labels)
			for _, point := range series.Points {
				text += fmt.Sprintf(" %d:%g", (point.Timestamp-at(0))/60_000, point.Value)
			}
			all = append(all, text)
		}
		return all
	}
	f.same(spelled(0), []string{" 0:1 2:6 8:8"})
	f.same(spelled(0, "zone", "service_name", "zone"), []string{"service_name=api 2:4 8:8", "service_name=api zone=eu 0:1 2:2"})
	f.same(spelled(1, "host", "__name__"), []string{"__name__=process_cpu host=h2 2:4 8:8"})
}

func TestAnEmptyStoreIsAnAnswer(t *testing.T) {
	f := serve(t)
	selection := fmt.Sprintf(`{"profile_typeID": %q, "start": 1000, "end": 4000, "step": 15}`, cpu)
	for _, method := range []string{"ProfileTypes", "GetProfileStats", "Series", "LabelNames", "SelectSeries"} {
		status, answer := f.send("/querier.v1.QuerierService/"+method, selection)
		f.same(fmt.Sprint(method, status, answer), method+"200{}")
	}
	f.same(len(f.pprof(stacksOf(cpu, ""))), 0)
	diff, err := f.Diff(t.Context(), connect.NewRequest(&querierv1.DiffRequest{Left: stacksOf(cpu, ""), Right: stacksOf(cpu, "")}))
	f.must(err)
	f.same(diff.Msg.Flamegraph.Levels[0].Values, make([]int64, 7))
}

func TestRefusals(t *testing.T) {
	f := serve(t, rows.Random(1, 2000)...)
	refused := func(path, body string, status int, part string) {
		t.Helper()
		if got, answer := f.send(path, body); got != status || !strings.Contains(answer, part) || !json.Valid([]byte(answer)) {
			t.Errorf("%s %.200s gave %d %s, want %d with %q", path, body, got, answer, status, part)
		}
	}
	call := func(method, fields string, status int, part string) {
		t.Helper()
		refused("/querier.v1.QuerierService/"+method, fmt.Sprintf(`{"profileTypeID": %q, "start": %d, "end": %d, %s}`, cpu, at(0), at(72*time.Hour), fields), status, part)
	}
	for _, field := range []string{"profileIdSelector", "traceIdSelector", "spanSelector"} {
		call("SelectMergeStacktraces", `"`+field+`": ["a"]`, 501, "not stored")
	}
	call("SelectMergeProfile", `"trace_id_selector": ["a"]`, 501, "not stored")
	call("SelectMergeSpanProfile", `"spanSelector": ["a"]`, 501, "not implemented")
	call("SelectHeatmap", `"step": 15`, 501, "not implemented")
	call("SelectMergeStacktraces", `"format": "PROFILE_FORMAT_DOT"`, 501, "DOT")
	call("SelectMergeStacktraces", `"async": {"type": "ASYNC_QUERY_TYPE_FORCE"}`, 501, "asynchronous")
	call("SelectMergeStacktraces", `"stackTraceSelector": {"goPgo": {}}`, 501, "PPROF")
	call("SelectMergeStacktraces", `"labelSelector": "{a=~\"(\"}"`, 400, "column 5")
	call("SelectMergeStacktraces", `"labelSelector": "`+strings.Repeat(" ", maxRequestBytes)+`"`, 429, "larger than")
	call("SelectSeries", `"step": 15, "aggregation": "TIME_SERIES_AGGREGATION_TYPE_AVERAGE"`, 501, "added up")
	call("SelectSeries", `"step": 15, "stackTraceSelector": {"callSite": [{"name": "main"}]}`, 501, "stack_trace_selector")
	call("SelectSeries", `"step": 0.01`, 400, "longer step")
	for _, step := range []string{"0", "-1", `"NaN"`, `"Infinity"`, "1e300"} {
		call("SelectSeries", `"step": `+step, 400, "not a number of seconds")
	}
	call("Diff", `"left": {}`, 400, "profile type")
	refused("/querier.v1.QuerierService/ProfileTypes", `{"start": 2, "end": 1}`, 400, "no range")
	refused("/pyroscope/render-diff?leftQuery="+cpu+"&rightQuery="+heap, "", 400, "the same")
	refused("/pyroscope/render?query="+cpu+"&from=soon", "", 400, "from: time")
	refused("/pyroscope/render?query="+cpu+"&format=dot", "", 501, "json")

	f.engine.MaxBytes = 2000
	for _, method := range []string{"SelectMergeStacktraces", "SelectMergeProfile", "SelectSeries", "Series"} {
		call(method, `"step": 15`, 429, "memory")
	}
}

func TestRender(t *testing.T) {
	f := serve(t, row(0, event("inuse_space", "bytes", batch.Kind_KIND_GAUGE, "h1"), "main a", 5))
	_, answer := f.send("/pyroscope/render?format=json&from=2026-03-01&until=now&query="+url.QueryEscape(heap+`{host="h1"}`), "")
	f.same(answer, `{"version":1,"flamebearer":{"names":["total","main","a"],"levels":[[0,5,0,0],[0,5,0,1],[0,5,5,2]],"numTicks":5,"maxSelf":5},`+
		`"metadata":{"format":"single","name":"inuse_space","units":"bytes","sampleRate":1}}`+"\n")
}

func FuzzTypeIDs(f *testing.F) {
	f.Add("sched:switch", "count", false)
	f.Add("off_cpu", "nanoseconds", true)
	f.Fuzz(func(t *testing.T, name, unit string, gauge bool) {
		_, _ = parseType(name)
		want := typeOf(query.Event{Name: "x" + name, Unit: unit, Kind: map[bool]string{true: "gauge"}[gauge]}, "")
		if got, err := parseType(want.id()); err != nil || got != want || strings.ContainsAny(want.id(), `{" `) {
			t.Errorf("%q reads back as %q, %v", want.id(), got, err)
		}
	})
}

func TestACallTakesASlotOnlyOnceItHasArrived(t *testing.T) {
	var body *strings.Reader
	mux := http.NewServeMux()
	Mount(mux.Handle, func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "in a slot, with unread bytes: ", body.Len())
		})
	}, nil)
	for path, sent := range map[string]string{querierv1connect.QuerierServiceDiffProcedure: "{}", "/pyroscope/render": "", "/pyroscope/render-diff": ""} {
		body = strings.NewReader(sent)
		response := httptest.NewRecorder()
		if mux.ServeHTTP(response, httptest.NewRequest(methodFor(sent), path, body)); response.Body.String() != "in a slot, with unread bytes: 0" {
			t.Errorf("%s gave %q", path, response.Body)
		}
	}
}
