package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// javaScriptStacks returns folded stacks of only the JavaScript frames, each as FUNCTION@FILE:LINE, and with a + if it is inlined.
func javaScriptStacks(t *testing.T, store string) string {
	t.Helper()
	parsed, err := profile.ParseData([]byte(fleetprof(t, "query", "--store", store, "--format", "pprof").stdout))
	if err != nil {
		t.Fatal(err)
	}
	var folded strings.Builder
	for _, sample := range parsed.Sample {
		var frames []string
		for _, location := range sample.Location {
			if location.Mapping == nil || location.Mapping.File != "[javascript]" {
				continue
			}
			for i, line := range location.Line {
				frames = append(frames, fmt.Sprintf("%s@%s:%d", line.Function.Name, line.Function.Filename, line.Line))
				if i+1 < len(location.Line) {
					frames[len(frames)-1] += "+"
				}
			}
		}
		slices.Reverse(frames)
		fmt.Fprintf(&folded, ";%s %d\n", strings.Join(frames, ";"), sample.Value[0])
	}
	return folded.String()
}

// FLEETPROF_TEST_NODE names another Node than the one on PATH. It must be one whose every tier has lines: 20 or 22.
func TestJavaScriptFramesOfEachTier(t *testing.T) {
	testenv.Long(t)
	node := testenv.Program(t, os.Getenv("FLEETPROF_TEST_NODE"), "node")
	script := testenv.Root("e2e", "testdata", "frames.js")
	source, err := os.ReadFile(script)
	if err != nil {
		t.Fatal(err)
	}
	lineOf := func(mark string) int {
		return 1 + slices.IndexFunc(strings.Split(string(source), "\n"), func(line string) bool { return strings.HasSuffix(line, "// "+mark) })
	}
	const anywhere = `@[^;]*/frames\.js:\d+\+?`
	at := func(name string) string { return fmt.Sprintf(`;%s@[^;]*/frames\.js:%d\+?`, name, lineOf(name)) }

	for tier, flags := range map[string][]string{
		"interpreter": {"--no-opt", "--no-maglev", "--no-sparkplug"},
		"baseline":    {"--no-opt", "--no-maglev", "--always-sparkplug"},
		"default":     nil,
	} {
		t.Run(tier, func(t *testing.T) {
			folded := javaScriptStacks(t, recordAsAgent(t, slices.Concat([]string{node}, flags, []string{script})...))
			repeat := ";main" + anywhere + at("repeat")
			for of, want := range map[string]string{
				`;recurse@.*;loop@`: repeat + ";recursing" + anywhere + "(;recurse" + anywhere + "){4};loop@",
				`;Shape@`:           repeat + ";größe計算" + anywhere + ";Shape@",
				`inferred@`:         repeat + `;table\.inferred@`,
				`;young@`:           repeat + ";churn" + anywhere + ";young@",
				`;once@`:            ";main" + anywhere + ";once" + anywhere + "( |;cpuTime@)",
				`;inWorker@.*;loop`: ";inWorker" + anywhere + at("repeat") + ";loop@",
				`;evaluated@`:       repeat + `;evaluated@(/a/long/name/in/several/parts\.js2:4|\[eval\]:1|\[data URL\]:1)\+? `,

				`;main@.*;repeat@[^;]*;\(anonymous frames`: repeat + fmt.Sprintf(`;\(anonymous frames\.js:%d\)@`, lineOf("anonymous")),
			} {
				wantCallers(t, folded, of, want)
			}
			wantCallers(t, folded, `;small@`, at("loop")+";small@")
			wantText(t, folded, fmt.Sprintf("frames.js:%d", lineOf("small")), fmt.Sprintf("frames.js:%d", lineOf("once")), "@node:internal/modules/", "[eval]", "[data URL]", "parts.js")
			if tier == "default" {
				wantText(t, folded, fmt.Sprintf("frames.js:%d+", lineOf("small")))
			}
			if strings.Contains(folded, "SECRET") {
				t.Errorf("source text left the host:\n%s", folded)
			}
		})
	}
}

func TestJavaScriptFramesBeyondTheCopy(t *testing.T) {
	testenv.Long(t)
	// These 200 calls are more than the copy or the kernel's chain holds.
	const script = `function spin() { while (process.cpuUsage().user < 5e5) for (let i = 0; i < 1e5; i++); }
		function ping(n, a, b, c, d, e, f, g, h) { n ? pong(n - 1) : spin(); }
		function pong(n) { ping(n - 1); }
		(function outermost() { ping(200); })();`
	folded := javaScriptStacks(t, recordAsAgent(t, testenv.Program(t, os.Getenv("FLEETPROF_TEST_NODE"), "node"), "-e", script))
	// A sample that is read late has only the frames in its copy.
	wantCallers(t, folded, `;outermost@.*;spin@`, `;outermost@[^;]*(;ping@[^;]*;pong@[^;]*){100};ping@[^;]*;spin@`)
}
