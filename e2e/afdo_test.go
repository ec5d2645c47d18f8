package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// afdoCase unpacks a reference case, and returns its capture and its binary.
func afdoCase(t *testing.T, name, binary string) (capture, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), binary)
	if err := os.WriteFile(path, testenv.Decompress(t, testenv.Shared(t, "afdo", "cases", name, binary+".zst")), 0o700); err != nil {
		t.Fatal(err)
	}
	return testenv.Shared(t, "afdo", "cases", name, "perf.data.zst"), path
}

// createAFDO runs afdo create, and returns the file that it wrote.
func createAFDO(t *testing.T, args ...string) string {
	t.Helper()
	output := filepath.Join(t.TempDir(), "profile")
	fleetprof(t, append([]string{"afdo", "create", "-o", output}, args...)...)
	return output
}

func parseAFDO(t *testing.T, path string) *afdo.Profile {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	profile, _, err := afdo.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return profile
}

// afdoCounts flattens a profile into keys such as "f head", "f 3.1 g 2" and "f 4 -> h".
func afdoCounts(profile *afdo.Profile) map[string]uint64 {
	counts := map[string]uint64{}
	var add func(prefix string, in *afdo.Instance)
	add = func(prefix string, in *afdo.Instance) {
		for location, position := range in.Positions {
			counts[fmt.Sprint(prefix, " ", location)] = position.Count
			for target, count := range position.Targets {
				counts[fmt.Sprint(prefix, " ", location, " -> ", target.Name)] = count
			}
		}
		for site, nested := range in.Inlined {
			add(fmt.Sprint(prefix, " ", site.Location, " ", site.Callee.Name), nested)
		}
	}
	for symbol, function := range profile.Functions {
		counts[symbol.Name+" head"] = function.Head
		add(symbol.Name, &function.Instance)
	}
	return counts
}

func TestAFDOFromBranchStacksMatchesUpstream(t *testing.T) {
	for name, binary := range map[string]string{"sim-vm": "vm", "sim-icall": "icall"} {
		capture, path := afdoCase(t, name, binary)
		ours := afdoCounts(parseAFDO(t, createAFDO(t, capture, "--binary", path)))
		theirs := afdoCounts(parseAFDO(t, testenv.Shared(t, "afdo", "cases", name, "upstream.afdo")))
		for _, counts := range []map[string]uint64{ours, theirs} {
			for key := range counts {
				if math.Abs(float64(ours[key])-float64(theirs[key])) > 0.01*float64(theirs[key]) {
					t.Errorf("%s: %s is %d, and upstream has %d", name, key, ours[key], theirs[key])
				}
			}
		}
	}
}

func TestAFDOMergeAndDump(t *testing.T) {
	upstream := testenv.Shared(t, "afdo", "cases", "sim-icall", "upstream.afdo")
	merged := filepath.Join(t.TempDir(), "merged.afdo")
	fleetprof(t, "afdo", "merge", upstream, upstream, "--weight", "2,1", "-o", merged)
	wantText(t, fleetprof(t, "afdo", "dump", merged).stdout, "total:/src/icall.c total:226749 head:33", "4: 75552  clamp:/src/icall.c:77340")

	if err := os.Truncate(merged, 600); err != nil {
		t.Fatal(err)
	}
	if got := attempt(t, nil, "afdo", "dump", merged); got.status != 1 || got.stdout != "" || !strings.Contains(got.stderr, "merged.afdo: damaged profile at byte offset") {
		t.Errorf("a profile cut short gave %+v", got)
	}
}

func TestAFDOCreateSaysWhyThereIsNoProfile(t *testing.T) {
	capture, binary := afdoCase(t, "ip-vm", "vm.O2")
	_, unsampled := afdoCase(t, "ip-scan", "scan.O2")
	_, other := afdoCase(t, "sim-icall", "icall")
	rebuilt, stripped := filepath.Join(filepath.Dir(other), "vm.O2"), filepath.Join(t.TempDir(), "vm.O2")
	if err := os.Rename(other, rebuilt); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, "", testenv.Program(t, "x86_64-linux-gnu-strip"), "--strip-debug", "-o", stripped, binary)
	for path, cause := range map[string]string{unsampled: "no samples fell in it; they fell in vm.O2", rebuilt: "another build ID", stripped: "no DWARF"} {
		output := filepath.Join(t.TempDir(), "profile")
		got := attempt(t, nil, "afdo", "create", capture, "--binary", path, "-o", output)
		if _, err := os.Stat(output); got.status != 1 || err == nil {
			t.Errorf("%s: exit status %d, and a file: %t", cause, got.status, err == nil)
		}
		wantText(t, got.stderr, cause)
	}
}
