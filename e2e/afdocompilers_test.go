package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// Compilers drop what they cannot match without a word, so these tests read their dumps.

const gcc16, gxx16 = "x86_64-conda-linux-gnu-gcc", "x86_64-conda-linux-gnu-g++"

// gccDumps compiles with a profile, and returns GCC's warnings and its dumps about the profile.
func gccDumps(t *testing.T, compiler, profile string, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	args = append(args, "-S", "-fauto-profile="+profile, "-fdump-ipa-afdo-details-blocks", "-fdump-tree-einline-details")
	if compiler == gcc16 || compiler == gxx16 {
		args = append(args, "-Wauto-profile", "-fdump-ipa-afdo_offline")
	}
	command := exec.CommandContext(t.Context(), testenv.Program(t, compiler), args...)
	command.Dir = dir
	text, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, text)
	}
	dumps, _ := filepath.Glob(filepath.Join(dir, "*.[0-9]*"))
	for _, dump := range dumps {
		data, err := os.ReadFile(dump)
		if err != nil {
			t.Fatal(err)
		}
		text = append(text, data...)
	}
	return string(text)
}

func wantInDumps(t *testing.T, dumps string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(dumps) {
			t.Errorf("the compiler's dumps have no %q", pattern)
		}
	}
}

func numbersInDumps(dumps, pattern string) (numbers []uint64) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(dumps, -1) {
		number, _ := strconv.ParseUint(match[1], 10, 64)
		numbers = append(numbers, number)
	}
	return numbers
}

// wantCountsUsed checks that GCC 16 put the profile's hot counts on blocks, and lost little.
func wantCountsUsed(t *testing.T, dumps, profile string) {
	t.Helper()
	var total, lost uint64
	var hot []uint64
	for _, function := range parseAFDO(t, profile).Functions {
		total += function.Total()
	}
	for _, count := range afdoCounts(parseAFDO(t, profile)) {
		if count > total/200 {
			hot = append(hot, count)
		}
	}
	if !slices.ContainsFunc(numbersInDumps(dumps, `Annotated bb \d+ with count (\d+)`), func(n uint64) bool { return slices.Contains(hot, n) }) {
		t.Errorf("no block was annotated with one of %v", hot)
	}
	for _, count := range numbersInDumps(dumps, `Removing unmatched count [\d.]+:(\d+)`) {
		lost += count
	}
	if lost > total*2/5 { // Braces have instructions but no statement, and are half the counts of a one-line function.
		t.Errorf("GCC could not match %d of %d", lost, total)
	}
	if warning := regexp.MustCompile(`.*warning.*`).FindString(dumps); warning != "" {
		t.Error(warning)
	}
}

// buildAndSample builds a program and records it.
func buildAndSample(t *testing.T, build []string, args ...string) (capture, binary string) {
	t.Helper()
	dir := t.TempDir()
	capture, binary = filepath.Join(dir, "perf.data"), filepath.Join(dir, "app")
	testenv.Run(t, dir, testenv.Program(t, build[0]), append(build[1:], "-O2", "-g", "-Wl,--build-id", "-o", binary)...)
	record := append([]string{"record", "-N", "-e", "cpu-clock:u", "-F", "10000", "--call-graph", "dwarf,512", "-o", capture, binary}, args...)
	if output, err := exec.CommandContext(t.Context(), testenv.Program(t, "perf"), record...).CombinedOutput(); err != nil {
		testenv.Skip(t, "needs leave to run perf record: %v\n%s", err, output)
	}
	return capture, binary
}

func afdoSource(t *testing.T, name string) string { return testenv.Shared(t, "afdo", "bench", name) }

func TestGCC16UsesTheProfileFromRun(t *testing.T) {
	capture, binary := afdoCase(t, "ip-vm", "vm.O2")
	store := t.TempDir()
	fleetprof(t, "run", capture, "--symbols", binary, "--store", store)
	profile := filepath.Join(store, "afdo", "latest", "x86-64", "vm.O2.afdo")
	wantCountsUsed(t, gccDumps(t, gcc16, profile, "-O2", afdoSource(t, "vm.c")), profile)

	// The store alone gives the same counts again.
	if later := createAFDO(t, "--store", store, "--binary", "vm.O2"); fleetprof(t, "afdo", "dump", later).stdout != fleetprof(t, "afdo", "dump", profile).stdout {
		t.Error("afdo create and run made different profiles from one store")
	}
	wantText(t, attempt(t, nil, "afdo", "create", "--store", store, "--binary", "vm.O2", "--to", "2001-01-01", "-o", "-").stderr, "no samples fell in it")
}

