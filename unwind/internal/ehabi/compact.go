package ehabi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sort"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// A page of the compact table holds 1<<pageBits instructions of two bytes.
const pageBits = 16

// Compact is Chromium's unwind_cfi_32_v2 table. Its rules are exact in prologues, but not in epilogues.
type Compact struct {
	pages, functions, offsets, instructions []byte
}

// ParseCompact reads the header of a compact table, and keeps referring to data.
func ParseCompact(data []byte) (*Compact, error) {
	const headerBytes = 32
	if len(data) < headerBytes {
		return nil, errors.New("compact table: shorter than its header")
	}
	c := &Compact{}
	for i, part := range [...]struct {
		into *[]byte
		unit uint64
	}{{&c.pages, 4}, {&c.functions, 4}, {&c.offsets, 1}, {&c.instructions, 1}} {
		start := uint64(binary.LittleEndian.Uint32(data[8*i:]))
		end := start + part.unit*uint64(binary.LittleEndian.Uint32(data[8*i+4:]))
		if start < headerBytes || end > uint64(len(data)) {
			return nil, fmt.Errorf("compact table: part %d lies outside the file", i+1)
		}
		*part.into = data[start:end]
	}
	return c, nil
}

// firstOf returns the index of the first function that starts in a page or after it.
func (c *Compact) firstOf(page int) int {
	count := len(c.functions) / 4
	if page >= len(c.pages)/4 {
		return count
	}
	return int(min(binary.LittleEndian.Uint32(c.pages[4*page:]), uint32(count)))
}

func (c *Compact) startOf(function int) uint64 {
	return uint64(binary.LittleEndian.Uint16(c.functions[4*function:]))
}

// function finds the function that holds a byte offset of .text. It returns the
// distance into it, in units of two bytes, and its index into the offsets table.
func (c *Compact) function(offset uint64) (distance uint64, index int, ok bool) {
	unit := offset >> 1
	if unit>>pageBits >= uint64(len(c.pages)/4) {
		return 0, 0, false
	}
	page, position := int(unit>>pageBits), unit&(1<<pageBits-1)
	first := c.firstOf(page)
	function := first - 1 + sort.Search(c.firstOf(page+1)-first, func(i int) bool { return c.startOf(first+i) > position })
	if function < 0 {
		return 0, 0, false
	}
	startPage := sort.Search(page+1, func(p int) bool { return c.firstOf(p) > function }) - 1
	if startPage < 0 {
		return 0, 0, false
	}
	start := uint64(startPage)<<pageBits | c.startOf(function)
	return unit - start, int(binary.LittleEndian.Uint16(c.functions[4*function+2:])), true
}

// Rule returns the rule at a byte offset of .text, or nil if there is none.
func (c *Compact) Rule(offset uint64) (*rule.Rule, error) {
	distance, index, ok := c.function(offset)
	if !ok {
		return nil, nil
	}
	for pairs := c.offsets[min(index, len(c.offsets)):]; ; {
		from, n := binary.Uvarint(pairs)
		at, m := binary.Uvarint(pairs[max(n, 0):])
		if n <= 0 || m <= 0 || at >= uint64(len(c.instructions)) {
			return nil, fmt.Errorf("compact table: damaged offsets at index %d", index)
		}
		if pairs = pairs[n+m:]; from > distance {
			continue
		}
		r, err := compile(c.instructions[at:], rule.CompactTable)
		if err != nil {
			return nil, fmt.Errorf("compact table: instructions at index %d: %w", at, err)
		}
		return r, nil
	}
}
