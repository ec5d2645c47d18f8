package disasm

import (
	"encoding/binary"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

func decodeARM64(out []Instruction, span Span) []Instruction {
	for at := 0; at+4 <= len(span.Code); at += 4 {
		in := Instruction{Address: span.Address + uint64(at), Size: 4}
		word := binary.LittleEndian.Uint32(span.Code[at:])
		switch b := branch.A64(word); {
		case b.Kind != branch.None:
			in.setBranch(b, b.Target(in.Address), machine.NoRegister)
			if in.Kind == IndirectJump {
				in.table = arm64Table
			}
		case word&0xfeff0000 == 0xd67f0000: // Unallocated, beside BR, BLR and RET.
			in.Kind = Trap
		case word&0xffe0001f == 0xd4200000, word>>16 == 0: // BRK, UDF
			in.Kind = Trap
		case word&0x3fe00c00 == 0x1a800000, word&0xff200c00 == 0x1e200c00: // CSEL, FCSEL
			in.Conditional = true
		case word == 0xd503201f:
			in.Kind = Padding
		}
		out = append(out, in)
	}
	return out
}
