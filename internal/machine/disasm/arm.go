package disasm

import (
	"encoding/binary"
	"math/bits"
)

// ARM's registers with a part in the flow of control.
const (
	armSP = 13
	armLR = 14
	armPC = 15
)

const conditionAlways = 14

func decodeARM(out []Instruction, span Span) []Instruction {
	for at := 0; at+4 <= len(span.Code); at += 4 {
		word := binary.LittleEndian.Uint32(span.Code[at:])
		in := Instruction{Address: span.Address + uint64(at), Size: 4, Conditional: word>>28 < conditionAlways}
		target := in.Address + 8 + 4*signed(word, 24)
		writesPC := word>>12&15 == armPC
		switch {
		case word&0xfe000000 == 0xfa000000: // BLX to Thumb code
			in.Kind, in.Target = Call, target+uint64(word>>23&2)
		case word>>28 == 15:
		case word&0x0f000000 == 0x0a000000: // B
			in.Kind, in.Target = Jump, target
		case word&0x0f000000 == 0x0b000000: // BL
			in.Kind, in.Target = Call, target
		case word&0x0ffffff0 == 0x012fff30: // BLX register
			in.Kind = IndirectCall
		case word&0x0ffffff0 == 0x012fff10, word&0x0ffffff0 == 0x01a0f000: // BX, MOV pc
			in.Kind = jumpThrough(word&15, armLR)
		case word&0x0e108000 == 0x08108000: // LDM with pc
			in.Kind = Return
		case word&0x0c500000 == 0x04100000 && writesPC && word&0x02000010 != 0x02000010: // LDR pc
			in.Kind = jumpThrough(word>>16&15, armSP)
		case word&0x0de00000 == 0x00800000 && writesPC: // ADD pc
			in.Kind = IndirectJump
		case word&0x0ff000f0 == 0x07f000f0: // UDF
			in.Kind = Trap
		case word == 0xe320f000, word == 0xe1a00000:
			in.Kind = Padding
		}
		out = append(out, in)
	}
	return out
}

// jumpThrough tells a return from another jump by the register that it uses.
func jumpThrough(register, ofReturns uint32) Kind {
	if register == ofReturns {
		return Return
	}
	return IndirectJump
}

func decodeThumb(out []Instruction, span Span) []Instruction {
	predicated := 0 // how many instructions of an IT block are left
	for at := 0; at+2 <= len(span.Code); {
		first := uint32(binary.LittleEndian.Uint16(span.Code[at:]))
		in := Instruction{Address: span.Address + uint64(at), Size: 2, Conditional: predicated > 0}
		predicated = max(predicated-1, 0)
		switch {
		case first >= 0xe800 && at+4 <= len(span.Code):
			in.Size = 4
			classifyWideThumb(&in, first, uint32(binary.LittleEndian.Uint16(span.Code[at+2:])))
		case first&0xff00 == 0xbf00 && first&15 != 0: // IT
			predicated = 4 - bits.TrailingZeros32(first)
		default:
			classifyNarrowThumb(&in, first)
		}
		out = append(out, in)
		at += int(in.Size)
	}
	return out
}

func classifyNarrowThumb(in *Instruction, half uint32) {
	pc := in.Address + 4
	switch {
	case half&0xff00 == 0xde00: // UDF
		in.Kind = Trap
	case half&0xf000 == 0xd000 && half>>8&15 < conditionAlways: // B<c>
		in.Kind, in.Conditional, in.Target = Jump, true, pc+2*signed(half, 8)
	case half&0xf800 == 0xe000: // B
		in.Kind, in.Target = Jump, pc+2*signed(half, 11)
	case half&0xf500 == 0xb100: // CBZ, CBNZ
		in.Kind, in.Conditional, in.Target = Jump, true, pc+uint64(half>>3&0x40|half>>2&0x3e)
	case half&0xff87 == 0x4780: // BLX register
		in.Kind = IndirectCall
	case half&0xff87 == 0x4700, half&0xff87 == 0x4687: // BX, MOV pc
		in.Kind = jumpThrough(half>>3&15, armLR)
	case half&0xff87 == 0x4487: // ADD pc
		in.Kind = IndirectJump
	case half&0xff00 == 0xbd00: // POP with pc
		in.Kind = Return
	case half == 0xbf00, half == 0x46c0:
		in.Kind = Padding
	}
}

func classifyWideThumb(in *Instruction, first, second uint32) {
	pc := in.Address + 4
	switch {
	case first&0xf800 == 0xf000 && second&0x8000 != 0:
		classifyThumbBranch(in, first, second)
	case first&0xfff0 == 0xe8d0 && second&0xffe0 == 0xf000: // TBB, TBH
		in.Kind = IndirectJump
		if first&15 == armPC {
			in.table, in.Target = thumbByteTable+tableKind(second>>4&1), pc
		}
	case (first&0xffd0 == 0xe890 || first&0xffd0 == 0xe910) && second&0x8000 != 0: // LDM with pc
		in.Kind = Return
	case first&0xff70 == 0xf850 && second>>12 == armPC: // LDR pc
		in.Kind = jumpThrough(first&15, armSP)
	}
}

// classifyThumbBranch decodes the group "branches and miscellaneous control".
func classifyThumbBranch(in *Instruction, first, second uint32) {
	pc := in.Address + 4
	sign, j1, j2 := first>>10&1, second>>13&1, second>>11&1
	far := 2 * signed(sign<<23|(j1^sign^1)<<22|(j2^sign^1)<<21|first&0x3ff<<11|second&0x7ff, 24)
	switch form := second & 0x5000; {
	case form == 0x5000: // BL
		in.Kind, in.Target = Call, pc+far
	case form == 0x4000: // BLX to ARM code
		in.Kind, in.Target = Call, pc&^3+far
	case form == 0x1000: // B.W
		in.Kind, in.Target = Jump, pc+far
	case first>>6&15 < conditionAlways: // B<c>.W
		in.Kind, in.Conditional = Jump, true
		in.Target = pc + 2*signed(sign<<19|j2<<18|j1<<17|first&0x3f<<11|second&0x7ff, 20)
	case first == 0xf3af && second == 0x8000:
		in.Kind = Padding
	case first&0xfff0 == 0xf7f0 && second&0xf000 == 0xa000: // UDF.W
		in.Kind = Trap
	}
}
