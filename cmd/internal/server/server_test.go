package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

var answerOK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestWhoIsAdmitted(t *testing.T) {
	for _, c := range []struct {
		name, token         string
		loopback, insecure  bool
		host, authorization string
		want                int
	}{
		{"loopback needs no token", "", true, false, "localhost:4040", "", 200},
		{"nor by IPv6 address", "", true, false, "[::1]:4040", "", 200},
		{"another name for loopback", "", true, false, "example.test:4040", "", 403},
		{"a name that only begins like it", "", true, false, "localhost.example.test", "", 403},
		{"the kind of route with no token", "", false, false, "localhost", "", 403},
		{"insecure", "", false, true, "example.test", "", 200},
		{"bearer", "secret\n", false, false, "example.test", "bearer secret", 200},
		{"password", "secret", false, false, "example.test", "Basic dTpzZWNyZXQ=", 200},
		{"a prefix of the token", "secret", true, false, "localhost", "Bearer secre", 401},
		{"a token holds on loopback and when insecure", "secret", true, true, "localhost", "", 401},
	} {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Host = c.host
		request.Header.Set("Authorization", c.authorization)
		newGate("read", c.token, c.loopback, Options{Insecure: c.insecure}).guard(answerOK).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%s: status %d, want %d", c.name, response.Code, c.want)
		}
	}
}

func TestRequestsPastTheLimitAreToldToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		handler := newGate("write", "", true, Options{Insecure: true, MaxRequests: 1}).guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
		go handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
		synctest.Wait()
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", nil))
		if response.Code != http.StatusTooManyRequests || response.Header().Get("Retry-After") == "" {
			t.Errorf("status %d, %v", response.Code, response.Header())
		}
	})
}

func TestAnOpenAddressNeedsAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(Options{Listen: address}); !errors.Is(err, ErrExposed) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

type fixture struct {
	*testing.T
	url    string
	bucket store.Folder
	full   chan error
}

func start(t *testing.T) fixture {
	f := fixture{T: t, bucket: store.Folder(t.TempDir()), full: make(chan error, 1)}
	batchLedger, err := ledger.Open(t.Context(), testfleet.Connect(t, testfleet.NATS(t)), f.bucket, ledger.Settings{InMemory: true})
	testfleet.Must(t, err)
	symbolizer, err := symbolize.New(symbolize.Options{Store: f.bucket})
	testfleet.Must(t, err)
	backend, err := NewBackend(f.bucket, symbolizer, batchLedger, func() (err error) {
		select {
		case err = <-f.full:
		default:
		}
		return err
	})
	testfleet.Must(t, err)
	s, err := Listen(Options{Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler)})
	testfleet.Must(t, err)
	s.MountAPI(backend)
	s.MountHealth(backend, prometheus.NewRegistry())
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- s.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		testfleet.Must(t, errors.Join(<-stopped, symbolizer.Close()))
	})
	f.url = s.URL()
	return f
}

func (f fixture) want(status int, text, method, route string, body []byte, header ...string) {
	f.Helper()
	request, err := http.NewRequestWithContext(f.Context(), method, f.url+route, bytes.NewReader(body))
	testfleet.Must(f, err)
	if request.Close = true; len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	testfleet.Must(f, err)
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(answer), text) {
		f.Errorf("%s %s: %d %.300s; want %d %s", method, route, response.StatusCode, answer, status, text)
	}
}

func TestBatchesOverHTTP(t *testing.T) {
	f := start(t)
	good, err := batch.Encode(testfleet.Batch("a", 0, 10, time.Now()))
	testfleet.Must(t, err)
	encoder, err := zstd.NewWriter(nil)
	testfleet.Must(t, err)
	const route = "/api/v1/batches"
	f.want(422, "not a batch", "POST", route, []byte("garbage"))
	f.want(400, "unknown batch version 9", "POST", route, encoder.EncodeAll([]byte{8, 9}, nil))
	f.want(413, "decompresses to more", "POST", route, encoder.EncodeAll(make([]byte, 64<<20), nil))
	f.want(413, "over the limit", "POST", route, make([]byte, batch.MaxEncodedBytes+1))
	f.want(403, "cross-origin", "POST", route, good, "Sec-Fetch-Site", "cross-site")
	f.full <- errors.New("the disk is full")
	f.want(503, "the disk is full", "POST", route, good)
	f.want(204, "", "POST", route, good)
	f.want(200, `"acknowledged":1,`, "GET", "/api/v1/status", nil)
	f.want(200, `fleetprof_backlog_batches{shard="0"} 1`, "GET", "/metrics", nil)
}

func TestUploadsAreVerified(t *testing.T) {
	f := start(t)
	binary, err := os.ReadFile(testenv.Root("examples", "fleet", "arm64", "gateway"))
	testfleet.Must(t, err)
	const route = "/api/v1/symbols"
	f.want(422, "not abcd", "POST", route+"?build_id=abcd", binary)
	f.want(422, "not stored", "POST", route+"?build_id=../x", binary)
	f.want(422, "not stored", "POST", route, binary[:len(binary)/2])
	f.want(400, "reading the body", "POST", route, binary, "Content-Encoding", "zstd")
	f.want(200, `"added":true`, "POST", route+"?name=../../x", binary)
	f.want(200, `"added":false`, "POST", route, binary)
	f.want(200, `"name":"x"`, "GET", route, nil)
	f.want(200, `[true,false]`, "POST", route+"/missing", []byte(`[{"build_id":"abcd"},{"build_id":"../x"}]`))
}

func TestHealth(t *testing.T) {
	f := start(t)
	testfleet.Must(t, os.Remove(f.bucket.Location("_store.json")))
	testfleet.Must(t, os.Mkdir(f.bucket.Location("_store.json"), 0o700)) // A file that is only lost is written again.
	f.want(200, "ok", "GET", "/healthz", nil)
	f.want(503, "the store does not answer", "GET", "/readyz", nil)
	f.want(200, "fleetprof_status_up 0", "GET", "/metrics", nil)
	f.want(200, "goroutine", "GET", "/debug/pprof/goroutine?debug=1", nil)
	f.want(404, "", "GET", "/debug/pprof/cmdline", nil)
}

func TestHTTP2NeedsNoTLS(t *testing.T) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get(start(t).url + "/readyz")
	testfleet.Must(t, err)
	defer response.Body.Close()
	if response.ProtoMajor != 2 || response.StatusCode != http.StatusOK {
		t.Errorf("%s %s", response.Proto, response.Status)
	}
}
