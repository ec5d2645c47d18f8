package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

const stepper = `#include <stdio.h>
__attribute__((noinline)) unsigned work(unsigned s) {
  for (int i = 0; i < 4096; i++) {
    s = s * 1664525 + 1013904223;
    if (s >> 20 == 3)
      s += printf("%.0d", 0);
    else
      s ^= s >> 13;
  }
  return s;
}
int main(void) { unsigned s = 1; for (int i = 0; i < 20000; i++) s = work(s); return !s; }
`

func buildStepper(t *testing.T, dir, name, source string, flags ...string) string {
	t.Helper()
	testfleet.Must(t, os.WriteFile(filepath.Join(dir, "app.c"), []byte(source), 0o600))
	testenv.Run(t, dir, testenv.Program(t, "gcc"), append([]string{"-O2", "-g1", "-Wl,--build-id", "-o", name, "app.c"}, flags...)...)
	return filepath.Join(dir, name)
}

func TestAFDOCheck(t *testing.T) {
	dir := t.TempDir()
	profile, moved := filepath.Join(dir, "app.llvm"), filepath.Join(dir, "moved.llvm")
	testfleet.Must(t, os.WriteFile(profile, []byte("work:0:1\n 0: 1\n 1: 400\n 2: 400\n 3: 400\n 4: 1\n 6: 400\n 9: 1\ngone:0:1\n 1: 16\n"), 0o600))
	same := buildStepper(t, dir, "same", stepper)
	edited := buildStepper(t, dir, "edited", strings.Replace(stepper, "s) {\n", "s) {\n//\n//\n", 1))
	wantText(t, fleetprof(t, "afdo", "check", profile, "--binary", same).stdout, "99.0% of the counts fit", "missing  gone")

	got := attempt(t, nil, "afdo", "check", profile, "--binary", edited, "--json")
	var fit derive.Fit
	testfleet.Must(t, json.Unmarshal([]byte(got.stdout), &fit))
	if got.status != 1 || fit.Share > 0.01 || fit.Stale[0].Name != "work" || fit.Stale[0].Reason != derive.Moved {
		t.Errorf("after two comment lines, got %+v", got)
	}
	fleetprof(t, "afdo", "check", profile, "--binary", edited, "-o", moved)
	wantText(t, fleetprof(t, "afdo", "check", moved, "--binary", edited, "--min-fit", "100").stdout, "100.0%")

	wantText(t, attempt(t, nil, "afdo", "check", profile, "--binary", buildStepper(t, dir, "bare", stepper, "-g0")).stderr, "no DWARF")
	if got := attempt(t, nil, "afdo", "check", profile, "--binary", same, "--min-fit", "101"); got.status != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestAFDOCreateRevisesTheProfileThatBuiltTheBinary(t *testing.T) {
	source := filepath.Join(t.TempDir(), "app.c")
	testfleet.Must(t, os.WriteFile(source, []byte(stepper), 0o600))
	capture, plain := buildAndSample(t, []string{gcc16, source})
	first := createAFDO(t, capture, "--binary", plain)
	capture, optimized := buildAndSample(t, []string{gcc16, source, "-fauto-profile=" + first})
	create := []string{"afdo", "create", capture, "--binary", optimized, "-o", filepath.Join(t.TempDir(), "second.afdo")}
	wantText(t, fleetprof(t, create...).stderr, "Kept the counts of "+first)
	wantText(t, fleetprof(t, append(create, "--previous", "none")...).stderr, "warning: these counts are of a build that was optimized")
}
