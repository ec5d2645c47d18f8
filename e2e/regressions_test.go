package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/simfleet"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestRegressionsGateTwoRecordedBuilds(t *testing.T) {
	churner(t)
	folder := t.TempDir()
	for _, slower := range []string{"0", "30"} {
		path := filepath.Join(t.TempDir(), "slowdown")
		testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-g", "-Wl,--build-id", "-DSLOWER="+slower, "-o", path, testenv.Root("e2e", "testdata", "slowdown.c"))
		fleetprof(t, "record", "--store", folder, "--frequency", "4999", "--", path, "60000")
	}
	var found []regression.Finding
	testfleet.Must(t, json.Unmarshal([]byte(fleetprof(t, "regressions", "--store", folder, "--format", "json").stdout), &found))
	// The kernel's interrupts really differ between two runs on a busy machine, by tenths of a point.
	found = slices.DeleteFunc(found, func(f regression.Finding) bool { return f.Change < 1 })
	if len(found) != 1 || found[0].Function != "checksum" || found[0].Change < 2 || found[0].Change > 6 {
		t.Errorf("want checksum, by about 4 points; got %+v", found)
	}
	for limit, want := range map[string]int{"1": 1, "10%": 0, "": 2} {
		if got := attempt(t, nil, "regressions", "--store", folder, "--by", "release", "--fail-over", limit); got.status != want {
			t.Errorf("--fail-over %q: %+v", limit, got)
		}
	}
}

func TestRegressionsReachTheMetricAndThePage(t *testing.T) {
	service, folder := simfleet.Simulate(simfleet.Options{Seed: 1, Rate: 20000, Days: 1, Step: 0.01}), t.TempDir()
	rows.Commit(t, store.Folder(folder), "day", service.Rows("shop", time.Now().Truncate(time.Hour).Add(-25*time.Hour)))
	testfleet.Must(t, regression.Refresh(t.Context(), store.Folder(folder), time.Now(), 256<<20))
	_, url := startServe(t, "--store", folder)
	wantText(t, fleetprof(t, "regressions", "--server", url).stdout, "shop", service.Culprit)

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/metrics", nil)
	testfleet.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	testfleet.Must(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	testfleet.Must(t, err)
	wantText(t, string(metrics), `fleetprof_regression_points{function="`+service.Culprit+`",service="shop"}`)

	p := openTab(startChromium(t), t, url+"/?view=regressions")
	p.click("table a", service.Culprit)
	p.wantState("view", "compare")
	wantText(t, p.text("#inspector"), service.Culprit)
}
