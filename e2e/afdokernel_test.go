package e2e

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// kernelSource has a function in a section of its own, and loops that late passes copy.
const kernelSource = `volatile int sink;
__attribute__((noinline)) int leaf(int x) { return x * 3 + sink; }
static inline int step(int x) { if (x & 1) return leaf(x); return x >> 1; }
__attribute__((section(".text.hot"))) int work(int n) {
  int s = 0;
  for (int i = 0; i < n; i++) { if (sink & i) s += step(i); else s ^= sink; }
  for (int i = 0; i < n; i++) s += sink;
  return s;
}
__attribute__((section(".init.text"))) int setup(int n) { return sink + n; }
`

// kernelScript puts _stext apart from _text, as on arm64.
const kernelScript = `SECTIONS { . = 0xffffffff81000000; .text : { _text = .; . += 0x800; _stext = .; *(.text .text.* .init.text) } }`

var kernelFlags = []string{"-O2", "-g", "-fdebug-info-for-profiling", "-fno-pic", "-mllvm", "-enable-fs-discriminator=true", "-mllvm", "-improved-fs-discriminator=true"}

const (
	kernelBuildID = "0102030405060708090a0b0c0d0e0f1011121314"
	moduleBuildID = "2122232425262728292a2b2c2d2e2f3031323334"
	kernelRuns    = 1200
)

// buildKernel makes a vmlinux and a module of the same code in a new folder.
func buildKernel(t *testing.T, target ...string) (folder string) {
	t.Helper()
	folder = t.TempDir()
	for name, text := range map[string]string{"k.c": kernelSource, "k.lds": kernelScript} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	linker := testenv.Program(t, "ld.lld-19")
	testenv.Run(t, folder, testenv.Program(t, "clang-19"), slices.Concat(kernelFlags, target, []string{"-c", "k.c"})...)
	testenv.Run(t, folder, linker, "-T", "k.lds", "-e", "work", "--build-id=0x"+kernelBuildID, "-o", "vmlinux", "k.o")
	testenv.Run(t, folder, linker, "-r", "--build-id=0x"+moduleBuildID, "-o", "my-driver.ko", "k.o")
	return folder
}

func symbolsOf(t *testing.T, path string) map[string]elf.Symbol {
	t.Helper()
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	list, err := file.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	symbols := map[string]elf.Symbol{}
	for _, symbol := range list {
		symbols[symbol.Name] = symbol
	}
	return symbols
}

