package disasm

import "encoding/binary"

// GCC and clang write a switch on arm64 in this way, with other instructions in between:
//
//	cmp  w0, #last
//	b.hi default
//	adrp x1, table
//	add  x1, x1, :lo12:table
//	ldrb w2, [x1, w0, uxtw]     // or ldrh, ldr or ldrsw
//	adr  x3, base
//	add  x2, x3, w2, sxtb #2    // or sxth or sxtw; clang has lsl #2, or no shift
//	br   x2

// encoding matches the instructions that have these bits under the mask.
type encoding struct{ mask, bits uint32 }

var (
	arm64AddRegister  = encoding{0xffc00000, 0x8b000000} // shifted left, or extended
	arm64AddImmediate = encoding{0xffc00000, 0x91000000}
	arm64ADR          = encoding{0x9f000000, 0x10000000}
	arm64ADRP         = encoding{0x9f000000, 0x90000000}
	arm64LoadIndexed  = encoding{0x3f200c00, 0x38200800}
	arm64Compare      = encoding{0x7fc0001f, 0x7100001f} // with an immediate
)

// writing narrows an encoding to the register in the lowest five bits of field.
func (e encoding) writing(field uint32) encoding { return encoding{e.mask | 31, e.bits | field&31} }

const (
	// arm64SignExtends is set in an ADD with sxtb, sxth or sxtw.
	arm64SignExtends = 1<<21 | 1<<15
	// nearJump is how many instructions back the parts of a switch are looked for.
	nearJump = 12
	// beforeLoop is the same for the table's address, which may be worked out before a loop.
	beforeLoop = 2000
)

// word is an arm64 instruction, with its index in the function. The zero value is one that was not found.
type word struct {
	index int
	bits  uint32
}

// lookBack finds the instructions that led up to a jump.
type lookBack struct {
	instructions []Instruction
	memory       Memory
}

// find returns the last instruction of an encoding within reach before an index.
func (l lookBack) find(e encoding, before, reach int) word {
	for i := before - 1; i >= max(before-reach, 0); i-- {
		if code := l.memory(l.instructions[i].Address); len(code) >= 4 && binary.LittleEndian.Uint32(code)&e.mask == e.bits {
			return word{i, binary.LittleEndian.Uint32(code)}
		}
	}
	return word{}
}

// table returns the bytes that a load indexes. Linkers may shorten ADRP and ADD to one ADR.
func (l lookBack) table(load word) []byte {
	adr := l.find(arm64ADR.writing(load.bits>>5), load.index, beforeLoop)
	low := l.find(arm64AddImmediate.writing(load.bits>>5), load.index, beforeLoop)
	if adr.bits != 0 && adr.index >= low.index {
		return l.memory(l.instructions[adr.index].Address + adrOffset(adr))
	}
	if page := l.find(arm64ADRP.writing(low.bits>>5), low.index, beforeLoop); page.bits != 0 {
		return l.memory(l.instructions[page.index].Address&^0xfff + adrOffset(page)<<12 + uint64(low.bits>>10&0xfff))
	}
	return nil
}

// arm64Cases returns the instructions that an indirect jump leads to. It returns none unless the whole
// pattern is there and every entry fits, since nearly any byte would pass for an entry.
func (f *Function) arm64Cases(jump int, memory Memory) (cases []int) {
	l := lookBack{f.Instructions, memory}
	br := l.find(encoding{}, jump+1, 1)
	add := l.find(arm64AddRegister.writing(br.bits>>5), jump, nearJump)
	adr := l.find(arm64ADR.writing(add.bits>>5), add.index, nearJump)
	load := l.find(arm64LoadIndexed.writing(add.bits>>16), add.index, nearJump)
	compare := l.find(arm64Compare, load.index, nearJump)
	if adr.bits == 0 || compare.bits == 0 {
		return nil
	}
	table, width, entries := l.table(load), 1<<(load.bits>>30), int(compare.bits>>10&0xfff)+1
	if width > 4 || len(table) < width*entries {
		return nil
	}
	base := f.Instructions[adr.index].Address + adrOffset(adr)
	signedEntries := width == 4 || add.bits&arm64SignExtends == arm64SignExtends
	for n := range entries {
		var entry [4]byte
		copy(entry[:], table[n*width:][:width])
		distance := uint64(binary.LittleEndian.Uint32(entry[:]))
		if signedEntries {
			distance = signed(uint32(distance), 8*width)
		}
		i, valid := f.startingAt(base + distance<<(add.bits>>10&7))
		if !valid {
			return nil
		}
		cases = append(cases, i)
	}
	return cases
}

// adrOffset returns the immediate of ADR or ADRP.
func adrOffset(w word) uint64 { return signed(w.bits>>5&0x7ffff<<2|w.bits>>29&3, 21) }
