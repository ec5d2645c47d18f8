// Package ehabi owns the two tables that hold the unwind opcodes of 32-bit ARM:
// .ARM.exidx with .ARM.extab, and Chromium's compact table.
package ehabi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sort"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	entryBytes = 8
	cantUnwind = 1
	compactBit = 1 << 31
)

// Index is an .ARM.exidx table. Its rules hold in a function's body only, not in its prologue or epilogue.
type Index struct {
	Entries []byte
	Address uint64
	// Loaded gives the file's bytes from an address on.
	Loaded func(uint64) []byte
}

// target resolves the 31-bit relative address at a byte offset of the table.
func (x *Index) target(at int) uint64 {
	distance := int32(binary.LittleEndian.Uint32(x.Entries[at:])) << 1 >> 1
	return uint64(uint32(x.Address) + uint32(at) + uint32(distance))
}

// find returns the byte offset of the entry that covers address; it is negative if none does.
func (x *Index) find(address uint64) int {
	after := sort.Search(len(x.Entries)/entryBytes, func(i int) bool { return x.target(i*entryBytes)&^1 > address })
	return (after - 1) * entryBytes
}

// Start returns the address of the entry that covers an address.
func (x *Index) Start(address uint64) (uint64, bool) {
	if at := x.find(address); at >= 0 {
		return x.target(at) &^ 1, true
	}
	return 0, false
}

// Rule returns the rule at an address, or nil if there is none.
func (x *Index) Rule(address uint64) (*rule.Rule, error) {
	at := x.find(address)
	if at < 0 {
		return nil, nil
	}
	words := x.Entries[at+4 : at+8]
	first := binary.LittleEndian.Uint32(words)
	if first == cantUnwind {
		return nil, nil
	}
	if first&compactBit == 0 {
		words = x.Loaded(x.target(at + 4))
	}
	var r *rule.Rule
	opcodes, err := opcodesOf(words)
	if err == nil {
		r, err = compile(opcodes, rule.Exidx)
	}
	if err != nil {
		return nil, fmt.Errorf(".ARM.exidx at offset %#x: %w", at, err)
	}
	return r, nil
}

var errCutShort = errors.New("the entry reaches past the end")

// opcodesOf unpacks an entry's opcodes, which fill each word from its high byte down.
func opcodesOf(words []byte) ([]byte, error) {
	if len(words) < 4 {
		return nil, errCutShort
	}
	var skip, more int
	switch personality := words[3]; {
	case personality < 0x80:
		// The generic model: the address of a routine, then what GCC's and clang's routines expect.
		if words = words[4:]; len(words) < 4 {
			return nil, errCutShort
		}
		skip, more = 1, int(words[3])
	case personality == 0x80:
		skip = 1
	case personality <= 0x82:
		skip, more = 2, int(words[2])
	default:
		return nil, fmt.Errorf("unknown personality %d", personality&0x7f)
	}
	opcodes := make([]byte, 4+4*more)
	if len(words) < len(opcodes) {
		return nil, errCutShort
	}
	for i := range opcodes {
		opcodes[i] = words[i^3]
	}
	return opcodes[skip:], nil
}