// writeKernelCapture writes a perf.data in pipe mode. The code of mapped lies at start, and in each
// sample's branch stack leaf and then work, which are at those offsets from start, run straight through.
func writeKernelCapture(t *testing.T, event, mapped, listed, buildID string, start uint64, leaf, work elf.Symbol) string {
	t.Helper()
	pack := func(values ...any) (data []byte) {
		for _, value := range values {
			if text, ok := value.(string); ok {
				value = append([]byte(text), make([]byte, 8-len(text)%8)...)
			}
			data, _ = binary.Append(data, binary.LittleEndian, value)
		}
		return data
	}
	data := pack([]byte("PERFILE2"), uint64(16))
	record := func(kind uint32, values ...any) {
		const kernelMode = uint16(1)
		body := pack(values...)
		data = append(data, pack(kind, kernelMode, uint16(8+len(body)), body)...)
	}
	const recordMmap, recordSample, recordAttr, recordBuildID, recordEventUpdate = 1, 9, 64, 67, 78
	const ipThreadAndBranches, anyBranch, eventID, updateName = 1 | 2 | 1<<11, 8, uint64(1), uint64(2)
	record(recordAttr, uint32(0), uint32(80), [9]uint64{1: 1000, 2: ipThreadAndBranches, 8: anyBranch}, eventID)
	record(recordEventUpdate, updateName, eventID, event)
	id, _ := hex.DecodeString(buildID)
	record(recordBuildID, int32(-1), id, uint32(0), listed)
	record(recordMmap, int32(-1), int32(0), start, uint64(1<<20), uint64(0), mapped)
	const elsewhere = uint64(0x1000)
	for range kernelRuns {
		record(recordSample, start+work.Value, [2]uint32{7, 7}, uint64(3), [9]uint64{
			start + work.Value + work.Size - 1, elsewhere, 0,
			start + leaf.Value + leaf.Size - 1, start + work.Value, 0,
			elsewhere, start + leaf.Value, 0,
		})
	}
	path := filepath.Join(t.TempDir(), "perf.data")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// kernelCapture is of a boot that put the kernel far from its link address. Its build ID is listed as perf does once it has found a vmlinux.
func kernelCapture(t *testing.T, folder, event, anchor string) string {
	t.Helper()
	symbols := symbolsOf(t, filepath.Join(folder, "vmlinux"))
	leaf, work, linked := symbols["leaf"], symbols["work"], symbols[anchor].Value
	leaf.Value, work.Value = leaf.Value-linked, work.Value-linked
	return writeKernelCapture(t, event, "[kernel.kallsyms]"+anchor, "/boot/vmlinux-6.12", kernelBuildID, linked+0x2e400000, leaf, work)
}

func llvmCounts(t *testing.T, args ...string) map[string]uint64 {
	t.Helper()
	return afdoCounts(parseAFDO(t, createAFDO(t, append(args, "--format", "llvm")...)))
}

func TestKernelAndModuleProfiles(t *testing.T) {
	t.Parallel()
	for _, target := range [][]string{{"--target=x86_64-linux-gnu", "-mcmodel=kernel"}, {"--target=aarch64-linux-gnu"}} {
		folder := buildKernel(t, target...)
		vmlinux, module := filepath.Join(folder, "vmlinux"), filepath.Join(folder, "my-driver.ko")
		want := llvmCounts(t, kernelCapture(t, folder, "cycles", "_text"), "--binary", vmlinux)
		if want["leaf head"] != kernelRuns || want["leaf 0"] != kernelRuns || want["work 2.1"]%kernelRuns != 0 || want["work 2.1"] == 0 {
			t.Errorf("%s: each instruction ran %d times, but the counts are %v", target, kernelRuns, want)
		}
		if diff := cmp.Diff(want, llvmCounts(t, kernelCapture(t, folder, "cycles", "_stext"), "--binary", vmlinux)); diff != "" {
			t.Errorf("%s: (-from _text +from _stext):\n%s", target, diff)
		}
		// The loader puts .text.hot after .text, as the script does.
		symbols := symbolsOf(t, vmlinux)
		leaf, work := symbols["leaf"], symbols["work"]
		leaf.Value, work.Value = 0, work.Value-leaf.Value
		const loaded = "/lib/modules/6.12/my-driver.ko.xz"
		capture := writeKernelCapture(t, "cycles", loaded, loaded, moduleBuildID, 0xffffffffc0123000, leaf, work)
		if diff := cmp.Diff(want, llvmCounts(t, capture, "--binary", module)); diff != "" {
			t.Errorf("%s: (-vmlinux +module):\n%s", target, diff)
		}
	}
}

// Timer samples are all that a machine without branch hardware has.
func TestKernelProfileFromPlainSamples(t *testing.T) {
	t.Parallel()
	folder := buildKernel(t, "--target=x86_64-linux-gnu", "-mcmodel=kernel")
	capture := kernelCapture(t, folder, "cycles", "_stext")
	data, err := os.ReadFile(capture)
	if err != nil {
		t.Fatal(err)
	}
	const sampleTypeAt, branchStackBit = 16 + 8 + 24, 11
	data[sampleTypeAt+branchStackBit/8] &^= 1 << (branchStackBit % 8)
	if err := os.WriteFile(capture, data, 0o600); err != nil {
		t.Fatal(err)
	}
	profile := filepath.Join(folder, "profile")
	wantText(t, fleetprof(t, "afdo", "create", capture, "--binary", filepath.Join(folder, "vmlinux"), "--format", "llvm", "-o", profile).stderr, "1,200 plain samples")
	if counts := afdoCounts(parseAFDO(t, profile)); counts["work head"] == 0 {
		t.Errorf("all samples fell on the entry of work, but the counts are %v", counts)
	}
}

func TestFlowSensitiveCountsAgreeWithLLVM(t *testing.T) {
	t.Parallel()
	target := []string{"--target=x86_64-linux-gnu", "-mcmodel=kernel"}
	folder := buildKernel(t, target...)
	profile := createAFDO(t, kernelCapture(t, folder, "cycles:k", "_stext"), "--binary", filepath.Join(folder, "vmlinux"), "--format", "llvm")

	work := symbolsOf(t, filepath.Join(folder, "vmlinux"))["work"]
	ranges := fmt.Sprintf("1\n%x-%x:%d\n0\n", work.Value, work.Value+work.Size-1, kernelRuns)
	if err := os.WriteFile(filepath.Join(folder, "ranges"), []byte(ranges), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, folder, testenv.Program(t, "llvm-profgen-19"), "--binary=vmlinux", "--unsymbolized-profile=ranges", "--use-offset=0", "--output=whole")
	testenv.Run(t, folder, testenv.Program(t, "llvm-profdata-19"), "merge", "--sample", "--text", "--fs-discriminator-pass=Base", "--output=base", "whole")
	got, compared := afdoCounts(parseAFDO(t, profile)), 0
	for key, want := range afdoCounts(parseAFDO(t, filepath.Join(folder, "base"))) {
		// llvm-profgen keeps code of line 0, under a negative offset.
		if strings.HasPrefix(key, "work ") && key != "work head" && !strings.Contains(key, " 655") {
			if compared++; got[key] != want {
				t.Errorf("%s has the count %d, and %d in LLVM's profile", key, got[key], want)
			}
		}
	}
	if compared < 8 {
		t.Errorf("only %d counts were compared", compared)
	}
	testenv.Run(t, folder, testenv.Program(t, "clang-19"), slices.Concat(kernelFlags, target, []string{"-fprofile-sample-use=" + profile, "-fsave-optimization-record", "-c", "k.c"})...)
	remarks, _ := os.ReadFile(filepath.Join(folder, "k.opt.yaml"))
	wantText(t, string(remarks), "AppliedSamples", fmt.Sprintf("'%d'", got["work 2.1"]))
}

func TestStoreCountsTheKernelOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	folder, store := buildKernel(t, "--target=aarch64-linux-gnu"), t.TempDir()
	vmlinux, both := filepath.Join(folder, "vmlinux"), kernelCapture(t, folder, "cycles", "_text")
	fleetprof(t, "run", kernelCapture(t, folder, "instructions", "_text"), testenv.Shared(t, "traces", "spe", "spe-context.data.zst"), "--store", store)
	refused := attempt(t, nil, "afdo", "create", "--store", store, "--binary", vmlinux, "-o", filepath.Join(folder, "none"))
	wantText(t, refused.stderr, "cycles:k", "--label afdo=kernel")

	fleetprof(t, "run", both, "--store", store, "--label", "afdo=kernel")
	fleetprof(t, "run", kernelCapture(t, folder, "cycles:k", "_stext"), "--store", store, "--symbols", vmlinux)
	rows := duckdb(t, fmt.Sprintf(`SELECT event, "binary", sum(samples) FROM '%s/code/**/*.parquet' WHERE kind = 'sample' AND "binary" LIKE '[kernel%%' GROUP BY ALL ORDER BY ALL`, store))
	if want := fmt.Sprintf("cycles,[kernel:_stext]/vmlinux,%[1]d\ncycles,[kernel:_text]/vmlinux,%[1]d", kernelRuns); rows != want {
		t.Errorf("the kernel's rows are\n%s\nwant\n%s", rows, want)
	}
	if got := llvmCounts(t, "--store", store, "--binary", "vmlinux", "--by-name")["leaf head"]; got != 2*kernelRuns {
		t.Errorf("leaf was entered %d times, want %d", got, 2*kernelRuns)
	}
	if published, _ := filepath.Glob(filepath.Join(store, "afdo", "latest", "arm64", "vmlinux.llvm")); len(published) != 1 {
		t.Errorf("run published %v, want one profile", published)
	}
}

func TestRealKernelTracesGiveRows(t *testing.T) {
	t.Parallel()
	store := storeTraces(t, t.TempDir(), "kernel/perf-kernel.data", "kernel/perf-vmlinux.data")
	got := duckdb(t, fmt.Sprintf(`SELECT build_id, count(DISTINCT kind) FROM '%s/code/**/*.parquet' WHERE "binary" = '[kernel:_stext]/vmlinux' GROUP BY ALL ORDER BY ALL`, store))
	if want := "948da3c05fff6a515eab7b9dd416e30564b2ccf2,3\nd4eba24dde8ec63cbdf519e6b4008c4ecdcf1f49,3"; got != want {
		t.Errorf("got\n%s\nwant samples, ranges and branches of both kernels:\n%s", got, want)
	}
}
