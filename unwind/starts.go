package unwind

import (
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
)

// FunctionStart returns where the function that holds an ELF address begins. It needs no symbols,
// so it tells which addresses of a stripped binary belong together. found is false where no table covers the address.
// On 32-bit ARM the answer may be an estimate: few functions there have a table entry of their own.
func (t *Table) FunctionStart(address uint64) (start uint64, found bool) {
	t.report(elfimage.Guard(func() error { start, found = t.functionStart(address); return nil }))
	return start, found
}

func (t *Table) functionStart(address uint64) (start uint64, found bool) {
	for _, startOf := range t.starts {
		if start, found = startOf(address); found {
			return start, true
		}
	}
	if t.abi != &machine.ARM || t.code == nil {
		return 0, false
	}
	// Linkers merge equal neighbours in .ARM.exidx, so an entry may cover several functions.
	if t.exidx != nil {
		start, found = t.exidx.Start(address)
	}
	if entry, ok := t.code.LikelyEntryARM(address, start); ok {
		return entry, true
	}
	return start, found
}
