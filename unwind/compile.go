package unwind

import (
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// compile chooses the rule for one position.
func (t *Table) compile(offset uint64, exact bool) site {
	if t.abi == &rule.ARM {
		offset &^= 1
	}
	if !exact {
		offset--
	}
	address, ok := t.layout.Address(elfimage.FileOffset(offset))
	if !ok {
		return site{noCall: true}
	}
	return site{rule: t.fromTables(uint64(address), !exact)}
}
