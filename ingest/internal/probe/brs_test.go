package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestBranchesUnderBRSTakeItsEventAndAPeriod(t *testing.T) {
	amd, other := filepath.Join(t.TempDir(), "devices"), t.TempDir()
	if err := os.CopyFS(amd, fstest.MapFS{
		"cpu/type":              {Data: []byte("4\n")},
		"cpu/format/event":      {Data: []byte("config:0-7,32-35\n")},
		"cpu/events/branch-brs": {Data: []byte("event=0xc4\n")},
	}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		pmus, events string
		period       uint64
		want         string
	}{
		{other, "", 0, "cycles 0x0 at 19 with branches"},
		{amd, "", 0, "branch-brs 0xc4 every 20000003 with branches"},
		{amd, "cycles", 0, "cycles 0x0 at 19, branch-brs 0xc4 every 20000003 with branches"},
		{amd, "cpu/branch-brs/u", 1000, "cpu/branch-brs/ 0xc4 every 1000 with branches"},
		{amd, "rc4", 17, "rc4 0xc4 every 17 with branches"},
		{amd, "", 16, "--branches on this AMD processor (BRS) takes a --period above 16, such as 20000003"},
		{amd, "rc4:p", 0, "--event rc4: AMD's BRS cannot be precise; leave out the modifier p"},
	} {
		specs, err := parseSpecs(Config{Frequency: 19, Branches: true, Events: []string{c.events}, Period: c.period}, c.pmus)
		got := fmt.Sprint(err)
		if err == nil {
			var each []string
			for _, s := range specs[1:] {
				text := fmt.Sprintf("%s %#x every %d", s.name, s.attr.Config, s.attr.Sample)
				if s.attr.Bits&unix.PerfBitFreq != 0 {
					text = strings.Replace(text, "every", "at", 1)
				}
				if s.attr.Sample_type&unix.PERF_SAMPLE_BRANCH_STACK != 0 {
					text += " with branches"
				}
				each = append(each, text)
			}
			got = strings.Join(each, ", ")
		}
		if got != c.want {
			t.Errorf("%q gives %q, want %q", c.events, got, c.want)
		}
	}
}
