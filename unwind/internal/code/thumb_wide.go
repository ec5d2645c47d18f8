package code

import (
	"math/bits"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

// The 32-bit Thumb instructions, as in the ARMv7-A reference manual, section A6.3.
// The first halfword is the high one.

func (s *search) runWide(word uint32) {
	rn := field(word, 19, 16)
	switch {
	case word&0xfe400000 == 0xe8000000:
		mode := field(word, 24, 23)
		if s.ended = mode == 0 || mode == 3 || isSet(word, armSP); !s.ended {
			s.transferList(rn, word&0xffff, isSet(word, 20), mode == 1, mode == 2, isSet(word, 21))
		}
	case word&0xfe400000 == 0xe8400000:
		s.runDualOrExclusive(word)
	case word&0xfe000000 == 0xea000000:
		var operand value
		if field(word, 5, 4) == 0 {
			operand = s.get(word & 15).shifted(uint8(field(word, 14, 12)<<2 | field(word, 7, 6)))
		}
		s.runWideArithmetic(word, operand)
	case word&0xec000000 == 0xec000000:
		s.coprocessor(word)
	case word&0xf8008000 == 0xf0008000:
		s.runWideBranch(word)
	case word&0xfa000000 == 0xf0000000:
		s.runWideArithmetic(word, number(int32(expandImmediate(immediate12(word)))))
	case word&0xfa000000 == 0xf2000000:
		s.runPlainImmediate(word)
	case word&0xff100000 == 0xf9000000:
		s.vectorTransfer(word)
	case word&0xfe000000 == 0xf8000000:
		s.runWideTransfer(word)
	case word&0xff800000 == 0xfb800000 && field(word, 7, 4) != 15: // Long multiplies.
		s.clobber(field(word, 15, 12), field(word, 11, 8))
	default: // Shifts, extensions, multiplies and divisions.
		s.clobber(field(word, 11, 8))
	}
}

func immediate12(word uint32) uint32 {
	return field(word, 26, 26)<<11 | field(word, 14, 12)<<8 | word&0xff
}

func expandImmediate(code uint32) uint32 {
	if code>>10 != 0 {
		return bits.RotateLeft32(0x80|code&0x7f, -int(code>>7))
	}
	return code & 0xff * [...]uint32{1, 0x00010001, 0x01000100, 0x01010101}[code>>8]
}

func (s *search) runDualOrExclusive(word uint32) {
	rn, rt, rt2, load := field(word, 19, 16), field(word, 15, 12), field(word, 11, 8), isSet(word, 20)
	switch before, up, writeBack := isSet(word, 24), isSet(word, 23), isSet(word, 21); {
	case before || writeBack:
		s.transfer(s.offsetFrom(rn, 4*(word&0xff), up, before, writeBack), load, rt, rt2)
	case up && load && field(word, 15, 5) == 0x780: // TBB and TBH
		table := s.loadFixed(element(s.read(rn), value{}, 0), int8(1+field(word, 4, 4)))
		s.jump(sum(s.read(armPC), table.shifted(1)), false)
	case up && load && field(word, 7, 4) == 7: // LDREXD
		s.clobber(rt, rt2)
	case load:
		s.clobber(rt)
	case up: // Exclusive stores give a status.
		s.clobber(word & 15)
	default:
		s.clobber(rt2)
	}
}

func (s *search) runWideArithmetic(word uint32, operand value) {
	const orr, orn, add, sub = 2, 3, 8, 13
	rn, rd, operation := field(word, 19, 16), field(word, 11, 8), field(word, 24, 21)
	switch {
	case rd == armPC: // A comparison or a test.
		if s.ended = !isSet(word, 20); operation == sub && operand.kind == constant {
			s.compared(uint32(operand.n))
		}
	case operation == orr && rn == armPC:
		s.set(rd, operand)
	case operation == orn && rn == armPC && operand.kind == constant:
		s.set(rd, number(^operand.n))
	case operation == add:
		s.set(rd, sum(s.get(rn), operand))
	case operation == sub:
		s.set(rd, difference(s.get(rn), operand))
	default:
		s.clobber(rd)
	}
}

func (s *search) runPlainImmediate(word uint32) {
	const addw, movw, subw, movt = 0, 4, 10, 12
	rn, rd, immediate := field(word, 19, 16), field(word, 11, 8), immediate12(word)
	switch field(word, 24, 20) {
	case addw:
		s.set(rd, s.readBase(rn).plus(int64(immediate)))
	case subw:
		s.set(rd, s.readBase(rn).plus(-int64(immediate)))
	case movw:
		s.set(rd, number(rn<<12|immediate))
	case movt:
		s.moveTop(rd, rn<<12|immediate)
	default:
		s.clobber(rd)
	}
}

func (r *Reader) callTargetThumb(address uint64) (Point, bool) {
	b := branch.Thumb32(r.half(address-4), r.half(address-2))
	target := Point{Address: r.address(int64(b.ThumbTarget(address - 4))), Thumb: !b.SwitchesSet()}
	return target, b.Kind == branch.Call
}

// runWideBranch runs the group "branches and miscellaneous control".
func (s *search) runWideBranch(word uint32) {
	switch b := branch.Thumb32(word>>16, word&0xffff); {
	case b.Kind == branch.Call:
		if !s.takesSwitch() {
			s.call()
		}
	case b.Kind == branch.Jump:
		s.takeJump(b)
	case isSet(word, 26): // UDF
		s.ended = true
	case field(word, 22, 21) == 3: // MRS; the rest are hints and barriers.
		s.clobber(field(word, 11, 8))
	}
}

func (s *search) runWideTransfer(word uint32) {
	rn, rt, load, size := field(word, 19, 16), field(word, 15, 12), isSet(word, 20), field(word, 22, 21)
	var a addressing
	switch {
	case size == 3:
		s.ended = true
		return
	case isSet(word, 23) || rn == armPC:
		a = s.offsetFrom(rn, word&0xfff, isSet(word, 23), true, false)
	case isSet(word, 11):
		a = s.offsetFrom(rn, word&0xff, isSet(word, 9), isSet(word, 10), isSet(word, 8))
	default:
		a = addressing{base: rn, moved: element(s.get(rn), s.get(word&15), uint8(field(word, 5, 4))), before: true}
	}
	switch width := int8(1) << size; {
	case width == 4:
		s.transfer(a, load, rt)
	case isSet(word, 24):
		s.transferNarrow(a, load, rt, -width)
	default:
		s.transferNarrow(a, load, rt, width)
	}
}