func TestPlainSamplesSaveInstructions(t *testing.T) {
	for _, test := range []struct {
		capture, name, rounds, proof string
		most                         float64
	}{
		{"ip-vm", "vm", "10", `Annotated bb`, 0.72},
		{"ip-icall-stacks", "icall", "10", `Indirect call -> direct call.*=> clamp`, 0.86},
		{"ip-scan", "scan", "10", `Marking realized inline: value:\S+ number`, 0.95},
	} {
		t.Run(test.name, func(t *testing.T) {
			capture, binary := afdoCase(t, test.capture, test.name+".O2")
			profile, source, dir := createAFDO(t, capture, "--binary", binary), afdoSource(t, test.name+".c"), t.TempDir()
			dumps := gccDumps(t, gcc16, profile, "-O2", source)
			wantCountsUsed(t, dumps, profile)
			wantInDumps(t, dumps, test.proof)

			testenv.Run(t, dir, testenv.Program(t, gcc16), "-O2", "-fauto-profile="+profile, "-o", "tuned", source)
			instructions := func(program string) (float64, string) {
				output := testenv.Run(t, dir, testenv.Program(t, "valgrind"), "--tool=callgrind", "--callgrind-out-file=counts", "--log-fd=1", program, test.rounds)
				return float64(numbersInDumps(output, `Collected : (\d+)`)[0]), regexp.MustCompile(`(?m)^\d.*`).FindString(output)
			}
			before, wantSum := instructions(binary)
			after, sum := instructions("./tuned")
			t.Logf("%.3f of the instructions at -O2", after/before)
			if after/before > test.most || sum != wantSum {
				t.Errorf("%.3f of the instructions and checksum %s; want at most %.2f and %s", after/before, sum, test.most, wantSum)
			}
		})
	}
}

func TestGCC16KeepsTheCountsOfVectorizedLoops(t *testing.T) {
	capture, binary := afdoCase(t, "sim-loops", "loops")
	hottest := func(profile string) uint64 {
		return slices.Max(numbersInDumps(gccDumps(t, gcc16, profile, "-O3", afdoSource(t, "loops.c")), `count (\d+) in stmt`))
	}
	profile := createAFDO(t, capture, "--binary", binary)
	// The vector loop ran 33,865 times, four elements at a time.
	if ours, theirs := hottest(profile), hottest(testenv.Shared(t, "afdo", "cases", "sim-loops", "upstream.afdo")); ours < 4*33865 || theirs > 33865 {
		t.Errorf("the hottest statement got %d from us, and %d from upstream", ours, theirs)
	}
	wantCountsUsed(t, gccDumps(t, gcc16, profile, "-O3", afdoSource(t, "loops.c")), profile)
}

func TestGCC16MatchesCppNames(t *testing.T) {
	source := testenv.Root("e2e", "testdata", "afdo", "shapes.cc")
	capture, binary := buildAndSample(t, []string{gxx16, "-fno-devirtualize-speculatively", source})
	profile := createAFDO(t, capture, "--binary", binary)
	dumps := gccDumps(t, gxx16, profile, "-O2", source)
	wantCountsUsed(t, dumps, profile)
	wantInDumps(t, dumps,
		`with auto profile: _ZL4workji:2 _ZN5C4BoxC2Eji`, `Marking realized inline: .* _Z5twistIjET_S0_i`,
		`Marking realized inline: .*repeat.* _ZZL4workjiENKUljE_clEj`, `Marking realized inline: .* _ZL4stirji`,
		`Marking realized.* _ZN6LedgerC2Ej`, `Indirect call -> direct call.*=> .*area`)
}

func TestGCC12UsesVersion2(t *testing.T) {
	source := afdoSource(t, "icall.c")
	capture, binary := buildAndSample(t, []string{"gcc-12", source}, "200")
	dumps := gccDumps(t, "gcc-12", createAFDO(t, capture, "--binary", binary, "--format", "gcov2"), "-O2", source)
	wantInDumps(t, dumps, `count [1-9]\d{3,} \(auto FDO\)`, `Indirect call -> direct call.*=> clamp`)
}

