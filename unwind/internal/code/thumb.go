package code

import "github.com/fleetprof/fleetprof/internal/machine/branch"

// The 16-bit Thumb instructions, as in the ARMv7-A reference manual, section A6.2.

func isWide(first uint32) bool { return first >= 0xe800 }

func (s *search) runThumb() {
	word, ok := s.fetch(2)
	if ok && isWide(word) {
		var second uint32
		second, ok = s.fetch(2)
		word = word<<16 | second
	}
	if !ok {
		return
	}
	condition, inBlock := s.it>>4, s.it != 0
	if inBlock {
		// Advance to the block's next instruction, as ITAdvance does in the manual.
		s.it = s.it&0xe0 | s.it<<1&0x1f
		if s.it&0xf == 0 {
			s.it = 0
		}
		if !s.holds(condition) {
			return
		}
	}
	if setsFlags(word, inBlock) {
		s.assumed = 0
	}
	if word > 0xffff {
		s.runWide(word)
	} else {
		s.runNarrow(word)
	}
}

// setsFlags reports whether an instruction may change the condition flags.
func setsFlags(word uint32, inBlock bool) bool {
	if word > 0xffff {
		return isSet(word, 20) && (word>>25 == 0x75 || word&0xfa008000 == 0xf0000000 || word>>24 == 0xfa)
	}
	return word < 0x4400 && !inBlock || word>>11 == 5 || word>>8 == 0x42 || word>>8 == 0x45
}

func (s *search) runNarrow(word uint32) {
	low, middle, high := word&7, field(word, 5, 3), field(word, 10, 8)
	load, byte8 := isSet(word, 11), word&0xff
	switch top := word >> 11; {
	case word == 0: // Padding, though it decodes as a move.
		s.ended = true
	case top < 0b01000:
		s.runNarrowArithmetic(word)
	case word>>10 == 0b010000:
		if operation := field(word, 9, 6); operation != 8 && operation != 10 && operation != 11 { // TST, CMP, CMN
			s.clobber(low)
		}
	case word>>10 == 0b010001:
		s.runHighRegisters(word)
	case top == 0b01001:
		s.transfer(s.offsetFrom(armPC, 4*byte8, true, true, false), true, high)
	case word>>12 == 0b0101:
		a := addressing{base: middle, moved: element(s.get(middle), s.get(field(word, 8, 6)), 0), before: true}
		if operation := field(word, 11, 9); operation&3 == 0 {
			s.transfer(a, load, low)
		} else {
			s.transferNarrow(a, operation >= 3, low, [...]int8{3: -1, 5: 2, 6: 1, 7: -2}[operation])
		}
	case word>>12 == 0b0110:
		s.transfer(s.offsetFrom(middle, 4*field(word, 10, 6), true, true, false), load, low)
	case word>>12 <= 0b1000: // Bytes and halfwords.
		if load {
			s.clobber(low)
		}
	case word>>12 == 0b1001:
		s.transfer(s.offsetFrom(armSP, 4*byte8, true, true, false), load, high)
	case top == 0b10100:
		s.set(high, s.readBase(armPC).plus(4*int64(byte8)))
	case top == 0b10101:
		s.set(high, s.sp().plus(4*int64(byte8)))
	case word>>12 == 0b1011:
		s.runNarrowMiscellaneous(word)
	case word>>12 == 0b1100:
		s.transferList(high, byte8, load, true, false, true)
	case word>>8 == 0xde: // UDF
		s.ended = true
	case word>>8 == 0xdf:
		s.systemCall(7, 0, armExit)
	default:
		s.takeJump(branch.Thumb16(word))
	}
}

func (s *search) runNarrowArithmetic(word uint32) {
	low, source, high, byte8 := word&7, s.get(field(word, 5, 3)), field(word, 10, 8), word&0xff
	switch word >> 11 {
	case 0:
		s.set(low, source.shifted(uint8(field(word, 10, 6))))
	case 3:
		operand := s.get(field(word, 8, 6))
		if isSet(word, 10) {
			operand = number(field(word, 8, 6))
		}
		if isSet(word, 9) {
			s.set(low, difference(source, operand))
		} else {
			s.set(low, sum(source, operand))
		}
	case 4:
		s.set(high, number(byte8))
	case 5:
		s.compared(byte8)
	case 6:
		s.set(high, s.get(high).plus(int64(byte8)))
	case 7:
		s.set(high, s.get(high).plus(-int64(byte8)))
	default:
		s.clobber(low)
	}
}

