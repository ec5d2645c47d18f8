package ehabi

import (
	"encoding/binary"
	"fmt"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	sp = 13
	lr = 14
	pc = 15

	// Larger frames than this would overflow a rule's offsets.
	maxFrameBytes = 1 << 30
	// An .ARM.extab entry has at most 255 words of opcodes after its first.
	maxOpcodeBytes = 1024
)

// unwinder runs opcodes on places instead of values, so that the result is a rule.
type unwinder struct {
	vsp       rule.Place
	registers [16]rule.Place
	// Some registers were popped from a stack whose address was itself loaded.
	// Their offsets count from that address until the CFA is known.
	switched bool
	opcodes  []byte
	bad      bool
}

// compile turns unwind opcodes (EHABI, section 10.3) into a rule. It returns nil if they refuse to unwind.
func compile(opcodes []byte, source rule.Source) (*rule.Rule, error) {
	u := unwinder{vsp: rule.In(sp), opcodes: opcodes[:min(len(opcodes), maxOpcodeBytes)]}
	for n := range u.registers {
		u.registers[n] = rule.In(uint8(n))
	}
	for len(u.opcodes) > 0 {
		op := u.next()
		if op == 0xb0 {
			break
		}
		if op == 0x80 && len(u.opcodes) > 0 && u.opcodes[0] == 0 {
			return nil, nil
		}
		if u.run(op); u.bad {
			return nil, fmt.Errorf("bad unwind opcode %#02x", op)
		}
	}
	return u.rule(source), nil
}

func (u *unwinder) rule(source rule.Source) *rule.Rule {
	// A table that was made for other code is common enough on ARM to be worth the check.
	r := &rule.Rule{Source: source, Guessed: true, CFA: u.vsp}
	for n, place := range u.registers {
		if place.Base == rule.CFA {
			u.registers[n].Offset -= u.vsp.After
		}
	}
	saved := u.registers[:lr]
	if r.Return = u.registers[pc]; r.Return == rule.In(pc) {
		r.Return = u.registers[lr]
	} else {
		// Only a saved context holds pc, lr and sp all at once.
		saved, r.Signal = u.registers[:pc], u.vsp.Load && u.registers[lr] != rule.In(lr)
		r.Guessed = !r.Signal
	}
	for n, place := range saved {
		if n != sp && place != rule.In(uint8(n)) {
			r.Saved = append(r.Saved, rule.Saved{Register: uint8(n), Place: place})
		}
	}
	return r.Finish()
}

func (u *unwinder) next() byte {
	if len(u.opcodes) == 0 {
		u.bad = true
		return 0
	}
	op := u.opcodes[0]
	u.opcodes = u.opcodes[1:]
	return op
}

// nextMask reads an operand that is a mask of four registers.
func (u *unwinder) nextMask() uint16 {
	mask := u.next()
	u.bad = u.bad || mask == 0 || mask > 0xf
	return uint16(mask)
}

func (u *unwinder) run(op byte) {
	low3 := int32(op & 7)
	switch {
	case op < 0x40:
		u.advance(int32(op)<<2 + 4)
	case op < 0x80:
		u.advance(-int32(op&0x3f)<<2 - 4)
	case op < 0x90:
		u.pop(uint16(op&0xf)<<12 | uint16(u.next())<<4)
	case op < 0xa0 && op&0xf != sp && op&0xf != pc:
		u.moveTo(u.registers[op&0xf])
	case op >= 0xa0 && op < 0xb0:
		u.pop((2<<low3-1)<<4 | uint16(op&8)<<(lr-3))
	case op == 0xb1:
		u.pop(u.nextMask())
	case op == 0xb2:
		words, n := binary.Uvarint(u.opcodes)
		if u.bad = n <= 0 || words > maxFrameBytes/4; !u.bad {
			u.opcodes = u.opcodes[n:]
			u.advance(0x204 + int32(words)<<2)
		}
	case op == 0xb3: // VFP registers saved by FSTMFDX, which adds a word.
		u.advance(8*int32(u.next()&0xf) + 12)
	case op == 0xb4: // The return address authentication code.
		u.advance(4)
	case op == 0xb5: // The modifier for that code; nothing is popped.
	case op >= 0xb8 && op < 0xc0: // VFP, by FSTMFDX.
		u.advance(8*low3 + 12)
	case op >= 0xc0 && op < 0xc6, op >= 0xd0 && op < 0xd8: // iWMMXt data registers, and VFP by VPUSH.
		u.advance(8*low3 + 8)
	case op == 0xc6, op == 0xc8, op == 0xc9: // The same, with a range.
		u.advance(8*int32(u.next()&0xf) + 8)
	case op == 0xc7: // iWMMXt control registers.
		for mask := u.nextMask(); mask != 0; mask &= mask - 1 {
			u.advance(4)
		}
	default:
		u.bad = true
	}
}

func (u *unwinder) advance(bytes int32) {
	offset := &u.vsp.Offset
	if u.vsp.Load {
		offset = &u.vsp.After
	}
	sum := int64(*offset) + int64(bytes)
	*offset, u.bad = int32(sum), u.bad || sum > maxFrameBytes || sum < -maxFrameBytes
}

func (u *unwinder) moveTo(place rule.Place) {
	u.vsp, u.bad = place, u.bad || u.switched
}

func (u *unwinder) pop(mask uint16) {
	for n := range u.registers {
		if mask&(1<<n) == 0 {
			continue
		}
		if u.registers[n] = rule.At(u.vsp.Base, u.vsp.Offset); u.vsp.Load {
			u.registers[n], u.switched = rule.At(rule.CFA, u.vsp.After), true
		}
		u.advance(4)
	}
	if mask&(1<<sp) != 0 {
		u.moveTo(u.registers[sp])
	}
}
