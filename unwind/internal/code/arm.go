package code

import (
	"math/bits"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

// The ARM instruction set, as in the ARMv7-A reference manual, chapter A5.

func (s *search) runARM() {
	word, ok := s.fetch(4)
	if s.ended = !ok || s.at%4 != 0 || word == 0; s.ended {
		return
	}
	condition := uint8(word >> 28)
	if condition == 0xf {
		s.runUnconditional(word)
		return
	}
	if field(word, 27, 24) == 0xa {
		// Clang calls a function that never returns with mov lr, pc and a branch.
		if condition == always && s.get(armLR) == number(int32(s.pc)) {
			s.call()
		} else {
			s.takeJump(branch.A32(word))
		}
		return
	}
	if !s.holds(condition) {
		return
	}
	rn, rt := field(word, 19, 16), field(word, 15, 12)
	up, before, load := isSet(word, 23), isSet(word, 24), isSet(word, 20)
	switch class := field(word, 27, 25); {
	case class == 0 && word&0x90 == 0x90:
		s.runMultiplyOrExtraTransfer(word)
	case class <= 1 && word&0x01900000 == 0x01000000:
		s.runMiscellaneous(word)
	case class <= 1:
		s.runDataProcessing(word)
	case class == 3 && isSet(word, 4):
		s.runMedia(word)
	case class <= 3:
		a := s.offsetFrom(rn, field(word, 11, 0), up, before, !before || isSet(word, 21))
		if class == 3 {
			if a.moved = (value{}); up && field(word, 6, 5) == 0 {
				a.moved = element(s.readBase(rn), s.read(word&15), uint8(field(word, 11, 7)))
			}
		}
		if isSet(word, 22) {
			s.transferNarrow(a, load, rt, 1)
		} else {
			s.transfer(a, load, rt)
		}
	case class == 4:
		s.transferList(rn, word&0xffff, load, up, before, isSet(word, 21))
	case class == 5: // BL
		s.call()
	case field(word, 27, 24) == 0xf:
		s.systemCall(7, 0, armExit)
	default:
		s.coprocessor(word)
	}
}

func (s *search) runUnconditional(word uint32) {
	switch top := field(word, 27, 24); {
	case top == 0xa || top == 0xb: // BLX
		s.call()
	case top == 4 && !isSet(word, 20):
		s.vectorTransfer(word)
	case top >= 0xc && top <= 0xe:
		s.coprocessor(word)
	case top < 2 || top > 7: // The rest are Advanced SIMD, hints and barriers.
		s.ended = true
	}
}

func (s *search) runMultiplyOrExtraTransfer(word uint32) {
	rn, rt, load, operation := field(word, 19, 16), field(word, 15, 12), isSet(word, 20), field(word, 6, 5)
	if operation == 0 {
		switch {
		case isSet(word, 24) && field(word, 23, 20) == 0b1011: // LDREXD
			s.clobber(rt, rt|1)
		case isSet(word, 24): // The other exclusive loads and stores.
			s.clobber(rt)
		case isSet(word, 23) || field(word, 23, 20) == 0b0100: // Long multiplies.
			s.clobber(rn, rt)
		default:
			s.clobber(rn)
		}
		return
	}
	before := isSet(word, 24)
	a := s.offsetFrom(rn, field(word, 11, 8)<<4|word&15, isSet(word, 23), before, !before || isSet(word, 21))
	if !isSet(word, 22) {
		if a.moved = (value{}); isSet(word, 23) {
			a.moved = element(s.readBase(rn), s.read(word&15), 0)
		}
	}
	if load || operation == 1 {
		s.transferNarrow(a, load, rt, [...]int8{1: 2, 2: -1, 3: -2}[operation])
	} else {
		s.transfer(a, operation == 2, rt, rt|1)
	}
}

func (s *search) runMiscellaneous(word uint32) {
	rd, rm, immediate := field(word, 15, 12), word&15, field(word, 19, 16)<<12|word&0xfff
	switch b := branch.A32(word); {
	case field(word, 27, 20) == 0x30: // MOVW
		s.set(rd, number(immediate))
	case field(word, 27, 20) == 0x34: // MOVT
		s.moveTop(rd, immediate)
	case isSet(word, 25), word&0x0fb0fff0 == 0x0120f000: // Hints and MSR.
	case b.Kind == branch.JumpRegister:
		s.write(armPC, s.read(rm), rm)
	case b.Kind == branch.CallRegister:
		s.call()
	case isSet(word, 7) && field(word, 22, 21) == 2: // Long halfword multiplies.
		s.clobber(field(word, 19, 16), rd)
	case isSet(word, 7):
		s.clobber(field(word, 19, 16))
	case field(word, 6, 4) == 7: // BKPT
		s.ended = true
	default:
		s.clobber(rd)
	}
}

func (s *search) runDataProcessing(word uint32) {
	const sub, add, tst, cmp, cmn, mov, mvn = 2, 4, 8, 10, 11, 13, 15
	rn, rd, via := field(word, 19, 16), field(word, 15, 12), word&15
	var operand, result value
	if isSet(word, 25) {
		operand, via = number(int32(bits.RotateLeft32(word&0xff, -2*int(field(word, 11, 8))))), rn
	} else if field(word, 6, 4) == 0 {
		operand = s.read(via).shifted(uint8(field(word, 11, 7)))
	}
	if isSet(word, 20) {
		s.assumed = 0
	}
	switch operation := field(word, 24, 21); {
	case operation == cmp && operand.kind == constant:
		s.compared(uint32(operand.n))
		return
	case operation >= tst && operation <= cmn:
		return
	case operation == add:
		result = sum(s.read(rn), operand)
		// A veneer keeps its distance in the next word. Any other such jump goes into the code below.
		if rd == armPC && rn == armPC && result.kind != constant && result.kind != indexed && !s.isLiteral(s.pc, false) {
			result = element(s.read(rn), value{}, 2)
		}
	case operation == sub:
		result = difference(s.read(rn), operand)
	case operation == mov:
		result = operand
	case operation == mvn && operand.kind == constant:
		result = number(^operand.n)
	}
	s.write(rd, result, via)
}

func (s *search) runMedia(word uint32) {
	high, low := field(word, 19, 16), field(word, 15, 12)
	switch operation := field(word, 24, 20); {
	case operation == 0x1f && field(word, 7, 5) == 7: // UDF
		s.ended = true
	case operation == 0x14: // Long multiplies.
		s.clobber(high, low)
	case operation >= 0x10 && operation <= 0x18: // Multiplies, divisions and USAD8.
		s.clobber(high)
	default:
		s.clobber(low)
	}
}

const movLRPC = 0x01a0e00f // Under any condition.

func (r *Reader) callEndsAtARM(address uint64) bool {
	return isCall(branch.A32(r.word(address-4))) || r.word(address-8)&0x0fffffff == movLRPC
}

// callTargetARM passes over a conditional call, since the code after it is reached in any case.
func (r *Reader) callTargetARM(address uint64) (Point, bool) {
	word := r.word(address - 4)
	b := branch.A32(word)
	target := Point{Address: r.address(int64(b.Target(address - 4))), Thumb: b.SwitchesSet()}
	calls := b.Kind == branch.Call || b.Kind == branch.Jump && r.word(address-8) == uint32(always)<<28|movLRPC
	return target, calls && word>>28 >= always
}

func (r *Reader) entryAtARM(address uint64) (uint64, bool) {
	const pushLR, movIPSP = 0xe52de004, 0xe1a0c00d
	if word := r.word(address); word&0xffff4000 != 0xe92d4000 && word != pushLR {
		return 0, false
	}
	// Room for arguments may come first, a few instructions earlier.
	for at := address - 4; address-at <= 16; at -= 4 {
		word := r.word(at)
		if endsARMCode(word) {
			break
		}
		pushesArguments := word&0xfffffff0 == 0xe92d0000 || word&0xffffcfff == 0xe52d0004 // PUSH of r0 to r3
		reservesArguments := word&0xffffffe3 == 0xe24dd000                                // SUB sp, by at most 28
		if pushesArguments || reservesArguments || word == movIPSP {
			address = at
		}
	}
	return address, true
}

// endsARMCode reports whether an instruction always leaves: B, BX, or a load of pc.
func endsARMCode(word uint32) bool {
	return word>>24 == 0xea || word&^15 == 0xe12fff10 || word&0xffffe000 == 0xe8bd8000 || word&0xfe50f000 == 0xe410f000
}
