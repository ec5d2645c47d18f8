package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// daemon is a process that runs beside a test. It can be killed and started again, and ends with the test.
type daemon struct {
	t       testing.TB
	path    string
	args    []string
	env     []string
	logPath string

	process *exec.Cmd
	exited  chan struct{}
}

func startDaemon(t testing.TB, path string, env []string, args ...string) *daemon {
	t.Helper()
	d := &daemon{t: t, path: path, args: args, env: env, logPath: filepath.Join(t.TempDir(), "log")}
	d.start()
	t.Cleanup(func() {
		d.kill()
		if log := d.log(); t.Failed() {
			t.Logf("%s %s:\n%s", filepath.Base(path), args[0], log[max(0, len(log)-3000):])
		}
	})
	return d
}

func (d *daemon) start() {
	d.t.Helper()
	log, err := os.OpenFile(d.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testfleet.Must(d.t, err)
	defer log.Close()
	process, exited := exec.Command(d.path, d.args...), make(chan struct{})
	process.Env, process.Stdout, process.Stderr = append(os.Environ(), d.env...), log, log
	testfleet.Must(d.t, process.Start())
	d.process, d.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
}

func (d *daemon) signal(signal syscall.Signal) { _ = d.process.Process.Signal(signal) }

func (d *daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

// wait returns the exit status.
func (d *daemon) wait() int {
	d.t.Helper()
	testfleet.Eventually(d.t, d.args[0]+" exits", func() bool { return !d.running() })
	return d.process.ProcessState.ExitCode()
}

func (d *daemon) kill() {
	d.signal(syscall.SIGKILL)
	<-d.exited
}

// stop asks for a clean end.
func (d *daemon) stop() {
	d.t.Helper()
	d.signal(syscall.SIGTERM)
	if status := d.wait(); status != 0 {
		d.t.Errorf("exit status %d after SIGTERM", status)
	}
}

func (d *daemon) log() string {
	text, _ := os.ReadFile(d.logPath)
	return string(text)
}

// await waits for a line in the log, and returns the groups of its last match.
func (d *daemon) await(pattern string) []string {
	d.t.Helper()
	var matches [][]string
	testfleet.Eventually(d.t, "the log has "+pattern, func() bool {
		running := d.running()
		if matches = regexp.MustCompile(pattern).FindAllStringSubmatch(d.log(), -1); matches == nil && !running {
			d.t.Fatalf("%s exited before it logged %q", d.args[0], pattern)
		}
		return matches != nil
	})
	return matches[len(matches)-1]
}

// startServe returns the process and its URL.
func startServe(t testing.TB, args ...string) (*daemon, string) {
	t.Helper()
	serve := startDaemon(t, program(t), nil, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	return serve, serve.await(`listening url=(\S+)`)[1]
}

// audit runs the status command.
func audit(t testing.TB, args ...string) (status ledger.Status) {
	t.Helper()
	testfleet.Must(t, json.Unmarshal([]byte(fleetprof(t, append([]string{"status", "--json", "--timeout", "2m"}, args...)...).stdout), &status))
	if !status.Balanced {
		t.Errorf("the audit does not add up: %+v", status.Audit)
	}
	return status
}

// storedSamples asks DuckDB for the total of a local store.
func storedSamples(t testing.TB, folder string) string {
	t.Helper()
	return duckdb(t, "SELECT sum(samples) FROM '"+folder+"/samples/**/*.parquet'")
}

var buildNATS = sync.OnceValues(func() (string, error) {
	path := filepath.Join(scratch, "nats-server")
	if output, err := exec.Command("go", "build", "-o", path, "github.com/nats-io/nats-server/v2").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building nats-server: %w\n%s", err, output)
	}
	return path, nil
})

// natsCluster is NATS servers that run on the files of deploy/nats.
type natsCluster struct {
	servers   map[string]*daemon
	addresses []string
}

func startNATS(t testing.TB, config string, size int, env ...string) *natsCluster {
	t.Helper()
	path, err := buildNATS()
	testfleet.Must(t, err)
	cluster := &natsCluster{servers: map[string]*daemon{}}
	var peers, routes []string
	for i := range size {
		cluster.addresses = append(cluster.addresses, fmt.Sprint("127.0.0.1:", testfleet.Port(t)))
		peers = append(peers, fmt.Sprint("127.0.0.1:", testfleet.Port(t)))
		routes = append(routes, `"nats://route:routepass@`+peers[i]+`"`)
	}
	for i, address := range cluster.addresses {
		name := fmt.Sprint("nats-", i+1)
		cluster.servers[name] = startDaemon(t, path, append([]string{
			"NATS_NAME=" + name, "NATS_LISTEN=" + address, "NATS_STORE=" + t.TempDir(),
			"NATS_WORKER_PASSWORD=workerpass", "NATS_HOST_PASSWORD=hostpass", "NATS_ROUTE_PASSWORD=routepass",
			"NATS_CLUSTER_LISTEN=" + peers[i], "NATS_ROUTES=[" + strings.Join(routes, ", ") + "]",
		}, env...), "--config", testenv.Root("deploy", "nats", config))
	}
	for _, server := range cluster.servers {
		server.await("Server is ready")
	}
	return cluster
}

// url returns all servers, for the user "worker" or "host".
func (c *natsCluster) url(user string) string {
	prefix := "nats://" + user + ":" + user + "pass@"
	return prefix + strings.Join(c.addresses, ","+prefix)
}
