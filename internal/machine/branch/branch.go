// Package branch decodes the branch instructions of ARM's three instruction sets: A64, A32 and Thumb.
// The disassembler and the unwinder's code reader both use it.
//
// A load or a move whose destination is pc is no branch instruction. What it does depends on its operands, so the callers judge it.
package branch

// Kind says what a branch does.
type Kind uint8

// The kinds of branch.
const (
	None         Kind = iota // some other instruction
	Jump                     // B, to a fixed target, if its condition holds
	TestAndJump              // to a fixed target, or on to the next instruction: CBZ, CBNZ, TBZ, TBNZ and A64's B.cond
	Call                     // BL and BLX, to a fixed target
	JumpRegister             // BR and BX
	CallRegister             // BLR and BLX
	Return                   // RET, which only A64 has
)

// Always is the condition of a branch that is always taken.
const Always = 14

// Branch is one decoded instruction. It is small, so that it is returned in registers.
type Branch struct {
	Kind Kind
	// Operand is the condition code of a [Jump], or the register that holds the target of a [JumpRegister] or a [Return].
	Operand uint8
	flags   uint8
	// Distance is from the instruction's own address to a fixed target. See also [Branch.Target].
	Distance int32
}

const (
	switchesSet = 1 << iota
	reserved
)

// SwitchesSet reports whether a [Call] leads from A32 code to Thumb code, or back.
func (b Branch) SwitchesSet() bool { return b.flags&switchesSet != 0 }

// Reserved reports whether bits that the manual fixes have other values. Such a word is probably data.
func (b Branch) Reserved() bool { return b.flags&reserved != 0 }

// Target returns where the branch at an address leads. For a Thumb instruction, use [Branch.ThumbTarget].
func (b Branch) Target(address uint64) uint64 { return address + uint64(b.Distance) }

// ThumbTarget returns where the Thumb branch at an address leads. A32 code lies at multiples of four.
func (b Branch) ThumbTarget(address uint64) uint64 {
	if b.SwitchesSet() {
		return b.Target(address) &^ 3
	}
	return b.Target(address)
}

// signed returns the low bits of a field as a two's complement number.
func signed(field uint32, bits int) int32 { return int32(field) << (32 - bits) >> (32 - bits) }

// A64 decodes an arm64 instruction, as in the Arm reference manual for A-profile, chapter C4.
func A64(word uint32) Branch {
	switch {
	case word&0xfc000000 == 0x94000000: // BL
		return Branch{Kind: Call, Distance: 4 * signed(word, 26)}
	case word&0xfc000000 == 0x14000000: // B
		return Branch{Kind: Jump, Operand: Always, Distance: 4 * signed(word, 26)}
	case word&0xff000000 == 0x54000000: // B.cond
		return Branch{Kind: TestAndJump, Distance: 4 * signed(word>>5, 19)}
	case word&0x7e000000 == 0x34000000: // CBZ, CBNZ
		return Branch{Kind: TestAndJump, Distance: 4 * signed(word>>5, 19)}
	case word&0x7e000000 == 0x36000000: // TBZ, TBNZ
		return Branch{Kind: TestAndJump, Distance: 4 * signed(word>>5, 14)}
	case word&0xfe9f0000 == 0xd61f0000:
		return throughRegisterA64(word)
	default:
		return Branch{}
	}
}

// throughRegisterA64 decodes BR, BLR and RET, with or without pointer authentication.
func throughRegisterA64(word uint32) Branch {
	const linkRegister = 30
	b := Branch{Kind: [...]Kind{JumpRegister, CallRegister, Return, None}[word>>21&3], Operand: uint8(word >> 5 & 31)}
	switch {
	case word&0xfffffbff == 0xd65f0bff: // RETAA, RETAB
		b.Operand = linkRegister
	case word&0xf000 != 0, b.Kind == Return && word&0xfffffc1f != 0xd65f0000:
		b.flags = reserved
	}
	return b
}

// A32 decodes an ARM instruction, as in the ARMv7-A reference manual, chapter A5.
// Nearly every instruction has a condition in its top four bits; only a [Jump] reports it.
func A32(word uint32) Branch {
	const pcAhead = 8
	distance := pcAhead + 4*signed(word, 24)
	switch {
	case word&0xfe000000 == 0xfa000000: // BLX, whose bit 24 picks the halfword
		return Branch{Kind: Call, flags: switchesSet, Distance: distance + int32(word>>23&2)}
	case word&0x0f000000 == 0x0a000000: // B
		return Branch{Kind: Jump, Operand: uint8(word >> 28), Distance: distance}
	case word&0x0f000000 == 0x0b000000: // BL
		return Branch{Kind: Call, Distance: distance}
	case word&0x0ffffff0 == 0x012fff10: // BX
		return Branch{Kind: JumpRegister, Operand: uint8(word & 15)}
	case word&0x0ffffff0 == 0x012fff30: // BLX
		return Branch{Kind: CallRegister}
	default:
		return Branch{}
	}
}

// In Thumb code, pc reads as the instruction's address plus this.
const thumbPCAhead = 4

// Thumb16 decodes a 16-bit Thumb instruction, as in the ARMv7-A reference manual, section A6.2.
func Thumb16(half uint32) Branch {
	switch condition := uint8(half >> 8 & 15); {
	case half&0xf000 == 0xd000 && condition < Always: // B<c>
		return Branch{Kind: Jump, Operand: condition, Distance: thumbPCAhead + 2*signed(half, 8)}
	case half&0xf800 == 0xe000: // B
		return Branch{Kind: Jump, Operand: Always, Distance: thumbPCAhead + 2*signed(half, 11)}
	case half&0xf500 == 0xb100: // CBZ, CBNZ
		return Branch{Kind: TestAndJump, Distance: thumbPCAhead + int32(half>>3&0x40|half>>2&0x3e)}
	case half&0xff87 == 0x4700: // BX
		return Branch{Kind: JumpRegister, Operand: uint8(half >> 3 & 15)}
	case half&0xff87 == 0x4780: // BLX
		return Branch{Kind: CallRegister}
	default:
		return Branch{}
	}
}

// Thumb32 decodes a 32-bit Thumb instruction from its two halfwords, as in the ARMv7-A reference manual, section A6.3.4.
func Thumb32(first, second uint32) Branch {
	if first&0xf800 != 0xf000 || second&0x8000 == 0 {
		return Branch{}
	}
	sign, j1, j2 := first>>10&1, second>>13&1, second>>11&1
	i1, i2 := j1^sign^1, j2^sign^1
	far := thumbPCAhead + 2*signed(sign<<23|i1<<22|i2<<21|first&0x3ff<<11|second&0x7ff, 24)
	switch form, condition := second&0x5000, uint8(first>>6&15); {
	case form == 0x5000: // BL
		return Branch{Kind: Call, Distance: far}
	case form == 0x4000 && second&1 == 0: // BLX
		return Branch{Kind: Call, flags: switchesSet, Distance: far}
	case form == 0x4000:
		return Branch{Kind: Call, flags: switchesSet | reserved, Distance: far}
	case form == 0x1000: // B.W
		return Branch{Kind: Jump, Operand: Always, Distance: far}
	case condition < Always: // B<c>.W
		near := thumbPCAhead + 2*signed(sign<<19|j2<<18|j1<<17|first&0x3f<<11|second&0x7ff, 20)
		return Branch{Kind: Jump, Operand: condition, Distance: near}
	default:
		return Branch{}
	}
}
