package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// recordPython records a script, and returns the store. Its clock is the CPU time that it has used, so that its shares hold on a busy host.
func recordPython(t *testing.T, script ...string) string {
	t.Helper()
	churner(t)
	store, site := t.TempDir(), t.TempDir()
	testfleet.Must(t, os.WriteFile(filepath.Join(site, "sitecustomize.py"), []byte("import time\ntime.monotonic = time.process_time\n"), 0o600))
	t.Setenv("PYTHONPATH", site)
	python := testenv.Program(t, "/usr/bin/python3", "python3")
	fleetprof(t, append([]string{"record", "--store", store, "-F", "999", "--", python}, script...)...)
	return store
}

func wantJudgedWell(t *testing.T, store string, judge ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), judge[0], judge[1:]...)
	command.Stdin = strings.NewReader(fleetprof(t, "query", "--store", store, "--format", "folded").stdout)
	verdict, err := command.CombinedOutput()
	if t.Logf("%s", verdict); err != nil {
		t.Error(err)
	}
}

func TestRecordPutsPythonFramesBetweenNativeOnes(t *testing.T) {
	store := recordPython(t, testenv.Shared(t, "runtimes", "workloads", "work.py"), "2")
	wantJudgedWell(t, store, testenv.Shared(t, "runtimes", "check"), "python")
	got := duckdb(t, `SELECT parse_filename(files[i]), lines[i], start_lines[i], binaries[i], folded LIKE '%;Py_BytesMain;%<module>;%'
		FROM (SELECT *, list_position(stack, 'checksum') AS i FROM '`+store+`/samples/**/*.parquet' WHERE binaries[1] LIKE '%/libz.so%')
		WHERE unwind = 'complete' GROUP BY ALL ORDER BY sum(samples) DESC LIMIT 1`)
	if want := "work.py,29,26,[python],true"; got != want {
		t.Errorf("zlib's caller is %q, want %q", got, want)
	}
}

func TestPythonStacksThatChangeQuicklyStayPossible(t *testing.T) {
	testenv.Long(t)
	bench := testenv.Root("bench", "runtimes", "python")
	wantJudgedWell(t, recordPython(t, bench+"/restless.py", "coroutines", "1.5"), bench+"/judge-restless")
}
