package disasm

import (
	"encoding/binary"
	"math/bits"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

// ARM's registers with a part in the flow of control.
const (
	armSP = 13
	armLR = 14
	armPC = 15
)

// setBranch classifies a branch instruction. A jump through the register ofReturns counts as a return.
func (in *Instruction) setBranch(b branch.Branch, target uint64, ofReturns uint32) {
	switch b.Kind {
	case branch.Jump:
		in.Kind, in.Target = Jump, target
		in.Conditional = in.Conditional || b.Operand != branch.Always
	case branch.TestAndJump:
		in.Kind, in.Target, in.Conditional = Jump, target, true
	case branch.Call:
		in.Kind, in.Target = Call, target
	case branch.JumpRegister:
		in.Kind = jumpThrough(uint32(b.Operand), ofReturns)
	case branch.CallRegister:
		in.Kind = IndirectCall
	case branch.Return:
		in.Kind = Return
	}
}

func decodeARM(out []Instruction, span Span) []Instruction {
	for at := 0; at+4 <= len(span.Code); at += 4 {
		word := binary.LittleEndian.Uint32(span.Code[at:])
		in := Instruction{Address: span.Address + uint64(at), Size: 4, Conditional: word>>28 < branch.Always}
		writesPC := word>>12&15 == armPC
		switch b := branch.A32(word); {
		case word>>28 == 15 && !b.SwitchesSet(): // Of the instructions without a condition, only BLX branches.
		case b.Kind != branch.None:
			in.setBranch(b, b.Target(in.Address), armLR)
		case word&0x0ffffff0 == 0x01a0f000: // MOV pc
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
		in.expectWordTable()
		if word&0x0e1f0000 == 0x061f0000 && in.Kind == IndirectJump { // LDR pc, [pc, ...] reads from past the next instruction.
			in.Target += 4
		}
		out = append(out, in)
	}
	return out
}

// expectWordTable notes that a table may follow an indirect jump, which is where compilers put it.
func (in *Instruction) expectWordTable() {
	if in.Kind == IndirectJump && in.table == noTable {
		in.table, in.Target = armWordTable, (in.End()+3)&^3
	}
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
		in.expectWordTable()
		out = append(out, in)
		at += int(in.Size)
	}
	return out
}

func classifyNarrowThumb(in *Instruction, half uint32) {
	switch b := branch.Thumb16(half); {
	case b.Kind != branch.None:
		in.setBranch(b, b.ThumbTarget(in.Address), armLR)
	case half&0xff00 == 0xde00: // UDF
		in.Kind = Trap
	case half&0xff87 == 0x4687: // MOV pc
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
	switch b := branch.Thumb32(first, second); {
	case b.Kind != branch.None:
		in.setBranch(b, b.ThumbTarget(in.Address), armLR)
	case first&0xfff0 == 0xe8d0 && second&0xffe0 == 0xf000: // TBB, TBH
		in.Kind = IndirectJump
		if first&15 == armPC {
			in.table, in.Target = thumbByteTable+tableKind(second>>4&1), pc
		}
	case (first&0xffd0 == 0xe890 || first&0xffd0 == 0xe910) && second&0x8000 != 0: // LDM with pc
		in.Kind = Return
	case first&0xff70 == 0xf850 && second>>12 == armPC: // LDR pc
		in.Kind = jumpThrough(first&15, armSP)
	case first == 0xf3af && second == 0x8000:
		in.Kind = Padding
	case first&0xfff0 == 0xf7f0 && second&0xf000 == 0xa000: // UDF.W
		in.Kind = Trap
	}
}
