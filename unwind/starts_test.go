package unwind

import (
	"bytes"
	"debug/elf"
	"testing"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestFunctionStartNeedsNoSymbols(t *testing.T) {
	for _, arch := range []batch.Arch{x86, arm64, batch.Arch_ARCH_ARM} {
		file := example(arch)
		image := must(elf.NewFile(bytes.NewReader(file)))
		symbols, symbolTable := must(image.Symbols()), image.Section(".symtab")
		clear(file[symbolTable.Offset:][:symbolTable.Size])
		file = bytes.ReplaceAll(file, []byte(".debug_frame"), []byte(".other_frame"))
		table, right, all := must(Compile(Files{Binary: file})), 0, 0
		for _, symbol := range symbols {
			if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC || symbol.Size < 32 {
				continue
			}
			want := symbol.Value
			if arch == batch.Arch_ARCH_ARM {
				want &^= 1
			}
			all++
			if got, _ := table.FunctionStart(want + symbol.Size/2&^3); got == want {
				right++
			}
		}
		t.Logf("%s: %d of %d", arch.Name(), right, all)
		if all == 0 || right < all-1 || arch != batch.Arch_ARCH_ARM && right < all {
			t.Errorf("%s: %d of %d starts are right", arch.Name(), right, all)
		}
	}
}
