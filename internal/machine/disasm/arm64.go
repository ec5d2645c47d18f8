package disasm

import "encoding/binary"

func decodeARM64(out []Instruction, span Span) []Instruction {
	for at := 0; at+4 <= len(span.Code); at += 4 {
		in := Instruction{Address: span.Address + uint64(at), Size: 4}
		switch word := binary.LittleEndian.Uint32(span.Code[at:]); {
		case word&0xfc000000 == 0x14000000: // B
			in.Kind, in.Target = Jump, in.Address+4*signed(word, 26)
		case word&0xfc000000 == 0x94000000: // BL
			in.Kind, in.Target = Call, in.Address+4*signed(word, 26)
		case word&0xff000000 == 0x54000000, word&0x7e000000 == 0x34000000: // B.cond, CBZ, CBNZ
			in.Kind, in.Conditional, in.Target = Jump, true, in.Address+4*signed(word>>5, 19)
		case word&0x7e000000 == 0x36000000: // TBZ, TBNZ
			in.Kind, in.Conditional, in.Target = Jump, true, in.Address+4*signed(word>>5, 14)
		case word&0xfe9f0000 == 0xd61f0000: // BR, BLR and RET, with or without pointer authentication
			in.Kind = [...]Kind{IndirectJump, IndirectCall, Return, Trap}[word>>21&3]
		case word&0xffe0001f == 0xd4200000, word>>16 == 0: // BRK, UDF
			in.Kind = Trap
		case word == 0xd503201f:
			in.Kind = Padding
		}
		out = append(out, in)
	}
	return out
}
