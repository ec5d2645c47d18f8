package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// boltLayouts returns a folder with one/app and two/app, in which hot and idle have swapped places.
func boltLayouts(t *testing.T, linkFlags string) string {
	t.Helper()
	churner(t) // Skips where nothing can be sampled.
	dir, bolt := t.TempDir(), testenv.Program(t, "llvm-bolt-19")
	testenv.Run(t, dir, "gcc", "-O2", "-Wl,-q,"+linkFlags, "-o", "plain", testenv.Root("e2e", "testdata", "layouts.c"))
	for folder, order := range map[string]string{"one": `hot\nidle\nmain\n`, "two": `idle\nhot\nmain\n`} {
		testenv.Run(t, dir, "sh", "-ec", `mkdir $1; printf "$2" >order; "$0" plain -o $1/app --reorder-functions=user --function-order=order`, bolt, folder, order)
	}
	return dir
}

func wantOnlyHot(t *testing.T, folded string, named bool) {
	t.Helper()
	if strings.Contains(folded, "idle") || strings.Contains(folded, "main;hot") != named {
		t.Errorf("want hot named: %v, and never idle, in:\n%s", named, folded)
	}
}

func TestRecordTellsBOLTsLayoutsApart(t *testing.T) {
	dir, store := boltLayouts(t, "--build-id"), t.TempDir()
	for _, layout := range []string{"one", "two"} {
		fleetprof(t, "record", "--store", store, "--", filepath.Join(dir, layout, "app"))
	}
	wantOnlyHot(t, fleetprof(t, "query", "--store", store, "--format", "folded").stdout, true)
	if list := fleetprof(t, "symbols", "list", "--store", store, "--json").stdout; strings.Count(list, `"app"`) != 2 {
		t.Errorf("want both layouts in the store:\n%s", list)
	}
}

func TestACaptureIsNotNamedFromAnotherLayout(t *testing.T) {
	for _, id := range []string{"sha1", "0x0123456789abcdef"} {
		dir := boltLayouts(t, "--build-id="+id)
		testenv.Run(t, dir, "cp", "one/app", "ran")
		testenv.Run(t, dir, testenv.Program(t, "perf"), "record", "-q", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "-F", "999", "--call-graph", "dwarf,2048", "./ran")
		testenv.Run(t, dir, "cp", "two/app", "ran")
		capture := filepath.Join(dir, "perf.data")
		wrong := fleetprof(t, "stacks", capture)
		wantOnlyHot(t, wrong.stdout, false)
		wantText(t, wrong.stderr, "BOLT")
		wantOnlyHot(t, fleetprof(t, "stacks", capture, "--symbols", dir).stdout, true)

		store := t.TempDir()
		fleetprof(t, "symbols", "add", "--store", store, dir+"/one", dir+"/two")
		fleetprof(t, "run", capture, "--store", store)
		wantOnlyHot(t, fleetprof(t, "query", "--store", store, "--format", "folded").stdout, true)
	}
}

func TestRecordNamesAJITFromItsDump(t *testing.T) {
	churner(t)
	dir, store := t.TempDir(), t.TempDir()
	script := "function price(n) { let t = 0; for (let k = 0; k < n; k++) t += (k * 31) % 7; return t; }\n" +
		"while (process.cpuUsage().user < 4e5) price(200000);"
	if err := os.WriteFile(dir+"/app.js", []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	fleetprof(t, "record", "--store", store, "--", "sh", "-c", `cd "$1" && exec "$0" --perf-prof --no-turbo-inlining app.js`, testenv.Program(t, "node"), dir)
	got := duckdb(t, fmt.Sprintf("SELECT DISTINCT leaf, files[1], lines[1] FROM '%s/samples/**/*.parquet' WHERE leaf LIKE '%%price%%'", store))
	if want := "price," + dir + "/app.js,1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
