package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// recordPython records a script, and returns the store.
func recordPython(t *testing.T, script ...string) string {
	t.Helper()
	churner(t)
	store := t.TempDir()
	fleetprof(t, append([]string{"record", "--store", store, "-F", "1999", "--", testenv.Program(t, "/usr/bin/python3", "python3")}, script...)...)
	return store
}

func wantJudgedWell(t *testing.T, store string, judge ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), judge[0], judge[1:]...)
	command.Stdin = strings.NewReader(fleetprof(t, "query", "--store", store, "--format", "folded").stdout)
	if verdict, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, verdict)
	}
}

func TestRecordPutsPythonFramesBetweenNativeOnes(t *testing.T) {
	store := recordPython(t, testenv.Shared(t, "runtimes", "workloads", "work.py"), "4")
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
	wantJudgedWell(t, recordPython(t, bench+"/restless.py", "coroutines", "3"), bench+"/judge-restless")
}
