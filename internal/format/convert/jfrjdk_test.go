package convert

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/format/javaname"
	"github.com/fleetprof/fleetprof/internal/testkit/jfrtest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// printedEvent is an event as jfr print --json gives it.
type printedEvent struct {
	Type   string
	Values struct {
		StartTime                time.Time
		Duration, SamplingPeriod string
		Weight                   int64
		StackTrace               struct {
			Frames []struct {
				Method struct {
					Name string
					Type struct{ Name string }
				}
				LineNumber int
				Type       string
			}
		}
	}
}

// stack spells the calls leaf first, and ends each frame with a semicolon.
func (e *printedEvent) stack() string {
	var text strings.Builder
	frames := e.Values.StackTrace.Frames
	if len(frames) == 0 {
		return "[unknown]:0 "
	}
	for i, f := range frames {
		fmt.Fprintf(&text, "%s.%s:%d ", javaname.Class(f.Method.Type.Name), f.Method.Name, max(f.LineNumber, 0))
		if f.Type != "Inlined" || i == len(frames)-1 {
			text.WriteString("[java];")
		}
	}
	return text.String()
}

func printedStack(b *batch.Batch, sample *batch.Sample) string {
	var text strings.Builder
	for _, i := range sample.Locations {
		for _, line := range b.Locations[i].Lines {
			fmt.Fprintf(&text, "%s:%d ", line.Function, line.Line)
		}
		if binary := b.Locations[i].Binary; binary != nil {
			text.WriteString(b.Binaries[*binary].Path + ";")
		}
	}
	return text.String()
}

type jfrTotal struct{ Count, Value int64 }

// printedTotals adds up what the JDK's tool reads, by event, minute and stack.
func printedTotals(t *testing.T, path string, period time.Duration) map[string]jfrTotal {
	var printed struct {
		Recording struct{ Events []printedEvent }
	}
	output := testenv.Run(t, "", testenv.Program(t, "jfr"), "print", "--json", "--stack-depth", "64", "--events",
		"ExecutionSample,CPUTimeSample,NativeMethodSample,ObjectAllocationSample,JavaMonitorEnter,ThreadPark", path)
	if err := json.Unmarshal([]byte(output), &printed); err != nil {
		t.Fatal(err)
	}
	span := func(text string) time.Duration {
		d, _ := time.ParseDuration(strings.ToLower(strings.TrimPrefix(text, "PT"))) // An event without one has 0.
		return d
	}
	totals := map[string]jfrTotal{}
	for _, e := range printed.Recording.Events {
		waited := span(e.Values.Duration)
		values := map[string]map[string]int64{
			"jdk.ExecutionSample":        {"cpu": int64(period)},
			"jdk.CPUTimeSample":          {"cpu": int64(span(e.Values.SamplingPeriod))},
			"jdk.NativeMethodSample":     {"native_samples": 1},
			"jdk.ObjectAllocationSample": {"alloc_sample_objects": 1, "alloc_sample_bytes": e.Values.Weight},
			"jdk.JavaMonitorEnter":       {"contentionsmutex": 1, "delaymutex": int64(waited)},
			"jdk.ThreadPark":             {"contentionsblock": 1, "delayblock": int64(waited)},
		}[e.Type]
		if e.Type == "jdk.ExecutionSample" && strings.Contains(output, `"jdk.CPUTimeSample"`) {
			values = map[string]int64{"java_samples": 1}
		}
		for event, value := range values {
			key := fmt.Sprint(event, " ", e.Values.StartTime.Add(waited).Unix()/60, " ", e.stack())
			totals[key] = jfrTotal{totals[key].Count + 1, totals[key].Value + value}
		}
	}
	return totals
}

func TestJFRAgreesWithTheJDK(t *testing.T) {
	testenv.Long(t)
	// A JDK before 25 warns of the last option, and goes on.
	paths := []string{jfrtest.Record(t), jfrtest.Record(t, "settings=profile", "jdk.CPUTimeSample#enabled=true")}
	want, data := map[string]jfrTotal{}, []byte(nil)
	for i, period := range []time.Duration{20 * time.Millisecond, 10 * time.Millisecond} {
		for key, total := range printedTotals(t, paths[i], period) {
			want[key] = jfrTotal{want[key].Count + total.Count, want[key].Value + total.Value}
		}
		chunk, err := os.ReadFile(paths[i])
		if err != nil {
			t.Fatal(err)
		}
		data = append(data, chunk...)
	}
	got, events, all := map[string]jfrTotal{}, map[string]int64{}, ""
	target := Target{Time: noon, MaxBytes: 1 << 24, Emit: func(b *batch.Batch) error {
		for _, sample := range b.All() {
			event := b.Series[sample.Series].Event + b.Series[sample.Series].Labels["profile"]
			key := fmt.Sprint(event, " ", time.UnixMicro(sample.Time).Unix()/60, " ", printedStack(b, sample))
			got[key] = jfrTotal{got[key].Count + sample.Count, got[key].Value + sample.Value}
			events[event], all = events[event]+sample.Count, all+key
		}
		return nil
	}}
	if _, err := target.Any(data); err != nil {
		t.Fatal(err)
	}
	t.Log(events, target.Warnings)
	// The JDK rounds each span down to a nanosecond, and we to the nearest.
	withinRounding := cmp.Comparer(func(a, b jfrTotal) bool {
		return a == b || a.Count == b.Count && a.Value > 1e6 && max(a.Value-b.Value, b.Value-a.Value) <= a.Count
	})
	if diff := cmp.Diff(want, got, withinRounding); diff != "" {
		t.Errorf("(-jfr +ours):\n%s", diff)
	}
	for _, event := range []string{"cpu", "alloc_sample_bytes", "delaymutex", "delayblock"} {
		if events[event] == 0 {
			t.Errorf("the recordings have no %s", event)
		}
	}
	if !regexp.MustCompile(`com\.acme\.Work\$\$Lambda\.applyAsLong:\d+ com\.acme\.Work\.parse:19 `).MatchString(all) {
		t.Errorf("the lambda is nowhere inlined into parse: %s", all)
	}

	t.Run("cut short", func(t *testing.T) { testJFRCutShort(t, data, target.Samples) })
}

// testJFRCutShort holds a recording of the JDK, which flushes its constants each second, to giving more the later it is cut.
func testJFRCutShort(t *testing.T, data []byte, whole int64) {
	const cuts = 40
	var before, partial int64
	for i := 1; i <= cuts; i++ {
		r := newResult(t)
		_, err := r.Any(data[:len(data)*i/cuts-1])
		if !strings.Contains(fmt.Sprint(err, r.Warnings), "cut short") || r.Samples < before || r.Samples > whole {
			t.Fatalf("cut %d gives %d samples after %d, %v and %q", i, r.Samples, before, err, r.Warnings)
		}
		if r.Samples > before {
			partial++
		}
		before = r.Samples
	}
	if partial < 3 || before < whole*3/4 {
		t.Errorf("%d cuts gave more than the one before, and the last gave %d of %d samples", partial, before, whole)
	}
}