func TestARMv7CompilerUsesTheProfile(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "armv7-thumb-gcc")
	profile := createAFDO(t, capture, "--symbols", symbols, "--binary", "orders", "--format", "gcov2")
	dumps := gccDumps(t, "arm-linux-gnueabihf-g++", profile, "-O2", "-mthumb", testenv.Shared(t, "corpus", "workload", "orders.cc"))
	ours := map[uint64]bool{}
	for _, count := range afdoCounts(parseAFDO(t, profile)) {
		ours[count] = count > 1000
	}
	if used := slices.DeleteFunc(numbersInDumps(dumps, `count (\d+) \(auto FDO\)`), func(n uint64) bool { return !ours[n] }); len(used) < 10 {
		t.Errorf("only %d blocks have one of our hot counts", len(used))
	}
}

func TestClangUsesTheLLVMProfile(t *testing.T) {
	source := testenv.Root("e2e", "testdata", "afdo", "shapes.cc")
	clang := testenv.Program(t, "clang++-19", "clang++")
	capture, binary := buildAndSample(t, []string{clang, "-fdebug-info-for-profiling", source})
	profile := createAFDO(t, capture, "--binary", binary, "--format", "llvm")
	remarks, err := exec.CommandContext(t.Context(), clang, "-O2", "-gline-tables-only", "-fdebug-info-for-profiling", "-fprofile-sample-use="+profile,
		"-Rpass=sample-profile|pgo-icall-prom", "-Rpass-analysis=sample-profile", "-S", "-o", os.DevNull, source).CombinedOutput()
	if err != nil || strings.Contains(string(remarks), "warning") {
		t.Fatalf("%v\n%s", err, remarks)
	}
	wantInDumps(t, string(remarks), `Applied \d{4,} samples from profile \(offset: \d+\.\d+\)`, `'_Z5twistIjET_S0_i' inlined into '_ZL4workji'`, `Promote indirect call to _ZNK6Square4areaEj`)
}

func TestGoBuildUsesOurPprof(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "x86-64-go")
	store, profile := t.TempDir(), filepath.Join(t.TempDir(), "default.pgo")
	fleetprof(t, "run", capture, "--symbols", symbols, "--store", store)
	fleetprof(t, "query", "--store", store, "--format", "pprof", "-o", profile)
	// These are the two steps of go build -pgo, without rebuilding the standard library.
	edges := filepath.Join(t.TempDir(), "edges")
	testenv.Run(t, "", "go", "tool", "preprofile", "-i", profile, "-o", edges)
	build := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, "-gcflags=-pgoprofile="+edges+" -d=pgodebug=1", ".")
	build.Dir = testenv.Shared(t, "corpus", "workload-go")
	output, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	wantInDumps(t, string(output), `hot-callsite-thres-from-CDF=\d`, `hot-node enabled increased budget.*=main\.`)
}

func TestGCC16TellsStaticNamesakesApart(t *testing.T) {
	const unit = `
__attribute__((noinline)) static unsigned helper(unsigned x, int n)
{
	while (n--)
		x = x * x + n;
	return x;
}
unsigned NAME(unsigned x, int n) { return helper(x, n) + 1; }
`
	dir := t.TempDir()
	sources := map[string]string{
		"a.c":    strings.ReplaceAll(unit, "NAME", "a"),
		"b.c":    strings.ReplaceAll(unit, "NAME", "b"),
		"main.c": "unsigned a(unsigned, int), b(unsigned, int);\nint main(void) { return a(1, 80000000) + b(2, 10000000) == 7; }\n",
	}
	build := []string{gcc16}
	for name, text := range sources {
		build = append(build, filepath.Join(dir, name))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	capture, binary := buildAndSample(t, build)
	profile := createAFDO(t, capture, "--binary", binary)
	hottest := func(name string) uint64 {
		return slices.Max(append(numbersInDumps(gccDumps(t, gcc16, profile, "-O2", filepath.Join(dir, name)), `Annotated bb \d+ with count (\d+)`), 0))
	}
	if a, b := hottest("a.c"), hottest("b.c"); b < 1000 || a < 3*b {
		t.Errorf("the loops got %d and %d; want the first about eight times the second", a, b)
	}
}
