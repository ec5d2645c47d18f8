package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// answerOf returns the body of an answer, with a pprof as the totals of its stacks.
func answerOf(t *testing.T, address string) (status int, body string) {
	t.Helper()
	response, err := http.Get(address)
	testfleet.Must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	testfleet.Must(t, err)
	if p, err := profile.ParseData(data); err == nil && strings.Contains(address, "/pprof") {
		data = nil
		for _, sample := range p.Sample {
			data = fmt.Appendln(data, sample.Value, len(sample.Location), sample.Location[0].Address, sample.Label)
		}
	}
	return response.StatusCode, sortedText(string(data))
}

func TestEveryRouteAnswersAlikeBeforeAndAfterACommit(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	_, first := startServe(t, "--store", folder, "--flush", "1h")
	_, second := startServe(t, "--store", folder, "--flush", "1h")
	var gauge bytes.Buffer
	testfleet.Must(t, pprof.Lookup("goroutine").WriteTo(&gauge, 0))
	goroutines := filepath.Join(t.TempDir(), "goroutine.pb.gz")
	testfleet.Must(t, os.WriteFile(goroutines, gauge.Bytes(), 0o600))
	reference := t.TempDir()
	fleetprof(t, "run", testenv.Root("examples", "fleet"), goroutines, "--store", reference)
	fleetprof(t, "send", testenv.Root("examples", "fleet"), goroutines, "--server", first)

	for _, event := range []string{"cpu", "goroutine"} {
		want := sortedText(fleetprof(t, "query", "--store", reference, "--format", "folded", "--event", event).stdout)
		testfleet.Eventually(t, "the server has counted all of "+event, func() bool {
			_, got := answerOf(t, first+"/api/v1/query?format=folded&event="+event)
			return got == want
		})
	}
	answers := func(server string) map[string]string {
		all := map[string]string{}
		for _, route := range []string{
			"/api/v1/query?format=folded", "/api/v1/query?select=arch%3Darm64,service%3D~gate.*&group-by=host", "/api/v1/query?select=leaf%3Dcrc_byte",
			"/api/v1/query?event=goroutine&select=leaf!%3Dx&format=folded", "/api/v1/pprof", "/api/v1/pprof?event=goroutine",
			"/ui/api/catalog", "/ui/api/timeline", "/ui/api/timeline?focus=crc_byte", "/ui/api/timeline?event=goroutine", "/ui/api/flame", "/ui/api/health",
			"/ui/api/function?name=crc_byte", "/ui/api/breakdown?by=arch", "/ui/api/breakdown?by=unwind", "/ui/api/breakdown?by=host&event=goroutine",
		} {
			var status int
			if status, all[route] = answerOf(t, server+route); status != http.StatusOK {
				t.Errorf("%s: %d %s", route, status, all[route])
			}
		}
		return all
	}
	before, beside := answers(first), answers(second)
	if files, _ := filepath.Glob(filepath.Join(folder, "samples", "*", "*")); len(files) > 0 {
		t.Fatalf("there is a commit already: %q", files)
	}
	wantText(t, attempt(t, nil, "query", "--store", folder).stderr, "not yet committed")

	audit(t, "--server", second, "--wait")
	after := answers(first)
	for name, got := range map[string]map[string]string{"the first server": before, "the second": beside} {
		if diff := cmp.Diff(after, got); diff != "" {
			t.Errorf("%s (-committed +uncommitted):\n%s", name, diff)
		}
	}
	if notes := fleetprof(t, "query", "--store", folder).stderr; notes != "" {
		t.Errorf("with all committed, query says %q", notes)
	}
}

func TestServeCommitsALoneUploadUnasked(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	_, url := startServe(t, "--store", folder)
	fleetprof(t, "send", foldedFile(t, 7), "--server", url)
	testfleet.Eventually(t, "it is committed", func() bool { status := audit(t, "--server", url); return status.Drained() })
	wantStored(t, folder, "7")
}
