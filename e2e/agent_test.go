package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// churner builds testdata/agent.c, or skips where this user may not sample.
func churner(t *testing.T) string {
	t.Helper()
	if got := attempt(t, nil, "record", "--store", t.TempDir(), "true"); strings.Contains(got.stderr, "cannot sample") {
		testenv.Skip(t, "needs perf_event_open: %s", got.stderr)
	}
	path := filepath.Join(t.TempDir(), "churner")
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-g", "-fomit-frame-pointer", "-o", path, testenv.Root("e2e", "testdata", "agent.c"))
	return path
}

func wantChurnWhole(t *testing.T, store string) {
	t.Helper()
	share := duckdb(t, "SELECT sum(samples) FILTER (unwind = 'complete' AND folded LIKE '%main;churn%') / sum(samples) FROM '"+
		store+"/samples/**/*.parquet' WHERE process = 'churner' AND event = 'cpu'")
	if n, err := strconv.ParseFloat(share, 64); err != nil || math.IsNaN(n) || n < 0.8 {
		t.Errorf("the share of whole stacks through main and churn is %q", share)
	}
}

func TestRecordFollowsAChildThatDeletesItself(t *testing.T) {
	path, store := churner(t), t.TempDir()
	got := attempt(t, strings.NewReader("passed through\n"), "record", "--store", store, "--", "sh", "-c", `cat; "$0" 400 delete; exit 3`, path)
	if got.stdout != "passed through\n" || got.status != 1 {
		t.Errorf("standard output %q, exit status %d", got.stdout, got.status)
	}
	wantText(t, got.stderr, "Hottest functions", "churn", "exit status 3")
	wantChurnWhole(t, store)
}

func TestRecordPassesSignalsOn(t *testing.T) {
	record := startDaemon(t, program(t), nil, "record", "--store", t.TempDir(), "--", "sh", "-c", `"$0" 100; echo ready; exec "$0" 60000`, churner(t))
	record.await("ready")
	record.stop()
	wantText(t, record.log(), "Hottest functions")
}

func spooledBatches(t *testing.T, folder string) (batches []*batch.Batch) {
	t.Helper()
	const headerBytes = batch.ProducerBytes + 4
	paths, _ := filepath.Glob(folder + "/*.batch")
	for _, path := range paths {
		content, err := os.ReadFile(path)
		testfleet.Must(t, err)
		b, err := batch.Decode(content[headerBytes:])
		testfleet.Must(t, err)
		batches = append(batches, b)
	}
	return batches
}

// spooled returns the samples in a spool, and whether a batch holds the secret of testdata/agent.c.
func spooled(t *testing.T, folder string) (samples int, secret bool) {
	t.Helper()
	for _, b := range spooledBatches(t, folder) {
		samples, secret = samples+b.Len(), secret || batchHoldsSecret(t, b)
	}
	return samples, secret
}

// deliverSpool has an agent that samples nothing empty a spool.
func deliverSpool(t *testing.T, folder, url string) {
	t.Helper()
	idle := startDaemon(t, "sh", nil, "-c", "echo ready; kill -STOP $$")
	idle.await("ready")
	idle.signal(syscall.SIGSTOP)
	agent := startDaemon(t, program(t), nil, "agent", "--server", url, "--pid", strconv.Itoa(idle.process.Process.Pid), "--spool", folder)
	testfleet.Eventually(t, "the spool is empty", func() bool {
		left, _ := os.ReadDir(folder)
		return len(left) == 1
	})
	agent.stop()
}

func TestTheAgentOutlastsAnOutageAndARestart(t *testing.T) {
	path, store, spool := churner(t), t.TempDir(), t.TempDir()
	address := fmt.Sprint("127.0.0.1:", testfleet.Port(t))
	busy := startDaemon(t, path, nil, "60000", "delete")
	start := func(pid int, flags ...string) *daemon {
		return startDaemon(t, program(t), nil, append([]string{
			"agent", "--server", "http://" + address, "--pid", strconv.Itoa(pid), "-F", "199", "--flush", "200ms", "--log-level", "debug",
		}, flags...)...)
	}
	agent, unscrubbed := start(busy.process.Process.Pid, "--spool", spool), t.TempDir()
	control := start(busy.process.Process.Pid, "--spool", unscrubbed, "--keep-stack-bytes")
	agent.await("cannot deliver")
	wantFailure(t, 1, "another agent", "agent", "--server", "http://"+address, "--pid", strconv.Itoa(busy.process.Process.Pid), "--spool", spool)
	control.await("msg=spooled")
	control.kill()
	agent.kill()
	agent = start(busy.process.Process.Pid, "--spool", spool)
	agent.await("msg=spooled")
	busy.kill()
	if status := agent.wait(); status != 0 {
		t.Errorf("exit status %d after the process ended", status)
	}
	samples, secret := spooled(t, spool)
	if _, shows := spooled(t, unscrubbed); secret || !shows {
		t.Errorf("the secret is in scrubbed batches: %t; in the others: %t", secret, shows)
	}

	// The copy stands for batches whose acknowledgements were lost.
	again := t.TempDir()
	testfleet.Must(t, os.CopyFS(again, os.DirFS(spool)))
	_, url := startServe(t, "--store", store, "--listen", address)
	deliverSpool(t, spool, url)
	deliverSpool(t, again, url)
	audit(t, "--server", url, "--wait")
	if got := storedSamples(t, store); got != strconv.Itoa(samples) {
		t.Errorf("%s samples are stored, and %d were spooled", got, samples)
	}
	wantChurnWhole(t, store)
}

func TestTheAgentRefusesWrongUsage(t *testing.T) {
	for text, flags := range map[string][]string{
		"--frequency": {"-F", "0"}, "--stack-bytes": {"--stack-bytes", "1MiB"}, "no such event": {"-e", "cylces"},
		"--spool-size": {"--spool-size", "1KiB"}, "not both": {"--cgroup", "x"},
	} {
		wantFailure(t, 2, text, append([]string{"agent", "--server", "http://127.0.0.1:1", "--pid", strconv.Itoa(os.Getpid()), "--spool", t.TempDir(), "--duration", "1s"}, flags...)...)
	}
}
