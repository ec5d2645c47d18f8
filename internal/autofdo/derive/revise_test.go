package derive

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

func TestProducersTellOptimizedBuilds(t *testing.T) {
	for producer, want := range map[string]string{
		"GNU C23 16.2.0 -g1 -O2": "",
		"GNU C23 16.2.0 -O2 -fauto-profile=my app.afdo -fprofile-partial-training": "my app.afdo",
		"GNU C17 12.2.0 -fauto-profile":                                            "fbdata.afdo",
		"GNU C23 16.2.0 -fauto-profile-inlining":                                   "",
		"clang version 19.1.7 /usr/bin/clang -fprofile-sample-use=/p/a.llvm -c":    "/p/a.llvm",
	} {
		if got, optimized := profileOf(producer); got != want || optimized != (want != "") {
			t.Errorf("%s: got %q and %t", producer, got, optimized)
		}
	}
}

func parseText(t *testing.T, text string) *afdo.Profile {
	t.Helper()
	profile, _, err := afdo.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return profile
}

func TestRevise(t *testing.T) {
	const basis = "main:0:1\n 1: 100\n 2: 90\n 3: 10\n 4: 100 a:95 b:5\nhelper:0:100\n 1: 100\n 2: 100\n"
	const mainInlining = "main:0:1\n 1: 120\n 2: 50\n 3: 30\n 4: 100\n 5: helper:0\n  1: 160\n  2: 40\n"
	const otherBranch = "main:0:1\n 1: 100\n 2: 2\n 3: 98\n 4: 100 a:95 b:5\nhelper:0:100\n 1: 100\n 2: 100\n"
	const otherTarget = "main:0:1\n 1: 100\n 2: 90\n 3: 10\n 4: 100 b:100\nhelper:0:100\n 1: 100\n 2: 100\n"
	const otherFunction = "main:0:1\n 1: 100\n 2: 90\n 3: 10\n 4: 100 a:95 b:5\nnew:0:100\n 1: 100\n 2: 100\n"
	for _, test := range []struct {
		name, fresh, want string
		samples           float64
	}{
		{"noise and inlining", mainInlining, basis, 1e4},
		{"another branch", otherBranch, otherBranch, 1e4},
		{"another branch, in a few samples", otherBranch, basis, 50},
		{"another target", otherTarget, otherTarget, 1e4},
		{"another function", otherFunction, otherFunction, 1e4},
	} {
		got := parseText(t, basis)
		revise(got, totalOf(got), parseText(t, test.fresh), test.samples)
		if diff := cmp.Diff(parseText(t, test.want), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.name, diff)
		}
	}
}
