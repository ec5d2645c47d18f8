package query

import (
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// locationIn returns a location whose functions are given innermost first.
func locationIn(binary string, functions ...string) *aggregate.Location {
	location := aggregate.Location{Binary: binary}
	for _, name := range functions {
		location.Frames = append(location.Frames, aggregate.Frame{Function: name, SystemName: name})
	}
	return aggregate.NewLocation(location)
}

func rowOf(series *aggregate.Series, reason string, samples int64, leafFirst ...*aggregate.Location) aggregate.Row {
	r := row(0, series, "", samples)
	r.Stack, r.Unwind = aggregate.NewStack(leafFirst), reason
	return r
}

func TestFlameGraphsShowLanguages(t *testing.T) {
	e := engineOf(t, rowOf(rows.CPU("api", "h1"), aggregate.Complete, 1,
		locationIn("/lib/libz.so", "crc", "deflate"), locationIn("[java]", "size", "price", "total"), locationIn("/bin/java", "main")))
	flame, err := e.Flame(t.Context(), parse(t, ""), 100)
	must(t, err)
	same(t, flame.Nodes.Kind, "ujiiui")

	svg := ask(t, e, "format=svg")
	_, legend, _ := strings.Cut(svg, `<g id="legend">`)
	if legend, _, _ = strings.Cut(legend, "</g>"); !strings.Contains(legend, ">Java<") || !strings.Contains(legend, ">Inlined<") || strings.Contains(legend, "Python") {
		t.Errorf("the legend is %s", legend)
	}
	for name, kind := range map[string]byte{"total": 'j', "size": 'j', "deflate": kindUser, "crc": kindInlined} {
		_, frame, _ := strings.Cut(svg, "<title>"+name)
		if frame, _, _ = strings.Cut(frame, "</g>"); !strings.Contains(frame, kindColour(kind, name)) || strings.Contains(frame, ", Java") != (kind == 'j') {
			t.Errorf("%s is drawn as %s", name, frame)
		}
	}
}

func TestHealthOfRuntimes(t *testing.T) {
	const unknown, denied = "python: version 3.15 is not supported", "java: no right to read its memory"
	native, python := locationIn("/lib/libz.so"), locationIn("[python]", "main")
	e := engineOf(t,
		rowOf(rows.CPU("api", "h1", "runtime_error", unknown), aggregate.Complete, 10, native),
		rowOf(rows.CPU("api", "h2", "a", "runtime_error", "runtime_error", unknown), aggregate.Complete, 20, native),
		rowOf(rows.CPU("db", "h1", "runtime_error", denied), aggregate.Complete, 40, native),
		rowOf(rows.CPU("jobs", "h1"), "binary missing", 3, native, python, python),
		rowOf(rows.CPU("jobs", "h1"), advice.CopyRanOut, 2, native, python),
		rowOf(rows.CPU("jobs", "h1"), "bad frame", 1, locationIn("[java]", "run")))
	health, err := e.Health(t.Context(), parse(t, ""))
	must(t, err)
	same(t, health.RuntimeErrors, []RuntimeError{{"db", denied, 40, advice.ForRuntime(denied)}, {"api", unknown, 30, advice.ForRuntime(unknown)}})
	for i, want := range [][2]string{{"/lib/libz.so", "The capture gave no build ID"}, {"[python]", "Python's frames go on"}, {"[java]", "The runtime's own data"}} {
		if stop := health.Stops[2+i]; stop.Binary != want[0] || !strings.HasPrefix(stop.Advice, want[1]) {
			t.Errorf("got %+v, want %q", stop, want)
		}
	}
	if got := health.RuntimeErrors[0].Advice; !strings.Contains(got, "CAP_SYS_PTRACE") {
		t.Errorf("the advice for %q is %q", denied, got)
	}
}
