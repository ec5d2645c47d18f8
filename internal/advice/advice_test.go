package advice

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/unwind"
)

func TestAdviceCoversExactlyTheReasonsForACutStack(t *testing.T) {
	want, unknown := []string{NoStack}, unwind.Stop(math.MaxUint8).String()
	for stop := unwind.Complete + 1; stop.String() != unknown; stop++ {
		want = append(want, stop.String())
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(forReason)); !slices.Equal(got, want) {
		t.Errorf("there is advice for %q, but the reasons are %q", got, want)
	}
}

func TestAdviceFitsTheCodeAndTheCapture(t *testing.T) {
	const gccFlag = " -f"
	for _, c := range []struct {
		stop       Stop
		want, omit string
	}{
		{Stop{Reason: CopyRanOut, CopyBytes: 8 << 10}, "dwarf,32768", gccFlag},
		{Stop{Reason: CopyRanOut, CopyBytes: 32 << 10}, "dwarf,65528, or --stack-bytes 60KiB", "32"},
		{Stop{Reason: CopyRanOut, CopyBytes: 60 << 10}, "-fno-omit-frame-pointer", "--stack-bytes"},
		{Stop{Reason: CopyRanOut, CopyBytes: 64 << 10, Code: Rust}, "force-frame-pointers", gccFlag},
		{Stop{Reason: CopyRanOut, CopyBytes: 64 << 10, Code: Go}, "--call-graph fp", "Build"},
		{Stop{Reason: CopyRanOut, CopyBytes: 64 << 10, Arch: "armv7"}, "out of reach", "frame pointer"},
		{Stop{Reason: CopyRanOut, CopyBytes: CopyEndedEarly}, "not in memory", "--stack-bytes"},
		{Stop{Reason: "no rule", Recording: StackCopy}, "-fasynchronous-unwind-tables", "dwarf"},
		{Stop{Reason: "no rule", Recording: ChainOnly}, "dwarf", gccFlag},
		{Stop{Reason: "no rule", Code: Go}, "Go", gccFlag},
		{Stop{Reason: "no rule", Code: Rust}, "force-unwind-tables", gccFlag},
		{Stop{Reason: "no rule", Code: JIT, Recording: ChainOnly}, "frame pointers", "dwarf"},
		{Stop{Reason: "no rule", Arch: "x86", Recording: StackCopy}, "--call-graph fp", "dwarf"},
		{Stop{Reason: "binary missing", Code: VDSO}, "vDSO", "Supply"},
		{Stop{Reason: "binary missing", Files: BinaryStored}, "by now", "Supply"},
		{Stop{Reason: "binary missing", Files: NoBuildID}, "--build-id", "Supply"},
		{Stop{Reason: "no rule", Files: BinaryStored}, "supply its debug file", "build ID"},
		{Stop{Reason: "no rule", Files: DebugFileStored}, "-fasynchronous-unwind-tables.", "supply"},
		{Stop{Reason: "no rule", Files: NoBuildID}, "-fasynchronous-unwind-tables.", "supply"},
		{Stop{Reason: "binary missing", Code: JIT}, "run time", "Supply"},
	} {
		if got := c.stop.Advice(); !strings.Contains(got, c.want) || strings.Contains(got, c.omit) {
			t.Errorf("%+v: got %q, want %q and not %q", c.stop, got, c.want, c.omit)
		}
	}
}

func TestCodeOf(t *testing.T) {
	for _, c := range []struct {
		binary, source, language string
		want                     Code
	}{
		{"[vdso]", "", "", VDSO},
		{"//anon", "", "", JIT},
		{"/memfd:doublemapper (deleted)", "", "", JIT},
		{"/tmp/jitted-7-12.so", "", "", JIT},
		{"/bin/api", "runtime/asm_amd64.s", "go", Go},
		{"/bin/api", "sqlite3.c", "go", Native},
		{"/bin/rg", "", "rust", Rust},
		{"/bin/browser", "src/lib.rs", "", Rust},
		{"/bin/ls", "", "", Native},
	} {
		if got := CodeOf(c.binary, c.source, func() string { return c.language }); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
