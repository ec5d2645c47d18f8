package convert

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/grafana/jfr-parser/parser"

	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/testkit/jfrtest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func totalsByEvent(r *result) map[string]jfrTotal {
	totals := map[string]jfrTotal{}
	for _, row := range r.rows {
		event := row.series.Event + row.series.Labels["profile"]
		totals[event] = jfrTotal{totals[event].Count + row.Count, totals[event].Value + row.Value}
	}
	return totals
}

// grafanaTotals is what Grafana's parser finds of the events whose values need no settings.
func grafanaTotals(t *testing.T, data []byte) map[string]int64 {
	totals := map[string]int64{}
	for p := parser.NewParser(data, parser.Options{}); ; {
		kind, err := p.ParseEvent()
		if errors.Is(err, io.EOF) {
			return totals
		} else if err != nil {
			t.Fatal(err)
		}
		switch kind {
		case p.TypeMap.T_ALLOC_IN_NEW_TLAB:
			totals["alloc_in_new_tlab_bytes"] += int64(p.ObjectAllocationInNewTLAB.TlabSize)
		case p.TypeMap.T_ALLOC_OUTSIDE_TLAB:
			totals["alloc_outside_tlab_bytes"] += int64(p.ObjectAllocationOutsideTLAB.AllocationSize)
		case p.TypeMap.T_ALLOC_SAMPLE:
			totals["alloc_sample_bytes"] += int64(p.ObjectAllocationSample.Weight)
		case p.TypeMap.T_MALLOC:
			totals["malloc_bytes"] += int64(p.Malloc.Size)
		case p.TypeMap.T_MONITOR_ENTER:
			totals["contentionsmutex"]++
		case p.TypeMap.T_THREAD_PARK:
			totals["contentionsblock"]++
		case p.TypeMap.T_LIVE_OBJECT:
			totals["live"]++
		}
	}
}

func TestJFRAmountsAgreeWithGrafanasParser(t *testing.T) {
	testenv.Long(t)
	perRun := regexp.MustCompile(`[.+/]0x[0-9a-f]{8}|Lambda\$\d|LambdaForm\$\w+\.\d`)
	for _, name := range []string{
		"cortex-dev-01__kafka-0__cpu_lock0_alloc0__0", "cpool-uint64-constant-index", "dd-trace-java",
		"event-with-type-zero", "nativemem", "object-allocation-sample",
	} {
		data := jfrtest.Sample(t, name+".jfr")
		r, want := converted(t, string(data)), grafanaTotals(t, data)
		got := totalsByEvent(r)
		for event, value := range want {
			if got[event].Value != value {
				t.Errorf("%s: %s is %d, want %d", name, event, got[event].Value, value)
			}
		}
		if at := slices.IndexFunc(r.rows, func(row convertedRow) bool { return perRun.MatchString(row.stack) }); at >= 0 {
			t.Errorf("%s: a name differs from run to run in %s", name, r.rows[at].stack)
		}
	}
}

