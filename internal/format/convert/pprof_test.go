package convert

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	httppprof "net/http/pprof"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// kinds describes each row by its event, kind, value and snapshots.
func (r *result) kinds() (rows []string) {
	for _, row := range r.rows {
		rows = append(rows, fmt.Sprint(row.series.Event, " ", strings.TrimPrefix(row.series.Kind.String(), "KIND_"), " ", row.Value, row.Snapshots))
	}
	return rows
}

func TestLevelsDifferencesAndRunningTotals(t *testing.T) {
	const heap = "alloc_space/bytes inuse_space/bytes"
	for _, c := range []struct {
		types         string
		values        []int64
		duration      time.Duration
		rows, warning string
	}{
		{heap, []int64{900, 500}, 0, "alloc_space TOTAL 900 1, inuse_space GAUGE 500 1", "running totals"},
		{heap, []int64{900, 500}, 2 * time.Second, "alloc_space TOTAL 900 0, inuse_space_delta TOTAL 500 0", "difference"},
		{heap, []int64{900, -500}, 0, "alloc_space TOTAL 900 0, inuse_space_delta TOTAL -500 0", "difference"},
		{heap, []int64{100, 500}, 2 * time.Second, "alloc_space TOTAL 100 0, inuse_space GAUGE 500 1", ""},
		{"goroutine/count", []int64{3}, 30 * time.Second, "goroutine_delta TOTAL 3 0", "difference"},
		{"inuse_space_delta/bytes", []int64{3}, time.Minute, "inuse_space_delta TOTAL 3 0", ""},
		{"contentions/count", []int64{3}, 0, "contentions TOTAL 3 1", "running totals"},
		{"contentions/count", []int64{3}, time.Second, "contentions TOTAL 3 0", ""},
		{"live/count", []int64{400}, 10 * time.Second, "live GAUGE 400 1", ""},
		{"heap-live-size/bytes", []int64{400}, 0, "heap-live-size GAUGE 400 1", ""},
		{"deliveries/count", []int64{400}, 0, "deliveries TOTAL 400 0", ""},
	} {
		p := profileOf(c.types, c.values...)
		p.DurationNanos = c.duration.Nanoseconds()
		r := converted(t, encoded(p))
		same(t, strings.Join(r.kinds(), ", "), c.rows)
		r.warns(t, c.warning)
	}
}

func TestAMergedGaugeIsReadBackAsALevel(t *testing.T) {
	p := profileOf("goroutine/count", 3)
	p.DurationNanos, p.Sample[0].Label = int64(time.Hour), map[string][]string{"service": {"api"}}
	same(t, converted(t, encoded(p)).kinds(), []string{"goroutine GAUGE 3 1"})
}

func TestAnEmptySnapshotCounts(t *testing.T) {
	p := profileOf("goroutineleak/count")
	p.Sample = nil
	same(t, converted(t, encoded(p)).kinds(), []string{"goroutineleak GAUGE 0 1"})
}

func TestGosHeapDifferenceIsNoLevel(t *testing.T) {
	answer := httptest.NewRecorder()
	httppprof.Handler("heap").ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/?seconds=1", nil))
	p, err := profile.Parse(answer.Body)
	same(t, err, nil)
	r := converted(t, encoded(p))
	r.warns(t, "difference of two profiles")
	for _, row := range r.rows {
		same(t, row.series.Kind, batch.Kind_KIND_TOTAL)
	}
}

func TestLabelsOfSamplesMakeOneSnapshot(t *testing.T) {
	p := profileOf("goroutine/count", 1)
	p.Sample[0].Label = map[string][]string{"request": {"1"}, "zone": {"b"}}
	p.Sample = append(p.Sample, &profile.Sample{Location: p.Location, Value: []int64{2}, Label: map[string][]string{"request": {"2"}}})
	r := newResult(t)
	r.Labels = map[string]string{"zone": "a"}
	same(t, r.Pprof(Flatten(p), nil), nil)
	same(t, r.kinds(), []string{"goroutine GAUGE 1 1", "goroutine GAUGE 2 0"})
	marks := r.rows[0].series.NumericLabels
	if len(marks) != 1 || !proto.Equal(marks[0], &batch.NumericLabel{Key: "request", Unit: batch.SampleLabelUnit}) {
		t.Errorf("the marks are %v", marks)
	}
}

func TestTimesInOtherUnits(t *testing.T) {
	taken := noon.Add(-48 * time.Hour)
	for _, c := range []struct {
		stamp   int64
		want    time.Time
		warning string
	}{
		{taken.UnixNano(), taken, ""}, {0, noon, ""},
		{taken.UnixMicro(), taken, "in microseconds"}, {taken.UnixMilli(), taken, "in milliseconds"}, {taken.Unix(), taken, "in seconds"},
		{int64(5 * time.Hour), noon, "dated before 2000"},
	} {
		p := profileOf("cpu/nanoseconds", 1)
		p.TimeNanos = c.stamp
		r := converted(t, encoded(p))
		same(t, r.rows[0].Time, c.want.UnixMicro())
		r.warns(t, c.warning)
	}
}

