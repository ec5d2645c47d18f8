package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// foldedFile writes a profile of so many samples.
func foldedFile(t *testing.T, samples int) string {
	path := filepath.Join(t.TempDir(), "stacks.folded")
	testfleet.Must(t, os.WriteFile(path, fmt.Appendf(nil, "main;work %d\n", samples), 0o600))
	return path
}

func wantStored(t *testing.T, folder, want string) {
	t.Helper()
	if got := storedSamples(t, folder); got != want {
		t.Errorf("the store has %s samples, want %s", got, want)
	}
}

func wantFailure(t *testing.T, status int, text string, args ...string) {
	t.Helper()
	got := attempt(t, nil, args...)
	if got.status != status || !strings.Contains(got.stderr, text) {
		t.Errorf("%s: exit status %d, want %d with %q:\n%s", args[0], got.status, status, text, got.stderr)
	}
}

// wantExampleWhole checks that the example's binaries reached the worker before its samples were counted.
func wantExampleWhole(t *testing.T, folder string) {
	t.Helper()
	query := "SELECT count(DISTINCT arch), bool_and(unwind = 'complete') FROM '" + folder + "/samples/**/*.parquet' WHERE service = 'gateway' AND leaf = 'crc_byte'"
	if got := duckdb(t, query); got != "3,true" {
		t.Errorf("architectures and whole stacks: %s", got)
	}
}

func TestServeCountsWhatItAcknowledgedBeforeItWasKilled(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	serve, url := startServe(t, "--store", folder, "--flush", "1h")
	fleetprof(t, "send", foldedFile(t, 7), "--server", url)
	serve.kill()
	wantText(t, fleetprof(t, "status", "--store", folder).stdout, "1 acknowledged = 0 counted + 0 parked + 0 rejected + 1 queued")

	// The queue travels with a store that is moved.
	moved := filepath.Join(t.TempDir(), "moved")
	testfleet.Must(t, os.Rename(folder, moved))
	serve, url = startServe(t, "--store", moved, "--flush", "1h")
	audit(t, "--server", url, "--wait")
	wantStored(t, moved, "7")

	fleetprof(t, "send", foldedFile(t, 7), foldedFile(t, 20), "--server", url)
	serve.stop()
	wantStored(t, moved, "27")
	if left, _ := filepath.Glob(filepath.Join(moved, "_nats", "*")); len(left) != 1 {
		t.Errorf("a drained queue left %q", left)
	}
}

func TestServeWithTokensAndTLS(t *testing.T) {
	t.Parallel()
	folder, example := t.TempDir(), testenv.Root("examples", "fleet")
	certificate, key := testfleet.Certificate(t)
	wantFailure(t, 2, "--insecure", "serve", "--store", folder, "--listen", "0.0.0.0:0")
	serve, url := startServe(t, "--store", folder, "--write-token", "wsecret", "--read-token", "rsecret", "--tls-cert", certificate, "--tls-key", key)
	with := func(token string, args ...string) []string {
		return append(args, "--server", url, "--server-ca", certificate, "--token", token)
	}
	wantFailure(t, 1, "certificate", "send", example, "--server", url, "--token", "wsecret")
	wantFailure(t, 1, "needs the write token", with("rsecret", "send", example)...)
	wantFailure(t, 1, "needs the read token", with("wsecret", "status", "--wait")...)

	wantText(t, fleetprof(t, with("wsecret", "symbols", "add", filepath.Join(example, "arm64"))...).stdout, "added")
	wantText(t, fleetprof(t, with("wsecret", "send", example)...).stderr, "that the store lacked")
	wantText(t, fleetprof(t, with("wsecret", "send", example)...).stderr, " 0 symbol files")
	if status := audit(t, with("rsecret", "--wait")...); status.Counted == 0 || status.Counted != status.Resent {
		t.Errorf("%+v", status.Audit)
	}
	wantExampleWhole(t, folder)
	if listed := fleetprof(t, with("rsecret", "symbols", "list")...).stdout; strings.Count(listed, "gateway") != 3 {
		t.Errorf("listed:\n%s", listed)
	}
	if serve.stop(); strings.Contains(serve.log(), "secret") {
		t.Error("a token is in the log")
	}
}

func TestRunHandsItsBatchesToServe(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), strings.Repeat("too long for a socket address ", 4))
	serve, _ := startServe(t, "--store", folder, "--flush", "1h")
	wantText(t, fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", folder).stderr, "Handing the samples to fleetprof serve", "Whole stacks: 100.0%")
	wantExampleWhole(t, folder)
	wantFailure(t, 1, "stop it first", "store", "move", "--store", folder, "--shards", "2")
	serve.stop()
}

func TestRunWaitsForTheHolderOfTheStore(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	fleetprof(t, "run", foldedFile(t, 1), "--store", folder)
	lock, err := os.Open(filepath.Join(folder, "_nats", "lock"))
	testfleet.Must(t, err)
	testfleet.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	var runs []*daemon
	for _, samples := range []int{10, 100, 100} {
		runs = append(runs, startDaemon(t, program(t), nil, "run", foldedFile(t, samples), "--store", folder))
	}
	for _, run := range runs {
		run.await(`Waiting for fleetprof run \(process \d+\)`)
	}
	testfleet.Must(t, lock.Close())
	for _, run := range runs {
		if status := run.wait(); status != 0 {
			t.Errorf("exit status %d", status)
		}
	}
	wantStored(t, folder, "111")
}

