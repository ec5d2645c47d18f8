package unwind

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// TestCompactTableAgreesWithCFI holds Chromium's table, and our reading of
// .debug_frame, against the rows that LLVM prints.
func TestCompactTableAgreesWithCFI(t *testing.T) {
	dwarfdump := testenv.Program(t, "llvm-dwarfdump-19", "llvm-dwarfdump")
	binary := testenv.Decompress(t, testenv.Shared(t, "chrome-table", "libpages.so.zst"))
	compact := must(os.ReadFile(testenv.Shared(t, "chrome-table", "libpages.so.unwind_cfi_32_v2")))
	path := filepath.Join(t.TempDir(), "libpages.so")
	if err := os.WriteFile(path, binary, 0o600); err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile(`(?m)^ +0x([0-9a-f]+): CFA=(\w+(?:\+\d+)?)`).FindAllStringSubmatch(testenv.Run(t, "", dwarfdump, "--debug-frame", path), -1)
	if len(rows) != 10_002 {
		t.Fatalf("got %d rows, want 10,002", len(rows))
	}
	table := must(Compile(Files{Binary: binary, CompactTable: compact}))
	for _, row := range rows {
		address, want := must(strconv.ParseUint(row[1], 16, 64)), "cfa="+strings.ToLower(row[2])+" "
		for i, source := range []rule.Source{rule.DebugFrame, rule.CompactTable} {
			// These two come just before .ARM.exidx, the last table.
			r := must(table.tables[len(table.tables)-3+i](address))
			if r == nil || r.Source != source || !strings.HasPrefix(r.Text(batch.Arch(table.abi.ID)), want) {
				t.Fatalf("%v at %#x: got %+v, want %s", source, address, r, want)
			}
		}
	}
}
