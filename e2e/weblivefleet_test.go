package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

const readSecret, writeSecret = "read/secret", "write/secret"

// proxiedFleet is a server and a worker on NATS and S3, with tokens, below a path of nginx.
// Below /balanced, nginx takes turns between that server and a second.
type proxiedFleet struct {
	serve *daemon
	store string
	// direct is the server's own URL, and proxied the one below nginx.
	direct, proxied string
	// nginxFolder may hold files that make nginx answer by itself.
	nginxFolder string
	uploads     atomic.Int64
}

const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	upstream both { server %[3]s; server %[4]s; }
	server {
		listen %[1]s;
		location /profiles/ {
			default_type text/html;
			if (-f %[2]s/sign-in) { return 200 "<form>Sign in</form>"; }
			if (-f %[2]s/redirect) { return 302 /sign-in; }
			client_max_body_size 0;
			proxy_pass http://%[3]s/;
		}
		location /balanced/ { proxy_pass http://both/; }
	}
}`

func startProxiedFleet(t *testing.T) *proxiedFleet {
	nginx := testenv.Program(t, "nginx", "/usr/sbin/nginx")
	f := &proxiedFleet{store: testfleet.S3Store(testfleet.S3(t), "live"), nginxFolder: t.TempDir()}
	fleet := []string{"--store", f.store, "--nats", testfleet.NATS(t)}
	startDaemon(t, program(t), nil, append([]string{"worker", "--flush", "1h", "--shards", "2"}, fleet...)...).await("took")
	fleet = append(fleet, "--read-token", readSecret, "--write-token", writeSecret)
	_, second := startServe(t, fleet...)
	f.serve, f.direct = startServe(t, append(fleet, "--listen", fmt.Sprint("127.0.0.1:", testfleet.Port(t)))...)

	address, config := fmt.Sprint("127.0.0.1:", testfleet.Port(t)), filepath.Join(f.nginxFolder, "nginx.conf")
	testfleet.Must(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, address, f.nginxFolder, hostOf(f.direct), hostOf(second)), 0o600))
	startDaemon(t, nginx, nil, "-e", "stderr", "-p", f.nginxFolder, "-c", config)
	testfleet.Must(t, dialWhenUp(t, address).Close())
	f.proxied = "http://" + address + "/profiles"
	return f
}

func hostOf(url string) string { return strings.TrimPrefix(url, "http://") }

func dialWhenUp(t *testing.T, address string) (conn net.Conn) {
	testfleet.Eventually(t, address+" listens", func() bool {
		var err error
		conn, err = net.Dial("tcp", address)
		return err == nil
	})
	return conn
}

// page returns a URL with which a browser logs in.
func (f *proxiedFleet) page(query string) string {
	return strings.Replace(f.proxied, "//", "//user:"+strings.ReplaceAll(readSecret, "/", "%2F")+"@", 1) + "/?" + query
}

// upload sends folded stacks, and reports whether the server took them.
func (f *proxiedFleet) upload(service, folded string) bool {
	request, _ := http.NewRequest(http.MethodPost, f.direct+"/api/v1/ingest?host=h1&service="+service, strings.NewReader(folded))
	request.Header.Set("Authorization", "Bearer "+writeSecret)
	request.Header.Set("Idempotency-Key", fmt.Sprint(f.uploads.Add(1)))
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// keepUploading sends the same stacks many times a second until the test ends, whether or not the server is up.
func (f *proxiedFleet) keepUploading(t *testing.T, service, folded string) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			f.upload(service, folded)
		}
	}()
	t.Cleanup(func() { cancel(); <-ended })
}

// awaitMore waits until the server counts more samples of a service than a number.
func (f *proxiedFleet) awaitMore(t *testing.T, service string, than int) {
	t.Helper()
	address := strings.Replace(f.direct, "//", "//:"+strings.ReplaceAll(readSecret, "/", "%2F")+"@", 1) + "/api/v1/query?format=folded&select=service%3D" + service
	testfleet.Eventually(t, "more samples are counted", func() bool {
		status, folded := answerOf(t, address)
		return status == http.StatusOK && foldedTotal(folded) > than
	})
}

func foldedTotal(folded string) (total int) {
	for line := range strings.Lines(folded) {
		samples, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]))
		total += samples
	}
	return total
}

func (f *proxiedFleet) commit(t *testing.T) {
	fleetprof(t, "status", "--wait", "--server", f.direct, "--token", readSecret)
}

// paste runs commands in a shell that has the tokens, in a folder that has no store, and wants none to be made there.
func paste(t *testing.T, commands string) string {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", commands)
	shell.Dir = t.TempDir()
	shell.Env = append(os.Environ(), "PATH="+filepath.Dir(program(t))+":"+os.Getenv("PATH"), "FLEETPROF_READ_TOKEN="+readSecret, "FLEETPROF_WRITE_TOKEN="+writeSecret)
	output, err := shell.CombinedOutput()
	if err != nil || strings.Contains(commands, "secret") {
		t.Fatalf("%s: %v\n%s", commands, err, output)
	}
	if _, err := os.Stat(filepath.Join(shell.Dir, "fleetprof-data")); err == nil {
		t.Errorf("%s made a store", commands)
	}
	return string(output)
}