// The counts are those of the JDK's jfr print, and the periods those of each file's settings.
func TestJFRSamplesHaveTheirRecordingsPeriod(t *testing.T) {
	for name, want := range map[string]map[string]jfrTotal{
		"wall":             {"cpu": {834, 834 * 10e6}, "wall": {26246, 26246 * 10e6}},
		"wall_tick_sample": {"cpu": {129, 129 * 50e6}, "wall": {2579, 2579 * 50e6}},
		"dump1":            {"cpu": {2188, 2188 * 10e6}, "wall": {}},
		"async-profiler":   {"cpu": {110, 110 * 10e6}, "wall": {199551, 199551 * 200e6}},
		"dd-trace-java":    {"cpu": {113, 113 * 9e6}, "wall": {}},
	} {
		got := totalsByEvent(converted(t, string(jfrtest.Sample(t, name+".jfr"))))
		if diff := cmp.Diff(want, map[string]jfrTotal{"cpu": got["cpu"], "wall": got["wall"]}); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestJFRChunksDoNotAffectEachOther(t *testing.T) {
	want, joined := map[string]jfrTotal{}, ""
	for _, name := range []string{"wall.jfr", "FastSlow_2024_01_16_180855.jfr", "example.jfr"} {
		data := string(jfrtest.Sample(t, name))
		for event, total := range totalsByEvent(converted(t, data)) {
			want[event] = jfrTotal{want[event].Count + total.Count, want[event].Value + total.Value}
		}
		joined += data + "\x05left by a JVM that was killed"
	}
	r := converted(t, joined)
	if diff := cmp.Diff(want, totalsByEvent(r)); diff != "" || !strings.Contains(fmt.Sprint(r.Warnings), "outside its chunks") {
		t.Errorf("warnings %q (-apart +joined):\n%s", r.Warnings, diff)
	}
}

func TestJFRNativeAndKernelFramesStayNative(t *testing.T) {
	binaries := map[string]string{}
	target := Target{Time: noon, Emit: func(b *batch.Batch) error {
		for _, location := range b.Locations {
			if location.Binary != nil {
				binary := b.Binaries[*location.Binary]
				binaries[location.Lines[0].Function] = fmt.Sprint(binary.Path, " ", binary.Origin)
			}
		}
		return nil
	}}
	if _, err := target.Any(slices.Concat(jfrtest.Sample(t, "async-profiler.jfr"), jfrtest.Sample(t, "wall.jfr"))); err != nil {
		t.Fatal(err)
	}
	for function, want := range map[string]string{
		"java.lang.Thread.run": "[java] ORIGIN_FILE", "Thread::call_run": "libjvm.so ORIGIN_FILE", "futex_wait": "[kernel.kallsyms] ORIGIN_KERNEL",
	} {
		if binaries[function] != want {
			t.Errorf("%s is in %q, want %q", function, binaries[function], want)
		}
	}
}

func TestJFRPeriodsAsTheJDKWritesThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"20 ms": 20 * time.Millisecond, "9ms": 9 * time.Millisecond, "10000000 ns": 10 * time.Millisecond, "1 s": time.Second, "1 m": time.Minute,
		"100 us": time.Millisecond, "everyChunk": 0, "off": 0, "0 ms": 0, "-5 ms": 0, "": 0,
	} {
		if got := time.Duration(settingNanos(text)); got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}

func TestJFRFaultsAreNamed(t *testing.T) {
	data := string(jfrtest.Sample(t, "wall_tick_sample.jfr"))
	refused(t, data[:50], "cut short")
	refused(t, data[:200], "cut short")
	refused(t, data[:4]+"\x00\x00\x00\x09"+data[8:], "version 0.9")
	refused(t, data+data[:68]+"\x00"+data[69:], "damaged at byte")
	// async-profiler writes its constants last.
	if r := converted(t, data[:len(data)-100]); r.Samples == 0 || !strings.Contains(fmt.Sprint(r.Warnings), "have no stack") {
		t.Errorf("without its constants it gives %d samples and %q", r.Samples, r.Warnings)
	}
}

func TestJFRKeepsToTheBudget(t *testing.T) {
	testenv.Long(t)
	const smallest = 96 << 20
	data := jfrtest.Sample(t, "dump2.jfr")
	for room, want := range map[int64]error{18 << 20: budget.ErrTooLarge, 48 << 20: nil} {
		ctx, done := budget.New(0).Open(t.Context())
		rows := 0
		target := Target{Context: ctx, Time: noon, Emit: func(b *batch.Batch) error { rows += b.Len(); return nil }}
		err := budget.Charge(ctx, smallest-room)
		if err == nil {
			// Each chunk gives its memory back.
			err = target.JFR(slices.Repeat(data, 12), JFRUpload{})
		}
		if done(); !errors.Is(err, want) || (rows == 0) != (want != nil) {
			t.Errorf("%d MiB give %d rows and %v", room>>20, rows, err)
		}
	}
}

func FuzzJFR(f *testing.F) {
	f.Add(jfrtest.Sample(f, "nativemem.jfr"), []byte{})
	f.Add(jfrtest.Sample(f, "wall_tick_sample.jfr"), []byte{})
	f.Add(jfrtest.Sample(f, "new_spancontext.jfr"), jfrtest.Sample(f, "new_spancontext.labels"))
	f.Fuzz(func(t *testing.T, data, labels []byte) {
		r := newResult(t)
		if err := r.JFR(data, JFRUpload{Labels: labels}); err != nil && len(r.rows) > 0 {
			t.Errorf("%d rows were emitted before %v", len(r.rows), err)
		}
	})
}
