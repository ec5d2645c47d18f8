package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestQueryAnswersAlikeFromAStoreAServerAndPprof(t *testing.T) {
	folder, example := filepath.Join(t.TempDir(), "store"), testenv.Root("examples", "fleet")
	fleetprof(t, "run", example, "--store", folder)
	stored := fleetprof(t, "query", "--store", folder, "--format", "folded").stdout
	if direct := fleetprof(t, "stacks", example).stdout; sortedText(stored) != sortedText(direct) {
		t.Errorf("query gave\n%sand stacks gave\n%s", stored, direct)
	}

	_, address := startServe(t, "--store", folder, "--token", "secret")
	for _, format := range []string{"top", "json", "folded", "pprof", "svg", "arrow", "top --absolute", "json --absolute"} {
		args := append([]string{"query", "--select", `arch=~"arm.*"`, "--base-select", "arch=x86-64", "--format"}, strings.Fields(format)...)
		file := filepath.Join(t.TempDir(), "answer")
		fleetprof(t, append(args, "--server", address, "--token", "secret", "-o", file)...)
		served, err := os.ReadFile(file)
		if err != nil || len(served) == 0 {
			t.Fatalf("the server's %s has %d bytes, error %v", format, len(served), err)
		}
		if string(served) != fleetprof(t, append(args, "--store", folder)...).stdout {
			t.Errorf("the server's %s differs from the store's", format)
		}
	}
	wantText(t, attempt(t, nil, "query", "--server", address).stderr, "401", "--token")
	wantText(t, attempt(t, nil, "query", "--server", address, "--token", "secret", "--event", "cycles").stderr, `the events "cpu"`)

	t.Setenv("PPROF_TMPDIR", t.TempDir())
	route := strings.Replace(address, "//", "//:secret@", 1) + "/api/v1/pprof"
	wantText(t, testenv.Run(t, "", "go", "tool", "pprof", "-top", "-sample_index=samples", route+"?select=arch=armv7"),
		"File: gateway", "match_length (inline)", "of "+duckdb(t, "SELECT sum(samples) FROM '"+folder+"/samples/**/*.parquet' WHERE arch = 'armv7'")+" total")
	refused, _ := exec.Command("go", "tool", "pprof", "-top", route+"?from=soon").CombinedOutput()
	wantText(t, string(refused), "write it like")
}

func sortedText(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

func TestQueryAndSQLSayWhatIsWrong(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "typo")
	for _, c := range []struct {
		args   []string
		status int
		text   string
	}{
		{[]string{"query", "--store", missing}, 1, "there is no store at " + missing},
		{[]string{"sql", "--store", missing, "SELECT 1"}, 1, "there is no store at " + missing},
		{[]string{"query", "--store", t.TempDir()}, 1, "has no samples yet"},
		{[]string{"query", "--select", "{service=api"}, 2, "--select: selector \"{service=api\", column 13"},
		{[]string{"query", "--absolute"}, 2, "--absolute: there is nothing to compare with"},
		{[]string{"query", "--from", "03/01/2026"}, 2, "--from: time"},
		{[]string{"sql", "--format", "xml", "SELECT 1"}, 2, "table, csv, json"},
	} {
		if got := attempt(t, nil, c.args...); got.status != c.status || got.stdout != "" || !strings.Contains(got.stderr, c.text) {
			t.Errorf("%q gave %+v", c.args, got)
		}
	}
}

func TestTheShellCompletesValues(t *testing.T) {
	folder := t.TempDir()
	rows.Commit(t, store.Folder(folder), "a", rows.Random(1, 100))
	t.Setenv("FLEETPROF_STORE", folder)
	for typed, want := range map[string]string{
		"query --format ":                 "top folded pprof svg arrow json",
		"sql --format ":                   "table csv json",
		"afdo create --format ":           "gcov3 gcov2 llvm bolt",
		"query --event ":                  "cpu alloc_space",
		"query --select host=h1,service=": "host=h1,service=api host=h1,service=db",
	} {
		offered, _, _ := strings.Cut(fleetprof(t, strings.Split("__complete "+typed, " ")...).stdout, "\n:")
		if got := strings.ReplaceAll(offered, "\n", " "); got != want {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
	wantText(t, fleetprof(t, "completion", "bash").stdout, "__start_fleetprof")
}
