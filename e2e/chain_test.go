package e2e

import (
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// recordAsAgent samples a command with the agent's size of copy, and returns the store.
func recordAsAgent(t *testing.T, command ...string) string {
	t.Helper()
	return recordAsAgentWith(t, nil, command...)
}

func recordAsAgentWith(t *testing.T, flags []string, command ...string) string {
	t.Helper()
	store := t.TempDir()
	got := attempt(t, nil, slices.Concat([]string{"record", "--store", store, "--stack-bytes", "16KiB"}, flags, []string{"--"}, command)...)
	if strings.Contains(got.stderr, "cannot sample") {
		testenv.Skip(t, "needs perf_event_open: %s", got.stderr)
	}
	if got.status != 0 {
		t.Fatal(got.stderr)
	}
	return store
}

func foldedOf(t *testing.T, store string, flags ...string) string {
	t.Helper()
	return fleetprof(t, append([]string{"query", "--store", store, "--format", "folded"}, flags...)...).stdout
}

// wantCallers checks that nearly all folded stacks that match one pattern match another too.
func wantCallers(t *testing.T, folded, of, want string) {
	t.Helper()
	var all, right float64
	chosen, wanted := regexp.MustCompile(of), regexp.MustCompile(want)
	for line := range strings.Lines(folded) {
		count, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if chosen.MatchString(line) {
			if all += count; wanted.MatchString(line) {
				right += count
			}
		}
	}
	if all == 0 || right < 0.95*all {
		t.Errorf("%v of %v with %s match %s:\n%s", right, all, of, want, folded)
	}
}

func buildChainProgram(t *testing.T, flag string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "chain")
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", flag, "-o", path, testenv.Root("e2e", "testdata", "chain.c"))
	return path
}

func TestTheChainLeadsBeyondTheCopy(t *testing.T) {
	path := buildChainProgram(t, "-fno-omit-frame-pointer")
	for kind, want := range map[string]string{
		"large":  `;main;large;spin`,
		"deep":   `;main;(deep;){100}spin`,
		"signal": `;main;interrupted;[^;]+;handler;spin`,
	} {
		t.Run(kind, func(t *testing.T) {
			store := recordAsAgent(t, path, kind)
			wantCallers(t, foldedOf(t, store), `\bspin\b`, want)
			wantCallers(t, foldedOf(t, store, "--select", `joined="frame pointers",unwind=complete`), `\bspin\b`, want)
		})
	}
}

func TestAJITTrampolineWithoutAFramePointerKeepsItsCaller(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the trampoline is x86-64 code")
	}
	for _, flag := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
		wantCallers(t, foldedOf(t, recordAsAgent(t, buildChainProgram(t, flag), "trampoline")), `\bspin\b`, `;main;through;[^;]+;spin`)
	}
}

func TestGoStacksCrossToTheGoroutine(t *testing.T) {
	testenv.Program(t, "gcc")
	path := filepath.Join(t.TempDir(), "cgo")
	testenv.Run(t, testenv.Root("bench", "stacks", "testdata", "cgo"), testenv.Program(t, "go"), "build", "-ldflags=-w", "-o", path, "main.go")
	folded := foldedOf(t, recordAsAgent(t, path, "1s"))
	const root = `^runtime\.goexit[^;]*;runtime\.main;main\.main;`
	wantCallers(t, folded, `\btime\.now`, root+`(main\.inClock;)?time\.Now;`)
	if runtime.GOARCH == "amd64" { // arm64's kernel follows no chain down to a lower stack.
		wantCallers(t, folded, `runtime\.tracebackPCs`, root+`main\.onSystemStack;.*runtime\.systemstack`)
		wantCallers(t, folded, `\bspin\b`, root+`main\.inC;.*runtime\.asmcgocall[^;]*;work;spin`)
	}
}

func TestStrippedGoUnwindsOnARMv7(t *testing.T) {
	folder := testenv.Unpack(t, testenv.Shared(t, "faults", "arm", "stripped-go.tar.zst"))
	folded := physicalStacks(t, filepath.Join(folder, "perf.data"), filepath.Join(folder, "go7s"))
	wantCallers(t, folded, `main\.`, `^runtime\.goexit;`)
	if regexp.MustCompile(`runtime\.mstart;.*runtime\.systemstack;`).MatchString(folded) {
		t.Errorf("a walk went on along the system stack:\n%s", folded)
	}
}

const spinningScript = `function spin() { let x = 0; for (let i = 0; i < 1e5; i++) x += Math.sqrt(i); return x }
function outer() { while (process.cpuUsage().user < 5e5) spin() }
outer()`

func TestNodeStacksPassItsBuiltins(t *testing.T) {
	folded := foldedOf(t, recordAsAgentWith(t, []string{"--no-runtimes"}, testenv.Program(t, "node"), "-e", spinningScript))
	wantCallers(t, folded, `Builtins_InterpreterEntryTrampoline`, `node::Start`)
}

func TestAJittedFileStartsNoThread(t *testing.T) {
	folder, perf := t.TempDir(), testenv.Program(t, "perf")
	recordAsAgent(t, "true")
	t.Setenv("PERF_BUILDID_DIR", folder)
	testenv.Run(t, folder, perf, "record", "-qNg", "-o", "perf.data", "-k", "mono", "-e", "cpu-clock:u", "-F", "499", "--",
		testenv.Program(t, "node"), "--perf-prof", "--no-turbo-inlining", "-e", spinningScript)
	testenv.Run(t, folder, perf, "inject", "--jit", "-i", "perf.data", "-o", "jit.data")
	wantCallers(t, fleetprof(t, "stacks", filepath.Join(folder, "jit.data")).stdout, `\bspin\b`, `node::Start.*JSEntry.*spin`)
}
