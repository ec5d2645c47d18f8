package code

import (
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

// What the ARM and Thumb instruction sets share.

const (
	armIP = 12
	armSP = 13
	armLR = 14
	armPC = 15

	always  = branch.Always
	armExit = 1 // The system call.
)

func isCall(b branch.Branch) bool {
	return (b.Kind == branch.Call || b.Kind == branch.CallRegister) && !b.Reserved()
}

// takeJump runs a [branch.Jump].
func (s *search) takeJump(b branch.Branch) { s.branchIf(b.Operand, s.relative(int64(b.Distance))) }

// read returns a register as an operand, for which pc lies two instructions ahead.
func (s *search) read(register uint32) value {
	switch {
	case register != armPC:
		return s.get(register)
	case s.thumb:
		return number(s.at + 4)
	default:
		return number(s.at + 8)
	}
}

// readBase is like read, for the base of an address, where pc is rounded down to a word.
func (s *search) readBase(register uint32) value {
	v := s.read(register)
	if register == armPC {
		v.n &^= 3
	}
	return v
}

// write sets a register from the register via. A write to pc is a jump, which may change the instruction set.
func (s *search) write(register uint32, v value, via uint32) {
	if register != armPC {
		s.set(register, v)
		return
	}
	sp := s.sp()
	// The old procedure call standard loads sp along with pc.
	oldReturn := v.kind == loaded && sp.kind == loaded && v.base == sp.base && v.n == sp.n+4
	lr := s.get(armLR)
	throughLR := via == armLR && (v.kind == loaded || v.kind == nested || v.kind == initial || v.kind == unknown)
	popped := s.wasPopped(v) && (via == armSP || !s.wasPopped(lr))
	popped = popped || s.thumb && v == initialOf(uint8(via)) && s.followsPopOf(via)
	switch {
	case lr.kind == constant && s.address(lr.n)&^1 == s.pc:
		s.call() // As before ARMv5: mov lr, pc, and then a jump.
	case v == initialOf(armLR), throughLR, oldReturn, popped:
		s.returnTo(v)
	case v.kind == constant:
		s.thumb, v.n = v.n&1 != 0, v.n&^1
		s.jump(v, false)
	default:
		s.jump(v, via == armIP)
	}
}

// clobber forgets the registers that an instruction writes. None of those that we do not model may write pc.
func (s *search) clobber(registers ...uint32) {
	for _, register := range registers {
		s.set(register, value{})
		s.ended = s.ended || register == armPC
	}
}

// holds reports whether the path runs an instruction with a condition. If either
// may be, it forks. Each side keeps to its choice until the flags change, since
// an epilogue may be several instructions under one condition.
func (s *search) holds(condition uint8) bool {
	switch {
	case condition >= always, s.assumed == 1+condition:
		return true
	case s.assumed == 1+(condition^1):
		return false
	}
	s.assumed = 1 + (condition ^ 1)
	s.fork(s.pc)
	s.assumed = 1 + condition
	return true
}

// branchIf runs a conditional branch. Choices made before it do not last beyond it.
func (s *search) branchIf(condition uint8, target uint64) {
	assumed := s.assumed
	if s.assumed = 0; condition == always || assumed == 1+condition {
		s.pc = target
	} else if assumed != 1+(condition^1) {
		s.fork(target)
	}
}

// addressing is how a load or a store uses its base register.
type addressing struct {
	base uint32
	// moved is the base plus the offset. It is the address if before is set.
	moved             value
	before, writeBack bool
}

func (s *search) offsetFrom(base uint32, offset uint32, up, before, writeBack bool) addressing {
	distance := int64(offset)
	if !up {
		distance = -distance
	}
	return addressing{base, s.readBase(base).plus(distance), before, writeBack}
}

// access returns the address of a load or a store, and updates the base register.
func (s *search) access(a addressing) value {
	address := s.readBase(a.base)
	if a.before {
		address = a.moved
	}
	if a.writeBack {
		s.set(a.base, a.moved)
	}
	return address
}

// transfer loads or stores consecutive words.
func (s *search) transfer(a addressing, load bool, registers ...uint32) {
	s.transferAt(a, 0, load, registers)
}

func (s *search) transferAt(a addressing, skip int64, load bool, registers []uint32) {
	push := !load && a.base == armSP && a.writeBack
	if push && registers[len(registers)-1] == armLR {
		s.savesLR()
	}
	address := s.access(a).plus(skip)
	for i, register := range registers {
		switch at := address.plus(4 * int64(i)); {
		case load:
			s.write(register, s.load(at), a.base)
		case push:
			s.save(at, s.read(register))
		default:
			s.store(at, s.read(register))
		}
	}
}

// transferList runs LDM, STM, PUSH and POP.
func (s *search) transferList(base, list uint32, load, up, before, writeBack bool) {
	registers := make([]uint32, 0, 16)
	for ; list != 0; list &= list - 1 {
		registers = append(registers, uint32(bits.TrailingZeros32(list)))
	}
	if s.ended = len(registers) == 0 || base == armPC || writeBack && load && base == armSP && slices.Contains(registers, armSP); s.ended {
		return
	}
	var skip int64
	if up == before {
		skip = 4
	}
	s.transferAt(s.offsetFrom(base, uint32(4*len(registers)), up, !up, writeBack), skip, load, registers)
}

// transferNarrow loads or stores a byte or a halfword. A negative width extends the sign.
func (s *search) transferNarrow(a addressing, load bool, register uint32, width int8) {
	if address := s.access(a); load && register != armPC {
		s.set(register, s.loadFixed(address, width))
	}
}

// coprocessor runs the floating-point and coprocessor instructions, whose low 28 bits are the same in both sets.
func (s *search) coprocessor(word uint32) {
	rn, rt, load := field(word, 19, 16), field(word, 15, 12), isSet(word, 20)
	switch {
	case field(word, 27, 21) == 0b1100010:
		if load {
			s.clobber(rt, rn)
		}
	case field(word, 27, 25) == 0b110: // VLDR, VSTR, VPUSH, VPOP and the like.
		s.access(s.offsetFrom(rn, 4*field(word, 7, 0), isSet(word, 23), true, isSet(word, 21)))
	case field(word, 27, 24) == 0b1110 && isSet(word, 4) && load:
		if s.assumed = 0; rt != armPC {
			s.clobber(rt)
		}
	}
}

// vectorTransfer runs the loads and stores of Advanced SIMD, which may move their base.
func (s *search) vectorTransfer(word uint32) {
	if field(word, 3, 0) != armPC {
		s.clobber(field(word, 19, 16))
	}
}

func (s *search) moveTop(register, top uint32) {
	if low := s.get(register); low.kind == constant {
		s.set(register, number(uint32(low.n)&0xffff|top<<16))
	} else {
		s.clobber(register)
	}
}
