package code

import "github.com/fleetprof/fleetprof/internal/machine/branch"

// The A64 instruction set, as in the Arm reference manual for A-profile, chapter C4.

const (
	a64FP   = 29
	a64LR   = 30
	a64SP   = 31
	a64Exit = 93 // The system call.
)

// In most fields, register 31 is zero and not sp.
func (s *search) getOrZero(register uint32) value {
	if register == a64SP {
		return number(0)
	}
	return s.get(register)
}

func (s *search) setOrDiscard(register uint32, v value) {
	if register != a64SP {
		s.set(register, v)
	}
}

func (s *search) runARM64() {
	word, ok := s.fetch(4)
	switch group := field(word, 28, 25); {
	case !ok:
	case group>>1 == 0b100:
		s.runImmediate64(word)
	case group>>1 == 0b101:
		s.runBranch64(word)
	case group&5 == 4:
		s.runTransfer64(word)
	case group&7 == 5:
		s.runRegisters64(word)
	case group&7 == 7:
		// Of the floating-point and vector instructions, only conversions and UMOV or SMOV write a general register.
		operation := field(word, 18, 16)
		converts := word&0x5f20fc00 == 0x1e200000 && operation != 2 && operation != 3 && operation != 7
		if converts || word&0xbfe0ec00 == 0x0e002c00 {
			s.setOrDiscard(word&31, value{})
		}
	case word&0xffa0f800 == 0x04205000: // ADDVL and ADDPL
		s.set(word&31, value{})
	case group != 0b0010: // That group is the rest of SVE.
		s.ended = true
	}
}

func (s *search) runImmediate64(word uint32) {
	rd, rn := word&31, field(word, 9, 5)
	switch operation := field(word, 25, 23); {
	case operation <= 1: // ADR and ADRP
		distance := signedField(word, 23, 5)<<2 | int64(field(word, 30, 29))
		if isSet(word, 31) {
			s.setOrDiscard(rd, number(int64(s.at&^0xfff)+distance<<12))
		} else {
			s.setOrDiscard(rd, number(s.relative(distance)))
		}
	case operation == 2:
		amount := int64(field(word, 21, 10)) << (12 * field(word, 22, 22))
		if isSet(word, 29) && rd == a64SP {
			s.compared(uint32(amount))
			return
		}
		if isSet(word, 30) {
			amount = -amount
		}
		s.set(rd, narrowed(word, s.get(rn).plus(amount)))
	case operation == 4 && field(word, 30, 29) != 3: // These logical instructions may write sp.
		s.set(rd, value{})
	case operation == 5:
		s.setOrDiscard(rd, moveWide(word, s.get(rd)))
	default:
		s.setOrDiscard(rd, value{})
	}
}

// narrowed forgets the result of a 32-bit operation, which is no address.
func narrowed(word uint32, v value) value {
	if !isSet(word, 31) {
		return value{}
	}
	return v
}

func moveWide(word uint32, old value) value {
	const movz, movk = 2, 3
	shift := 16 * field(word, 22, 21)
	piece := int64(field(word, 20, 5)) << shift
	switch operation := field(word, 30, 29); {
	case operation == movz:
		return number(piece)
	case operation == movk && old.kind == constant:
		return number(old.n&^(0xffff<<shift) | piece)
	default:
		return value{}
	}
}

func (s *search) runRegisters64(word uint32) {
	rd, rn, operand := word&31, field(word, 9, 5), s.getOrZero(field(word, 20, 16))
	combine := sum
	if isSet(word, 30) {
		combine = difference
	}
	switch {
	case word&0xffe0ffe0 == 0xaa0003e0: // MOV
		s.setOrDiscard(rd, operand)
	case word&0x1fe00000 == 0x0b000000:
		s.setOrDiscard(rd, narrowed(word, combine(s.getOrZero(rn), operand.shifted(uint8(field(word, 15, 10))))))
	case word&0x3fe00000 == 0x0b200000: // With an extended register, and perhaps sp.
		if size := field(word, 14, 13); operand.kind == entry && isSet(word, 15) && operand.width == 1<<size {
			operand.width = -operand.width
		}
		s.set(rd, narrowed(word, combine(s.get(rn), operand.shifted(uint8(field(word, 12, 10))))))
	case word&0x1fe00000 == 0x1a400000, word&0xffff8000 == 0xdac10000: // Conditional comparisons, and signing.
	default:
		s.setOrDiscard(rd, value{})
	}
}

func (s *search) runBranch64(word uint32) {
	const ip0, ip1 = 16, 17 // The registers of the linker's stubs.
	switch b := branch.A64(word); {
	case b.Reserved():
		s.ended = true
	case b.Kind == branch.Call, b.Kind == branch.CallRegister:
		s.call()
	case b.Kind == branch.Jump:
		s.pc = b.Target(s.at)
	case b.Kind == branch.TestAndJump:
		s.fork(b.Target(s.at))
	case b.Kind == branch.Return:
		s.return64(s.get(uint32(b.Operand)))
	case b.Kind == branch.JumpRegister:
		s.jump(s.get(uint32(b.Operand)), b.Operand == ip0 || b.Operand == ip1)
	case word&0xffe0001f == 0xd4000001:
		s.systemCall(8, 0, a64Exit)
	case word>>24 != 0xd5: // Traps.
		s.ended = true
	case isSet(word, 21): // MRS; the rest are hints and barriers.
		s.setOrDiscard(word&31, value{})
	}
}

