package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// runBOLT returns the binary that BOLT writes, and all that it says.
func runBOLT(t *testing.T, binary, counts string, args ...string) (output, log string) {
	t.Helper()
	output = filepath.Join(t.TempDir(), "rewritten")
	args = append(args, binary, "-o", output, "-pa", "-p", counts, "-reorder-blocks=ext-tsp")
	text, err := exec.CommandContext(t.Context(), testenv.Program(t, "llvm-bolt-19", "llvm-bolt"), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("llvm-bolt: %v\n%s", err, text)
	}
	return output, string(text)
}

func wantTracesToFit(t *testing.T, log string) {
	t.Helper()
	wantInDumps(t, log, `BOLT-INFO: [1-9]\d* out of \d+ functions in the binary .* have non-empty execution profile`)
	if match := regexp.MustCompile(`mismatching disassembled function contents: \d+ \(([\d.]+)%`).FindStringSubmatch(log); match != nil {
		if share, _ := strconv.ParseFloat(match[1], 64); share > 5 {
			t.Errorf("%v%% of the traces do not fit:\n%s", share, log)
		}
	}
}

// buildLayout builds a program for BOLT, with no DWARF.
func buildLayout(t *testing.T, compiler string, flags ...string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "app")
	testenv.Run(t, "", testenv.Program(t, compiler), append(flags, "-O2", "-fno-toplevel-reorder", "-Wl,--build-id,--emit-relocs", "-o", binary, testenv.Root("e2e", "testdata", "afdo", "layout.c"))...)
	return binary
}

// evenSamples writes a pprof with a sample at every fourth byte of the program's hot functions, for binaries that cannot be run here.
// It leaves out main, where a sample on the call of never_run would make that hot.
func evenSamples(t *testing.T, binary string) string {
	t.Helper()
	image, err := elfimage.Open(binary)
	testfleet.Must(t, err)
	defer image.Close()
	const base = 0x10000000
	mapping := &profile.Mapping{ID: 1, Start: base, Limit: 2 * base, File: binary, BuildID: image.ID()}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}, {Type: "cpu", Unit: "nanoseconds"}},
		PeriodType: &profile.ValueType{Type: "cpu", Unit: "nanoseconds"}, Period: 1000, Mapping: []*profile.Mapping{mapping},
	}
	symbols := symbolsOf(t, binary)
	for _, name := range []string{"hot_first", "hot_second"} {
		for offset := uint64(0); offset < symbols[name].Size; offset += 4 {
			location := &profile.Location{ID: uint64(len(p.Location) + 1), Mapping: mapping, Address: base + symbols[name].Value&^1 + offset}
			p.Location = append(p.Location, location)
			p.Sample = append(p.Sample, &profile.Sample{Location: []*profile.Location{location}, Value: []int64{50, 50000}})
		}
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "cpu.pprof"))
	testfleet.Must(t, err)
	defer file.Close()
	testfleet.Must(t, p.Write(file))
	return file.Name()
}

// wantHotFunctionsTogether returns BOLT's binary.
func wantHotFunctionsTogether(t *testing.T, capture, binary string) string {
	t.Helper()
	rewritten, log := runBOLT(t, binary, createAFDO(t, capture, "--binary", binary, "--format", "BOLT"), "-reorder-functions=cdsort")
	wantTracesToFit(t, log)
	between := func(binary string) bool {
		s := symbolsOf(t, binary)
		return s["hot_first"].Value < s["never_run"].Value == (s["never_run"].Value < s["hot_second"].Value)
	}
	if !between(binary) || between(rewritten) {
		t.Errorf("the unused function lies between the hot ones before BOLT: %t, and after: %t", between(binary), between(rewritten))
	}
	return rewritten
}

func TestBOLTUsesTimerSamples(t *testing.T) {
	capture, binary := buildAndSample(t, []string{"gcc", "-fno-toplevel-reorder", "-Wl,--emit-relocs", testenv.Root("e2e", "testdata", "afdo", "layout.c")}, "20000000")
	testenv.Run(t, "", testenv.Program(t, "strip"), "--strip-debug", binary)
	rewritten := wantHotFunctionsTogether(t, capture, binary)
	if before, after := testenv.Run(t, "", binary, "100000"), testenv.Run(t, "", rewritten, "100000"); before != after {
		t.Errorf("the program printed %q, and after BOLT %q", before, after)
	}
}

func TestBOLTOnARM64(t *testing.T) {
	binary := buildLayout(t, "aarch64-linux-gnu-gcc", "-fno-jump-tables")
	wantHotFunctionsTogether(t, evenSamples(t, binary), binary)
}

func TestBOLTUsesBranchStacks(t *testing.T) {
	capture, binary := afdoCase(t, "sim-icall", "icall")
	counts := filepath.Join(t.TempDir(), "icall.bolt")
	wantText(t, fleetprof(t, "afdo", "create", capture, "--binary", binary, "--format", "bolt", "-o", counts).stderr, "branch-stack samples", "--emit-relocs")
	_, log := runBOLT(t, binary, counts)
	wantTracesToFit(t, log)
}

func TestBOLTUsesSPEBranches(t *testing.T) {
	binary := filepath.Join(tracedBinaries(t, "spe/spe-a"), "spe-a")
	testfleet.Must(t, os.Chmod(binary, 0o700))
	_, log := runBOLT(t, binary, createAFDO(t, testenv.Shared(t, "traces", "spe", "spe-switch.data.zst"), "--binary", binary, "--format", "bolt"))
	wantTracesToFit(t, log)
}

func TestBOLTRefusals(t *testing.T) {
	one, other, arm := buildLayout(t, "gcc"), buildLayout(t, "gcc", "-fno-jump-tables"), buildLayout(t, "arm-linux-gnueabihf-gcc")
	rewritten, _ := runBOLT(t, one, createAFDO(t, evenSamples(t, one), "--binary", one, "--format", "bolt"))
	for cause, args := range map[string][]string{
		"exactly one build, and 2 have that name": {evenSamples(t, one), evenSamples(t, other), "--binary", "app"},
		"only for x86-64 and arm64":               {evenSamples(t, arm), "--binary", arm},
		"sample the binary from before BOLT":      {evenSamples(t, rewritten), "--binary", rewritten},
		"another build ID":                        {evenSamples(t, other), "--binary", one},
	} {
		got := attempt(t, nil, append([]string{"afdo", "create", "--format", "bolt", "-o", "-"}, args...)...)
		if got.status != 1 || got.stdout != "" {
			t.Errorf("%s: %+v", cause, got)
		}
		wantText(t, got.stderr, cause)
	}
}

func TestEachToolReadsItsControlProfile(t *testing.T) {
	source := testenv.Root("e2e", "testdata", "afdo", "layout.c")
	for format, build := range map[string][2]string{"gcov3": {gcc16, "-fauto-profile="}, "gcov2": {"gcc-12", "-fauto-profile="}, "llvm": {"clang-19", "-fprofile-sample-use="}} {
		t.Run(format, func(t *testing.T) {
			control := createAFDO(t, "--empty", "--format", format)
			testenv.Run(t, t.TempDir(), testenv.Program(t, build[0]), "-O2", "-g1", "-Werror", "-c", build[1]+control, source)
			if !parseAFDO(t, control).Empty() {
				t.Error("it has counts")
			}
		})
	}
	_, log := runBOLT(t, buildLayout(t, "gcc"), createAFDO(t, "--empty", "--format", "bolt"))
	wantText(t, log, "BOLT-INFO: 0 out of")
}
