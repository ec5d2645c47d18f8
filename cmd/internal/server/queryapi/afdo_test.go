package queryapi

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestADownloadsTagIsItsHash(t *testing.T) {
	const tag = `"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"` // of "abc"
	engine, mux := &query.Engine{Store: store.Folder(t.TempDir())}, http.NewServeMux()
	testfleet.Must(t, store.Put(t.Context(), engine.Store, "afdo/latest/arm64/a.afdo", []byte("abc")))
	Mount(mux.Handle, engine)
	for held, want := range map[string]string{"": "abc", `"other"`: "abc", tag: "", `"other", W/` + tag: ""} {
		request, response := httptest.NewRequest(http.MethodGet, "/api/v1/afdo/latest/arm64/a.afdo", nil), httptest.NewRecorder()
		request.Header.Set("If-None-Match", held)
		mux.ServeHTTP(response, request)
		if response.Body.String() != want || (response.Code == http.StatusNotModified) != (want == "") || response.Header().Get("ETag") != tag {
			t.Errorf("holding %s gave %d, %q and %v", held, response.Code, response.Body, response.Header())
		}
	}
}

func TestCreateRefusesBadParameters(t *testing.T) {
	check(t, &query.Engine{Store: store.Folder(t.TempDir())},
		exchange{CreateRoute, 400, "binary: give"},
		exchange{CreateRoute + "?binary=a&selct=b", 400, "no such parameter"},
		exchange{CreateRoute + "?binary=a&binary=b", 400, "more than once"},
		exchange{CreateRoute + "?binary=a&format=pprof", 400, "or bolt"},
		exchange{CreateRoute + "?binary=a&from=now&to=now-1d", 400, "is not before"},
		exchange{CreateRoute + "?build-id=AB", 404, "no profile for ab: no samples"})
}

func TestCreateGivesUpWhileItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy, response := &creator{routes: routes{slots: make(chan struct{})}}, httptest.NewRecorder()
		handler(busy.createInTime).ServeHTTP(response, httptest.NewRequest(http.MethodGet, CreateRoute+"?binary=a", nil))
		if response.Code != http.StatusGatewayTimeout || !strings.Contains(response.Body.String(), "not ready in 5 minutes") {
			t.Errorf("got %d: %s", response.Code, response.Body)
		}
	})
}