func TestIDsOfZero(t *testing.T) {
	for _, change := range []func(p *profile.Profile){
		func(p *profile.Profile) { p.Function[0].ID, p.Function[1].ID = 0, 0 },
		func(p *profile.Profile) { p.Function[0].ID, p.Function[1].ID = 0, 1 },
		func(p *profile.Profile) { p.Location[0].ID, p.Location[1].ID = 0, 1 },
	} {
		p := profileOf("cpu/nanoseconds", 9e7)
		change(p)
		same(t, converted(t, encoded(p)).sums("cpu"), sums{"main;work": 9e7})
	}
	p := profileOf("cpu/nanoseconds", 9e7)
	p.Function = p.Function[:1]
	refused(t, encoded(p), "damaged")
}

func TestACountOfCPUSamplesWithAPeriodIsTime(t *testing.T) {
	p := profileOf("cpu/count", 3)
	p.PeriodType, p.Period = &profile.ValueType{Type: "cpu", Unit: "milliseconds"}, 10
	same(t, converted(t, encoded(p)).sums("cpu"), sums{"main;work": 3e7})
}

//go:noinline
func waitFor(started *sync.WaitGroup, done <-chan struct{}) {
	started.Done()
	<-done
}

var kept [][]byte

//go:noinline
func allocate() { kept = append(kept, make([]byte, 64<<20)) }

//go:noinline
func contend() {
	var mutex sync.Mutex
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 2000 {
				mutex.Lock()
				runtime.Gosched()
				mutex.Unlock()
			}
		})
	}
	all.Wait()
}

func TestGosTextAgreesWithItsProtobuf(t *testing.T) {
	var started sync.WaitGroup
	started.Add(3)
	pprof.Do(t.Context(), pprof.Labels("route", `/a "b"`), func(ctx context.Context) {
		for range 3 {
			go waitFor(&started, ctx.Done())
		}
	})
	started.Wait()
	allocate()
	runtime.GC()
	runtime.GC()
	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(5))
	contend()
	for _, c := range []struct{ profile, event, function string }{
		{"goroutine", "goroutine", ".waitFor"}, {"heap", "inuse_space", ".allocate"}, {"mutex", "contentions", ".contend"}, {"threadcreate", "threadcreate", ""},
	} {
		var totals [2]int64
		for debug := range totals {
			var data bytes.Buffer
			same(t, pprof.Lookup(c.profile).WriteTo(&data, debug), nil)
			text := data.String()
			if debug == 0 {
				p, err := profile.Parse(&data)
				same(t, err, nil)
				text = encoded(p)
			}
			for _, row := range converted(t, text).rows {
				if row.series.Event == c.event && strings.Contains(row.stack, c.function) {
					if totals[debug] += row.Value; c.profile == "goroutine" {
						same(t, row.series.Labels, map[string]string{"route": `/a "b"`})
					}
				}
			}
		}
		// The runtime may start a thread between the two.
		if totals[0] == 0 || totals[1] != totals[0] && (c.profile != "threadcreate" || totals[1] < totals[0]) {
			t.Errorf("%s: debug=0 gives %d, and debug=1 gives %d", c.profile, totals[0], totals[1])
		}
	}
}

const goroutineText = "goroutine profile: total 4\n3 @ 0x11 0x21 0x31\n# labels: {\"a\":\"b\"}\n#\t0x10\ttime.Sleep+0x1\t/go/time.go:9\n#\t0x20\tmain.wait+0x1c\t\t/my src/main.go:4\n\n"

func TestGosTextCutShort(t *testing.T) {
	r := converted(t, goroutineText)
	same(t, r.sums("goroutine"), sums{"main.wait;time.Sleep": 3})
	same(t, r.Samples, int64(3))
	r.warns(t, "cut short")
}

func TestGosTextWithBlanksAtItsEnds(t *testing.T) {
	same(t, converted(t, "\n"+strings.ReplaceAll(goroutineText, "\n", " \r\n")).sums("goroutine"), sums{"main.wait;time.Sleep": 3})
}

func FuzzPprof(f *testing.F) {
	p := profileOf("alloc_space/bytes inuse_space/bytes", 1, 2)
	p.Function[0].ID = 0
	fuzzAny(f, goroutineText, encoded(p), "--- mutex:\ncycles/second=1\nsampling period=5\n1 2 @ 0x2\n#\t0x1\tf+0x1\ta.go:1\n")
}