// return64 passes over an address from the shadow call stack, which no sample holds.
func (s *search) return64(target value) {
	const shadowStack = 18
	if target.kind == loaded && target.base == shadowStack {
		target = value{}
	}
	s.returnTo(target)
}

func (s *search) runTransfer64(word uint32) {
	rt, rn, vector := word&31, field(word, 9, 5), isSet(word, 26)
	switch class := field(word, 29, 28); {
	case class == 2:
		s.runPair64(word)
	case class == 3:
		s.runSingle64(word)
	case vector:
		if class == 0 && isSet(word, 23) { // Structures, with the base moved afterwards.
			s.set(rn, value{})
		}
	case word>>24 == 0x58: // A literal.
		s.setOrDiscard(rt, s.load(number(s.relative(4*signedField(word, 23, 5)))))
	case class == 1 && word>>24 != 0xd8, class == 0 && isSet(word, 22):
		s.setOrDiscard(rt, value{})
	case class == 0: // Exclusive stores give a status.
		s.setOrDiscard(field(word, 20, 16), value{})
	}
}

// access64 returns the address for an indexing mode: 1 moves the base afterwards, and 3 before.
func (s *search) access64(base, mode uint32, offset int64) value {
	address := s.get(base)
	if mode&1 != 0 {
		s.set(base, address.plus(offset))
	}
	if mode == 1 {
		return address
	}
	return address.plus(offset)
}

func (s *search) move64(address value, register uint32, load bool) {
	switch {
	case load:
		s.setOrDiscard(register, s.load(address))
	case address.kind == initial && (register == a64LR || s.ABI.Preserved>>register&1 != 0 && s.get(register).kind == loaded):
		s.save(address, s.get(register))
	default:
		s.store(address, s.getOrZero(register))
	}
}

func (s *search) runPair64(word uint32) {
	size, load := word>>30, isSet(word, 22)
	scale := 2 + size>>1
	if isSet(word, 26) {
		scale = 2 + size
	}
	if word&0xffe07fff == 0xa9a07bfd { // stp x29, x30, [sp, #-n]!
		s.savesLR()
	}
	address := s.access64(field(word, 9, 5), field(word, 24, 23), signedField(word, 21, 15)<<scale)
	for i, register := range [...]uint32{word & 31, field(word, 14, 10)} {
		switch {
		case isSet(word, 26):
		case size == 2:
			s.move64(address.plus(8*int64(i)), register, load)
		case load:
			s.setOrDiscard(register, value{})
		}
	}
}

func (s *search) runSingle64(word uint32) {
	rt, rn, size, operation := word&31, field(word, 9, 5), word>>30, field(word, 23, 22)
	var address value
	switch mode := field(word, 11, 10); {
	case isSet(word, 24):
		address = s.get(rn).plus(int64(field(word, 21, 10)) << size)
	case !isSet(word, 21):
		address = s.access64(rn, mode, signedField(word, 20, 12))
	case mode == 2:
		address = element(s.get(rn), s.getOrZero(field(word, 20, 16)), uint8(size*field(word, 12, 12)))
	default: // Atomic and authenticated loads.
		operation = 1
	}
	switch width := int8(1) << size; {
	case isSet(word, 26), size == 3 && operation > 1: // Vectors and prefetches.
	case size == 3:
		s.move64(address, rt, operation == 1)
	case operation == 1:
		s.setOrDiscard(rt, s.loadFixed(address, width))
	case operation > 1:
		s.setOrDiscard(rt, s.loadFixed(address, -width))
	}
}

func (r *Reader) callEndsAtARM64(address uint64) bool { return isCall(branch.A64(r.word(address - 4))) }

func (r *Reader) callTargetARM64(address uint64) (Point, bool) {
	b := branch.A64(r.word(address - 4))
	return Point{Address: b.Target(address - 4)}, b.Kind == branch.Call
}

// entryAtARM64 looks for the store of lr, and then back for the instructions that made room for it.
func (r *Reader) entryAtARM64(address uint64) (uint64, bool) {
	word := r.word(address)
	pair := word&0xfe4003e0 == 0xa80003e0 && (word&31 == a64LR || field(word, 14, 10) == a64LR)
	if !pair && word&0xfec003ff != 0xf80003fe {
		return 0, false
	}
	for at := address - 4; address-at <= 16*4; at -= 4 {
		word = r.word(at)
		if field(word, 28, 26) == 0b101 && word>>24 != 0xd5 {
			break
		}
		subtracts := word&0xff8003ff == 0xd10003ff || word&0xffe0ffff == 0xcb2063ff
		if pushes := word&0x3be003e0 == 0x29a003e0 || word&0x3b700fe0 == 0x38100fe0; subtracts || pushes {
			address = at
		}
	}
	return address, true
}

// LinksFrameSoon reports whether the arm64 code at a pc is in a prologue, and
// has yet to point the frame pointer at its own frame record.
func (r *Reader) LinksFrameSoon(address uint64) bool {
	for at := address; at-address < 32*4; at += 4 {
		word := r.word(at)
		if word&0xbf8003ff == 0x910003fd { // add or sub x29, sp, #n
			return true
		}
		if word == 0 || field(word, 28, 26) == 0b101 && word>>24 != 0xd5 {
			break
		}
	}
	return false
}