func (s *search) runHighRegisters(word uint32) {
	const add, compare, move = 0, 1, 2
	rd, rm := word>>4&8|word&7, field(word, 6, 3)
	result := s.read(rm)
	switch operation := field(word, 9, 8); operation {
	case compare:
	case add, move:
		if operation == add {
			result = sum(s.read(rd), result)
		}
		if rd == armPC && result.kind == constant {
			result.n |= 1 // These two stay in Thumb code.
		}
		s.write(rd, result, rm)
	default:
		switch branch.Thumb16(word).Kind {
		case branch.CallRegister:
			s.call()
		case branch.JumpRegister:
			s.write(armPC, result, rm)
		default:
			s.ended = true
		}
	}
}

func (s *search) runNarrowMiscellaneous(word uint32) {
	switch operation := field(word, 11, 8); {
	case operation == 0 && isSet(word, 7):
		s.moveSP(-4 * int64(word&0x7f))
	case operation == 0:
		s.moveSP(4 * int64(word&0x7f))
	case operation&5 == 1: // CBZ and CBNZ
		s.fork(s.relative(int64(branch.Thumb16(word).Distance)))
	case operation == 2 || operation == 10: // Extensions and reversals.
		s.clobber(word & 7)
	case operation>>1 == 2:
		s.transferList(armSP, word&0xff|word&0x100<<6, false, false, true, true)
	case operation>>1 == 6:
		s.transferList(armSP, word&0xff|word&0x100<<7, true, true, false, true)
	case operation == 15:
		if word&15 != 0 { // IT, and otherwise a hint.
			s.it = uint8(word)
		}
	default:
		s.ended = true
	}
}

func (r *Reader) callEndsAtThumb(address uint64) bool {
	first, second := r.half(address-4), r.half(address-2)
	return isCall(branch.Thumb16(second)) || isCall(branch.Thumb32(first, second))
}

func (r *Reader) entryAtThumb(address uint64) (uint64, bool) {
	first, second := r.half(address), r.half(address+2)
	wide := first == 0xe92d && second&0xe000 == 0x4000 || first == 0xf84d && second == 0xed04
	if !wide && first&0xff00 != 0xb500 || !r.startsThumbInstruction(address) || address%4 == 0 && r.isLiteral(address, true) {
		return 0, false
	}
	// Room for arguments may come first, a few instructions earlier.
	for at := address - 2; address-at <= 12; at -= 2 {
		half := r.half(at)
		if !r.startsThumbInstruction(at) {
			continue
		}
		returns := half&0xff00 == 0xbd00 || half&0xff87 == 0x4700 || half == 0xe8bd // POP with pc, BX, POP.W
		jumpsOrPads := half&0xf800 == 0xe000 || half == 0xbf00                      // B, NOP
		if returns || jumpsOrPads {
			break // The function before ends here.
		}
		pushesArguments := half == 0xb408 || half == 0xb40c || half == 0xb40e || half == 0xb40f // PUSH {r3} up to {r0-r3}
		reservesArguments := half >= 0xb081 && half <= 0xb084                                   // SUB sp, #4 up to #16
		if pushesArguments || reservesArguments {
			return at, true
		}
	}
	return address, true
}

// startsThumbInstruction reports whether an address is not the middle of a wide
// instruction. A halfword that cannot begin a wide one ends an instruction, so
// we count back to one. Data before the code can mislead us, but a word of it ends
// on a multiple of four, where we give the benefit of the doubt to a small negative number.
func (r *Reader) startsThumbInstruction(address uint64) bool {
	if address%4 == 0 && r.half(address-2) >= 0xff00 {
		return true
	}
	starts := true
	for at := address - 2; address-at <= 64 && isWide(r.half(at)); at -= 2 {
		starts = !starts
	}
	return starts
}
