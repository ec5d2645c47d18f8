package e2e

import (
	"debug/elf"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func pageAnswer(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	testfleet.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testfleet.Must(t, err)
	return string(body)
}

func TestAStrippedProgramIsSplitByFunction(t *testing.T) {
	churner(t) // It skips where this user may not sample.
	folder, store := t.TempDir(), t.TempDir()
	named, stripped := filepath.Join(t.TempDir(), "named"), filepath.Join(folder, "bare")
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-DFRAME_BYTES=12000", "-o", named, testenv.Root("e2e", "testdata", "deep.c"))
	testenv.Run(t, "", testenv.Program(t, "strip"), "-o", stripped, named)
	file, err := elf.Open(named)
	testfleet.Must(t, err)
	defer file.Close()
	symbols, err := file.Symbols()
	testfleet.Must(t, err)
	split := map[string]string{}
	for _, symbol := range symbols {
		split[symbol.Name] = fmt.Sprintf("[bare+%#x]", symbol.Value)
	}
	fleetprof(t, "record", "--store", store, "-F", "999", "--stack-bytes", "32KiB", "--", stripped)

	query := func(flags ...string) string {
		return fleetprof(t, append([]string{"query", "--store", store}, flags...)...).stdout
	}
	if plain := query("--format", "folded"); strings.Contains(plain, "[bare+") || !strings.Contains(plain, "[bare];[bare]") {
		t.Errorf("without the flag: %s", plain)
	}
	stack := strings.Join([]string{split["main"], split["print"], split["descend"], split["print_item"]}, ";")
	wantText(t, query("--split-nameless", "--format", "folded"), stack+" ")
	wantText(t, query("--split-nameless", "--focus", split["parse_item"]), split["descend"])
	p, err := profile.ParseData([]byte(query("--split-nameless", "--format", "pprof")))
	testfleet.Must(t, err)
	wantText(t, p.String(), split["print_item"], split["parse_item"])

	_, server := startServe(t, "--store", store)
	// The two kinds of answer share a cache.
	for _, parameter := range []string{"false", "true", "0", ""} {
		got := pageAnswer(t, server+"/api/v1/query?format=folded&split-nameless="+parameter)
		if want := parameter == "true" || parameter == ""; strings.Contains(got, stack) != want {
			t.Errorf("with split-nameless=%s: %s", parameter, got)
		}
	}
	wantText(t, pageAnswer(t, server+"/ui/api/flame?split-nameless=true"), split["print_item"])
}

func TestAdviceAsksForALargerCopyThanWasTaken(t *testing.T) {
	churner(t) // It skips where this user may not sample.
	path := filepath.Join(t.TempDir(), "deep")
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-fomit-frame-pointer", "-DFRAME_BYTES=70000", "-o", path, testenv.Root("e2e", "testdata", "deep.c"))
	for size, want := range map[string]string{"32KiB": "--stack-bytes 60KiB", "60KiB": "-fno-omit-frame-pointer"} {
		store := t.TempDir()
		wantText(t, fleetprof(t, "record", "--store", store, "--stack-bytes", size, "--", path).stderr, want)
		_, server := startServe(t, "--store", store)
		wantText(t, pageAnswer(t, server+"/ui/api/health"), want)
	}
}
