package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// faultyStore is a store that a test can take away from the workers, and still read.
type faultyStore struct {
	location string
	setDown  func(bool)
	totals   func() (map[string]testfleet.Total, error)
}

// faultyFolder is reached through a link, which points at a plain file while the store is down.
func faultyFolder(t *testing.T) *faultyStore {
	folder, links := t.TempDir(), t.TempDir()
	faulty := &faultyStore{location: filepath.Join(links, "store")}
	faulty.totals = func() (map[string]testfleet.Total, error) { return queryHostTotals(folder) }
	faulty.setDown = func(down bool) {
		next := filepath.Join(links, "next")
		testfleet.Must(t, os.Symlink(map[bool]string{false: folder, true: os.DevNull}[down], next))
		testfleet.Must(t, os.Rename(next, faulty.location))
	}
	faulty.setDown(false)
	return faulty
}

// faultyS3 is reached through a proxy. While the store is down it drops connections, those with a request under way too.
func faultyS3(t *testing.T) *faultyStore {
	address := testfleet.S3(t)
	var down atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ModifyResponse = func(*http.Response) error { return map[bool]error{true: http.ErrAbortHandler}[down.Load()] }
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	bucket, err := storeurl.Open(t.Context(), testfleet.S3Store(address, "chaos"))
	testfleet.Must(t, err)

	// DuckDB would have to download an extension to read S3, so it reads a copy.
	mirror, copied := store.Folder(t.TempDir()), map[store.Info]bool{}
	totals := func() (map[string]testfleet.Total, error) {
		objects, err := store.All(t.Context(), bucket, "samples/")
		for _, object := range objects {
			if !copied[object] {
				data, err := store.Read(t.Context(), bucket, object.Key)
				if err != nil {
					return nil, err
				}
				testfleet.Must(t, store.Put(t.Context(), mirror, object.Key, data))
				copied[object] = true
			}
		}
		if err != nil {
			return nil, err
		}
		return queryHostTotals(string(mirror))
	}
	return &faultyStore{testfleet.S3Store(front.Listener.Addr().String(), "chaos"), down.Store, totals}
}

func queryHostTotals(folder string) (map[string]testfleet.Total, error) {
	query := "SELECT host, sum(samples)::BIGINT AS samples, sum(value)::BIGINT AS value FROM '" + folder + "/samples/**/*.parquet' GROUP BY host"
	output, err := exec.Command("duckdb", "-json", "-c", query).CombinedOutput()
	var rows []struct {
		Host string
		testfleet.Total
	}
	if err != nil || json.Unmarshal(output, &rows) != nil {
		return nil, fmt.Errorf("duckdb: %s", output)
	}
	totals := map[string]testfleet.Total{}
	for _, row := range rows {
		totals[row.Host] = row.Total
	}
	return totals, nil
}

func hostTotals(t *testing.T, folder string) map[string]testfleet.Total {
	t.Helper()
	testenv.Program(t, "duckdb")
	totals, err := queryHostTotals(folder)
	testfleet.Must(t, err)
	return totals
}

// programWithoutSwap builds fleetprof with one line changed, so that a head is replaced whatever it was.
func programWithoutSwap(t *testing.T) string {
	const condition = "jetstream.WithExpectLastSequencePerSubject(next.revision)"
	original, folder := testenv.Root("internal", "queue", "ledger", "shard.go"), t.TempDir()
	source, err := os.ReadFile(original)
	if err != nil || !strings.Contains(string(source), condition) {
		t.Fatalf("%s has no %s: %v", original, condition, err)
	}
	changed, overlay, built := filepath.Join(folder, "shard.go"), filepath.Join(folder, "overlay.json"), filepath.Join(folder, "fleetprof")
	testfleet.Must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), condition, "jetstream.WithExpectStream(headsStream)", 1)), 0o600))
	testfleet.Must(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, original, changed), 0o600))
	testenv.Run(t, "", "go", "build", "-overlay", overlay, "-o", built, testenv.Root("cmd", "fleetprof"))
	return built
}