func TestAStoreMovesToAFleetAndBack(t *testing.T) {
	t.Parallel()
	folder, first := t.TempDir(), foldedFile(t, 7)
	cluster := startNATS(t, "single.conf", 1)
	onFleet := func(args ...string) []string { return append(args, "--store", folder, "--nats", cluster.url("worker")) }
	fleetprof(t, "run", first, "--store", folder)
	wantFailure(t, 1, "belongs to its embedded NATS", onFleet("worker")...)
	fleetprof(t, onFleet("store", "move", "--shards", "3", "--queue-size", "8MiB")...)
	wantFailure(t, 1, "belongs to the NATS first reached at 127.0.0.1", "run", first, "--store", folder)

	worker := startDaemon(t, program(t), nil, onFleet("worker", "--flush", "1h", "--inbox-size", "8MiB")...)
	worker.await("took")
	serve, url := startServe(t, onFleet()...)
	fleetprof(t, "send", first, foldedFile(t, 20), "--server", url)
	_, err := testfleet.Connect(t, cluster.url("host")).Request(bus.Batches+"0", []byte("garbage"), time.Minute)
	testfleet.Must(t, err)
	back := []string{"store", "move", "--store", folder, "--from-nats", cluster.url("worker")}
	wantFailure(t, 1, "not drained", back...)
	audit(t, onFleet("--wait")...)
	wantStored(t, folder, "27")
	wantText(t, fleetprof(t, "rejected", "list", "--store", folder).stdout, "not a batch")
	wantFailure(t, 1, "1 stay set aside", onFleet("rejected", "replay")...)
	serve.stop()

	fleetprof(t, back...)
	if status := worker.wait(); status != 1 || !strings.Contains(worker.log(), "has been moved") {
		t.Errorf("the old worker exited with status %d", status)
	}
	fleetprof(t, "run", first, foldedFile(t, 20), foldedFile(t, 100), "--store", folder)
	wantStored(t, folder, "127")
}

func TestAHostCanSendButNotReadOverMutualTLS(t *testing.T) {
	t.Parallel()
	folder, example := t.TempDir(), testenv.Root("examples", "fleet")
	certificate, key := testfleet.Certificate(t)
	cluster := startNATS(t, "cluster-tls.conf", 3, "NATS_CERT="+certificate, "NATS_KEY="+key, "NATS_CA="+certificate)
	as := func(url string, args ...string) []string {
		return append(args, "--nats", url, "--nats-ca", certificate, "--nats-cert", certificate, "--nats-key", key)
	}
	worker := startDaemon(t, program(t), nil, as(cluster.url("worker"), "worker", "--store", folder, "--replicas", "3", "--queue-size", "8MiB", "--inbox-size", "8MiB")...)
	worker.await("took")
	worker.stop() // Sending needs the streams, but no worker.

	wantFailure(t, 1, "tls", "send", example, "--nats", cluster.url("host"), "--nats-ca", certificate, "--timeout", "1s")
	refused := attempt(t, nil, as("nats://host:wrongpass@"+cluster.addresses[0], "send", example)...)
	if refused.status != 1 || !strings.Contains(refused.stderr, "Authorization") || strings.Contains(refused.stderr, "wrongpass") {
		t.Errorf("with a wrong password: %+v", refused)
	}

	security, err := bus.ClientTLS(certificate, certificate, key)
	testfleet.Must(t, err)
	complaints := make(chan error, 1)
	host := testfleet.Connect(t, cluster.url("host"), nats.Secure(security), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { complaints <- err }))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	wantDenied := func(subject string, err error) {
		testfleet.Must(t, err)
		select {
		case err = <-complaints:
		case <-ctx.Done():
		}
		if !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("a host may use %s: %v", subject, err)
		}
	}
	for _, subject := range []string{">", bus.Batches + "*", bus.Inbox + ">", "_INBOX.>", "_INBOX.worker.>"} {
		_, err := host.SubscribeSync(subject)
		wantDenied(subject, err)
	}
	for _, subject := range []string{"$JS.API.STREAM.MSG.GET.FLEETPROF_BATCHES_0", "$JS.API.CONSUMER.CREATE.FLEETPROF_BATCHES_0", bus.Heads + "0"} {
		wantDenied(subject, host.Publish(subject, nil))
	}

	fleetprof(t, as(cluster.url("host"), "send", example)...)
	worker.start()
	audit(t, as(cluster.url("worker"), "--wait", "--store", folder)...)
	wantExampleWhole(t, folder)
	wantText(t, fleetprof(t, as(cluster.url("host"), "send", example)...).stderr, " 0 symbol files")
	if worker.stop(); strings.Contains(worker.log(), "workerpass") {
		t.Error("a password is in the log")
	}
}

func TestOneMachineAtATimeHoldsTheQueueOfAnS3Store(t *testing.T) {
	t.Parallel()
	location := testfleet.S3Store(testfleet.S3(t), "one")
	here, there := []string{"--store", location, "--state", t.TempDir()}, []string{"--store", location, "--state", t.TempDir()}
	run := func(state []string, samples int) []string {
		return append([]string{"run", foldedFile(t, samples)}, state...)
	}
	wantText(t, fleetprof(t, run(there, 1)...).stderr, "s3://profiles/one/pprof/latest/")

	serve, url := startServe(t, append(here, "--flush", "1h")...)
	fleetprof(t, "send", foldedFile(t, 1), foldedFile(t, 10), "--server", url)
	serve.kill()
	wantFailure(t, 1, "the queue of s3://profiles/one/ is at", run(there, 100)...)
	audit(t, append(here, "--wait")...)
	fleetprof(t, run(there, 100)...)

	bucket, err := storeurl.Open(t.Context(), location)
	testfleet.Must(t, err)
	var total int64
	for _, host := range testfleet.Totals(t, bucket) {
		total += host.Samples
	}
	if total != 111 {
		t.Errorf("the store has %d samples", total)
	}
}
