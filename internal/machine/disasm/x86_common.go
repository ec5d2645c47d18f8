package disasm

import "encoding/binary"

// decodeCommon decodes the moves, arithmetic and direct branches of which 64-bit code mostly consists, several times
// faster than x86asm. It reports false for all else, for an instruction that may name a jump table, and near the end of code.
func decodeCommon(in *Instruction, code []byte) bool {
	if len(code) < maxX86Size {
		return false
	}
	at, wide := 0, false
	if code[0]&0xf0 == 0x40 {
		at, wide = 1, code[0]&8 != 0
	}
	opcode, operands := uint(code[at]), oneByteOperands[code[at]]
	if at++; opcode == 0x0f {
		opcode, operands, at = 0x0f00|uint(code[at]), twoByteOperands[code[at]], at+1
	}
	modRM, sib := code[at], code[at+1]
	kind, conditional := Plain, false
	switch {
	case opcode < 0x40 && opcode&7 < 6, 0x50 <= opcode && opcode < 0x60, 0x88 <= opcode && opcode < 0x8c, 0xb8 <= opcode && opcode < 0xc0: // Arithmetic, PUSH, POP and MOV.
	case opcode == 0x80, opcode == 0x81, opcode == 0x83, opcode == 0x84, opcode == 0x85, opcode&^9 == 0x0fb6: // Arithmetic, TEST, MOVZX and MOVSX.
	case opcode&^1 == 0xc6 && modRM>>3&7 == 0: // MOV of a constant.
	case opcode == 0x8d && modRM < 0xc0 && modRM&0xc7 != 5: // LEA, unless it is relative to RIP.
	case opcode == 0xe8:
		kind = Call
	case opcode == 0xe9, opcode == 0xeb:
		kind = Jump
	case opcode&^15 == 0x70, opcode&^15 == 0x0f80:
		kind, conditional = Jump, true
	default:
		return false
	}
	if operands == 'm' || operands == 'B' || operands == 'Z' {
		if hasNoBase := modRM&0xc7 == 4 && sib&7 == 5; hasNoBase {
			return false
		}
		at += operandSize(modRM, sib)
	}
	var immediate uint64
	switch {
	case operands == 'b', operands == 'B':
		immediate, at = signed(uint32(code[at]), 8), at+1
	case operands == 'v' && wide:
		at += 8
	case operands == 'v', operands == 'z', operands == 'Z':
		immediate, at = signed(binary.LittleEndian.Uint32(code[at:]), 32), at+4
	}
	if in.Size, in.Kind, in.Conditional = uint8(at), kind, conditional; kind != Plain {
		in.Target = in.End() + immediate
	}
	return true
}
