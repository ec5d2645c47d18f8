package v8

import (
	"encoding/binary"
	"math"
	"sort"
)

// position is V8's SourcePosition.
type position uint64

// offset returns the index of a character in the script. Generated code has none.
func (p position) offset() (uint32, bool) {
	const external = 1
	plusOne := uint32(p >> 1 & (1<<30 - 1))
	return plusOne - 1, p&external == 0 && plusOne != 0
}

// inlining returns the index of the inlined call that the position lies in, or -1.
func (p position) inlining() int { return int(uint16(p>>31)) - 1 }

// positionEntry gives the position of the code from its offset up to the next entry's.
type positionEntry struct {
	offset   int32
	position position
}

const positionEntryBytes = 16

// positionTable is sorted by offset.
type positionTable []positionEntry

// decodePositions reads a source position table, as far as it is valid. Each entry is two zigzag varints, both
// differences from the entry before. The first is for the offset, and is complemented unless a statement starts there.
func decodePositions(data []byte) (table positionTable) {
	offset, current := int64(-1), position(0) // A function's entry comes before its first bytecode.
	for {
		step, n := binary.Varint(data)
		if n <= 0 {
			return table
		}
		difference, m := binary.Varint(data[n:])
		if step = max(step, ^step); m <= 0 || step > math.MaxInt32-1-offset {
			return table
		}
		data, offset, current = data[n+m:], offset+step, current+position(difference)
		table = table.with(int32(offset), current)
	}
}

// with adds an entry at the end, unless it says nothing new.
func (t positionTable) with(offset int32, p position) positionTable {
	if len(t) > 0 && t[len(t)-1].offset == offset {
		t = t[:len(t)-1]
	}
	if len(t) > 0 && t[len(t)-1].position == p {
		return t
	}
	return append(t, positionEntry{offset, p})
}

// find returns the position at an offset, and the offsets that share it. Before the first entry, the position is 0.
func (t positionTable) find(offset int32) (p position, start, limit int32) {
	next := sort.Search(len(t), func(i int) bool { return t[i].offset > offset })
	limit = math.MaxInt32
	if next < len(t) {
		limit = t[next].offset
	}
	if next > 0 {
		p, start = t[next-1].position, max(t[next-1].offset, 0)
	}
	return p, start, limit
}

// operandWidths counts the rows of the table of bytecode sizes: plain, wide and extra wide.
const operandWidths = 3

// baselinePositions turns the positions of a function's bytecode into those of its baseline code.
// lengths is a varint for the machine code of the prologue, and then one for that of each bytecode.
func baselinePositions(source positionTable, bytecode, sizes, lengths []byte) (table positionTable) {
	var pc uint64
	for at := 0; at < len(bytecode); {
		length, n := binary.Uvarint(lengths)
		size := bytecodeSize(bytecode[at:], sizes)
		if n <= 0 || size == 0 || length > math.MaxInt32-pc {
			return nil
		}
		p, _, _ := source.find(int32(at))
		lengths, pc, at = lengths[n:], pc+length, at+size
		table = table.with(int32(pc), p)
	}
	return table
}

// bytecodeSize returns the size of the first instruction, or 0. Opcodes 0 and 1 are prefixes that widen the operands.
func bytecodeSize(bytecode, sizes []byte) int {
	opcodes := len(sizes) / operandWidths
	row, prefix := 0, 0
	if bytecode[0] < operandWidths-1 && len(bytecode) > 1 {
		row, prefix = int(bytecode[0])+1, 1
	}
	opcode := int(bytecode[prefix])
	if opcode >= opcodes {
		return 0
	}
	return prefix + int(sizes[row*opcodes+opcode])
}
