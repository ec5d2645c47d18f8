package disasm

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"
)

// endBranch begins ENDBR64 and ENDBR32, which x86asm does not know.
var endBranch = []byte{0xf3, 0x0f, 0x1e}

func decodeX86(out []Instruction, span Span) []Instruction {
	mode := 64
	if span.Set == X86Legacy {
		mode = 32
	}
	for at := 0; at < len(span.Code); {
		code := span.Code[at:]
		in := Instruction{Address: span.Address + uint64(at), Size: 1}
		if mode != 64 || !decodeCommon(&in, code) {
			decodeAny(&in, code, mode)
		}
		out = append(out, in)
		at += int(in.Size)
	}
	return out
}

// decodeAny leaves in as it is if code begins with no instruction.
func decodeAny(in *Instruction, code []byte, mode int) {
	if len(code) > len(endBranch) && bytes.HasPrefix(code, endBranch) {
		in.Size = uint8(len(endBranch) + 1)
	} else if size := vectorSize(code); mode == 64 && size > 0 {
		in.Size = uint8(size)
	} else if decoded, err := x86asm.Decode(code, mode); err == nil {
		in.Size = uint8(decoded.Len)
		classifyX86(in, &decoded)
	}
}

func classifyX86(in *Instruction, decoded *x86asm.Inst) {
	distance, direct := decoded.Args[0].(x86asm.Rel)
	if direct {
		in.Target = in.End() + uint64(int64(distance))
	}
	switch op := decoded.Op; {
	case op == x86asm.CALL && direct:
		in.Kind = Call
	case op == x86asm.CALL:
		in.Kind = IndirectCall
	case direct:
		in.Kind, in.Conditional = Jump, op != x86asm.JMP
	case op == x86asm.JMP:
		in.Kind = IndirectJump
	case op == x86asm.RET:
		in.Kind = Return
	case x86asm.CMOVA <= op && op <= x86asm.CMOVS:
		in.Conditional = true
	case op == x86asm.UD2, op == x86asm.HLT:
		in.Kind = Trap
	case op == x86asm.NOP, op == x86asm.INT && decoded.Len == 1:
		in.Kind = Padding
	}
	for _, argument := range decoded.Args[:2] {
		switch memory, ok := argument.(x86asm.Mem); {
		case !ok:
		case decoded.Op == x86asm.LEA && memory.Base == x86asm.RIP:
			in.table, in.Target = x86Table, in.End()+signed(uint32(memory.Disp), 32)
		case memory.Base == 0 && memory.Scale == 8:
			in.table, in.Target = x86Table, uint64(memory.Disp)
		}
	}
}

// vectorSize returns the size of a VEX or EVEX instruction, or 0 if code begins with neither.
// None of them branches, and their layout is regular, so even those newer than x86asm are measured right.
func vectorSize(code []byte) int {
	var padded [16]byte
	copy(padded[:], code)
	var size int
	var opcodeMap byte
	switch padded[0] {
	case 0xc5:
		size, opcodeMap = 2, 1
	case 0xc4:
		size, opcodeMap = 3, padded[1]&0x1f
	case 0x62:
		size, opcodeMap = 4, padded[1]&7
	default:
		return 0
	}
	opcode := padded[size]
	size++
	if vzero := opcodeMap == 1 && opcode == 0x77; !vzero {
		size += operandSize(padded[size], padded[size+1])
	}
	if opcodeMap == 3 || opcodeMap == 1 && (opcode&^3 == 0x70 || opcode == 0xc2 || 0xc4 <= opcode && opcode <= 0xc6) {
		size++ // an immediate byte
	}
	return min(size, len(code))
}

// operandSize returns the size of a ModRM byte with the SIB byte and the displacement that it calls for.
func operandSize(modRM, sib byte) int {
	mod, base, size := modRM>>6, modRM&7, 1
	if mod != 3 && base == 4 {
		base, size = sib&7, 2
	}
	switch {
	case mod == 1:
		return size + 1
	case mod == 2, mod == 0 && base == 5:
		return size + 4
	default:
		return size
	}
}
