package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestDeepStacksAreCompletedUnderTheRightCaller(t *testing.T) {
	churner(t) // It skips where this user may not sample.
	for _, frameBytes := range []string{"300", "2000"} {
		path, store := filepath.Join(t.TempDir(), "deep"), t.TempDir()
		testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-fomit-frame-pointer", "-DFRAME_BYTES="+frameBytes, "-o", path, testenv.Root("e2e", "testdata", "deep.c"))
		fleetprof(t, "record", "--store", store, "-F", "1999", "--stack-bytes", "16KiB", "--", path)
		var all, joined int
		for line := range strings.Lines(fleetprof(t, "query", "--store", store, "--format", "folded").stdout) {
			all += lastNumber(line)
		}
		for line := range strings.Lines(fleetprof(t, "query", "--store", store, "--format", "folded", "--select", `joined="earlier samples"`).stdout) {
			joined += lastNumber(line)
			parses, prints := strings.Contains(line, ";main;parse;"), strings.Contains(line, ";main;print;")
			if parses == prints || parses && strings.Contains(line, "print_item") || prints && strings.Contains(line, "parse_item") {
				t.Errorf("a wrong stack: %s", line)
			}
		}
		// Two thirds of the stacks are longer than the copy.
		if joined < all*2/5 {
			t.Errorf("with frames of %s bytes, %d of %d samples were joined", frameBytes, joined, all)
		}
	}
}

func lastNumber(line string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]))
	return n
}
