package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestABlankTokenOpensNothing(t *testing.T) {
	for _, blank := range []string{" ", "\n", "\r\n", "\t", "\uFEFF\r\n", "\u00a0", "one\ntwo"} {
		for _, options := range []Options{{ReadToken: blank, WriteToken: "w"}, {ReadToken: "r", WriteToken: blank, Insecure: true}} {
			options.Listen = "127.0.0.1:0"
			if _, err := Listen(options); !errors.Is(err, ErrToken) {
				t.Errorf("%q: %v", blank, err)
			}
		}
		response := httptest.NewRecorder()
		newGate("read", blank, true, Options{}).guard(answerOK).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		if response.Code != http.StatusUnauthorized {
			t.Errorf("%q: status %d", blank, response.Code)
		}
	}
}

func serve(t *testing.T, options Options, handler http.HandlerFunc) *Server {
	options.Listen, options.Log = "127.0.0.1:0", slog.New(slog.DiscardHandler)
	s, err := Listen(options)
	testfleet.Must(t, err)
	s.HandleRead("/", handler)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- s.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		testfleet.Must(t, <-stopped)
	})
	return s
}

func TestTokensMayBringTheirLineEnds(t *testing.T) {
	s := serve(t, Options{ReadToken: "\uFEFFsecret\r\n"}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	withPassword := strings.Replace(s.URL(), "//", "//:secret\n@", 1) + "\n"
	for _, c := range []struct {
		url, token string
		admitted   bool
	}{{s.URL(), "secret\n", true}, {withPassword, "\n", true}, {s.URL(), "\n", false}} {
		caller, err := httpclient.New(c.url, c.token, nil)
		testfleet.Must(t, err)
		if err := caller.Call(t.Context(), "GET", "/", nil, new(struct{})); (err == nil) != c.admitted {
			t.Errorf("%q with %q: %v", c.url, c.token, err)
		}
		caller.Close()
	}
}

func TestStalledClientsGiveUpTheirSlots(t *testing.T) {
	for name, request := range map[string]string{
		"reader": "GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n",
		"sender": "POST /upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			entered := make(chan struct{}, 2)
			s := serve(t, Options{MaxRequests: 1}, func(w http.ResponseWriter, r *http.Request) {
				entered <- struct{}{}
				_, err := io.Copy(io.Discard, r.Body)
				for err == nil && r.URL.Path == "/endless" {
					_, err = w.Write(make([]byte, 1<<20))
				}
			})
			conn, err := net.Dial("tcp", s.listener.Addr().String())
			testfleet.Must(t, err)
			defer conn.Close()
			fmt.Fprint(conn, request)
			<-entered
			fixture{T: t, url: s.URL()}.want(200, "", "GET", "/", nil)
		})
	}
}

func TestANegativeCountIsRefused(t *testing.T) {
	b := testfleet.Batch("a", 0, 2, time.Now())
	b.Samples.Counts = []int64{1, -5}
	plain, err := proto.Marshal(b)
	testfleet.Must(t, err)
	start(t).want(422, "sample 1 has the negative count -5", "POST", "/api/v1/batches", zstdOf(t, plain))
}

func zstdOf(t *testing.T, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	testfleet.Must(t, err)
	return encoder.EncodeAll(data, nil)
}

func TestSymbolUploadsAreScreenedAsTheyArrive(t *testing.T) {
	f, temporary := start(t), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	const route = "/api/v1/symbols"
	zeros := bytes.Repeat(zstdOf(t, make([]byte, 8<<20)), 128)
	f.want(422, "not an ELF", "POST", route, zeros, "Content-Encoding", "zstd")
	f.want(422, "not an unwind_cfi", "POST", route+"?build_id=abcd&kind=unwind-table", zeros, "Content-Encoding", "zstd")
	f.want(422, "over 200 times", "POST", route, append(zstdOf(t, []byte("\x7fELF\x02\x01\x01")), zeros...), "Content-Encoding", "zstd")
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
