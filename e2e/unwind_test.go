package e2e

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestCorpusMeetsEveryUnwindingTarget(t *testing.T) {
	testenv.Program(t, "zstd")
	report := testenv.Run(t, "", testenv.Program(t, "python3"), testenv.Shared(t, "corpus", "score"), program(t))
	wantText(t, report, "19 of 19 targets met")
}

func TestScrubbingChangesNoStack(t *testing.T) {
	captures, err := filepath.Glob(filepath.Join(testenv.Shared(t, "corpus"), "*", "perf.data.zst"))
	if err != nil || len(captures) == 0 {
		t.Fatalf("found no captures: %v", err)
	}
	for _, path := range captures {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			capture, symbols := testenv.Corpus(t, name)
			if scrubbed := physicalStacks(t, capture, symbols); scrubbed == "" || scrubbed != physicalStacks(t, capture, symbols, "--keep-stack-bytes") {
				t.Error("the stacks differ")
			}
		})
	}
}

func TestCompactTableAloneGivesRules(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "armv7-thumb-clang")
	orders := filepath.Join(symbols, "opt", "orders", "orders")
	hideUnwindTables(t, symbols)
	table, err := os.ReadFile(testenv.Shared(t, "chrome-table", "orders.unwind_cfi_32_v2"))
	if err == nil {
		err = os.WriteFile(orders+".unwind_cfi_32_v2", table, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	wantWholeStacks(t, physicalStacks(t, capture, symbols), 1420)
	explained := fleetprof(t, "stacks", capture, "--symbols", symbols, "--explain=render_invoice").stdout
	for line := range strings.Lines(explained) {
		if strings.HasPrefix(strings.TrimSpace(line), "main ") {
			wantText(t, line, "compact table")
		}
	}
	wantText(t, explained, " main ")
}

func TestCodeAloneGivesWholeStacks(t *testing.T) {
	for name, least := range map[string]int{"armv7-thumb-gcc": 1420, "armv7-arm-nopie": 1420, "arm64-pac": 1430, "x86-64-gcc": 1445} {
		t.Run(name, func(t *testing.T) {
			capture, symbols := testenv.Corpus(t, name)
			hideUnwindTables(t, symbols)
			wantWholeStacks(t, physicalStacks(t, capture, symbols), least)
			explained := fleetprof(t, "stacks", capture, "--symbols", symbols, "--explain=render_invoice").stdout
			if !strings.Contains(explained, "code ahead") || strings.Contains(explained, "_frame") || strings.Contains(explained, "exidx") {
				t.Errorf("want no rule from a table in:\n%s", explained)
			}
		})
	}
}

// Debian's x86-64 libc keeps no frame pointer, so chains end at its call of main.
func TestFramePointerChainThatReachesMainIsWhole(t *testing.T) {
	capture, symbols := testenv.Corpus(t, "x86-64-fp")
	got := fleetprof(t, "stacks", capture, "--symbols", symbols)
	var whole, all float64
	for line := range strings.Lines(got.stdout) {
		count, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		root, _, _ := strings.Cut(line, ";")
		if all += count; slices.Contains([]string{"__libc_start_call_main", "start_thread", "_start", "_dl_start_user"}, root) {
			whole += count
		}
	}
	var reported float64
	_, summary, _ := strings.Cut(got.stderr, "Whole stacks: ")
	// The summary rounds to a tenth.
	if _, err := fmt.Sscanf(summary, "%f%%", &reported); err != nil || whole == 0 || math.Abs(reported-100*whole/all) > 0.1 {
		t.Errorf("%v of %v chains reach a root, but the summary says:\n%s", whole, all, got.stderr)
	}
}

func physicalStacks(t *testing.T, capture, symbols string, flags ...string) string {
	t.Helper()
	return fleetprof(t, append([]string{"stacks", capture, "--symbols", symbols, "--no-inline", "--no-demangle"}, flags...)...).stdout
}

// wantWholeStacks holds folded stacks against the call graph of the corpus's program.
func wantWholeStacks(t *testing.T, folded string, least int) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "stacks.folded")
	if err := os.WriteFile(path, []byte(folded), 0o600); err != nil {
		t.Fatal(err)
	}
	corpus := testenv.Shared(t, "corpus")
	verdict := testenv.Run(t, corpus, testenv.Program(t, "python3"), "check-stacks", "workload/edges.txt", path)
	var samples, complete, truncated, wrong int
	_, err := fmt.Sscanf(verdict, "samples %d complete %d truncated %d wrong %d", &samples, &complete, &truncated, &wrong)
	if t.Log(verdict); err != nil || complete < least || wrong > 0 {
		t.Errorf("want %d whole stacks and none wrong", least)
	}
}

// hideUnwindTables renames the unwind sections of every ELF file below a folder, and removes their segments.
func hideUnwindTables(t *testing.T, folder string) {
	t.Helper()
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		file, err := elf.NewFile(bytes.NewReader(data))
		if err != nil {
			return err
		}
		first, size := uint64(binary.LittleEndian.Uint32(data[28:])), uint64(32)
		if file.Class == elf.ELFCLASS64 {
			first, size = binary.LittleEndian.Uint64(data[32:]), 56
		}
		for i, segment := range file.Progs {
			if segment.Type == elf.PT_ARM_EXIDX || segment.Type == elf.PT_GNU_EH_FRAME {
				binary.LittleEndian.PutUint32(data[first+uint64(i)*size:], uint32(elf.PT_NULL))
			}
		}
		for _, name := range []string{".eh_frame", ".debug_frame", ".ARM.exidx"} {
			data = bytes.ReplaceAll(data, []byte(name), []byte(".x"+name[2:]))
		}
		return os.WriteFile(path, data, 0o600)
	})
	if err != nil {
		t.Fatal(err)
	}
}
