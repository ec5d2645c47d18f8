package code

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"
)

const (
	x86AX   = 0
	x86BP   = 6
	x86SP   = 7
	x86Exit = 60 // The system call.

	maxX86Bytes = 15
)

var (
	endbr64     = []byte{0xf3, 0x0f, 0x1e, 0xfa}
	pushAndLink = []byte{0x55, 0x48, 0x89, 0xe5} // push %rbp; mov %rsp, %rbp
)

// x86Register returns the DWARF number of the general register that an operand is, or is part of.
func x86Register(operand x86asm.Arg) (n uint32, ok bool) {
	register, _ := operand.(x86asm.Reg)
	switch {
	case register >= x86asm.AL && register <= x86asm.BL:
		n = uint32(register - x86asm.AL)
	case register >= x86asm.AH && register <= x86asm.R15B:
		n = uint32(register - x86asm.AH)
	case register >= x86asm.AX && register <= x86asm.R15:
		n = uint32(register-x86asm.AX) % 16
	default:
		return 0, false
	}
	return [...]uint32{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}[n], true
}

func isWhole(operand x86asm.Arg) bool {
	register, _ := operand.(x86asm.Reg)
	return register >= x86asm.RAX && register <= x86asm.R15
}

func (s *search) runX86() {
	data := s.ReadOnly(s.pc)
	data = data[:min(len(data), maxX86Bytes)]
	if size := ignorableBytes(data); size > 0 {
		s.pc += uint64(size)
		return
	}
	instruction, err := x86asm.Decode(data, 64)
	if s.ended = err != nil || instruction.Op == 0; s.ended {
		s.escapes = true
		return
	}
	s.pc += uint64(instruction.Len)
	if !s.runControlX86(&instruction) {
		s.runDataX86(&instruction)
	}
}

// ignorableBytes returns the length of an ENDBR64, or of an instruction with a
// VEX or EVEX prefix, or else 0. None of those takes part in making a frame.
func ignorableBytes(data []byte) int {
	if bytes.HasPrefix(data, endbr64[:3]) {
		return len(endbr64)
	}
	var padded [maxX86Bytes]byte
	copy(padded[:], data)
	var size int
	opcodeMap := padded[1] & 7
	switch padded[0] {
	case 0xc5:
		size, opcodeMap = 2, 1
	case 0xc4:
		size = 3
	case 0x62:
		size = 4
	default:
		return 0
	}
	opcode := padded[size]
	if opcodeMap == 1 && opcode == 0x77 { // VZEROUPPER
		return size + 1
	}
	size += 1 + operandBytes(padded[size+1], padded[size+2])
	if opcodeMap == 3 || opcodeMap == 1 && (opcode&0xfc == 0x70 || opcode == 0xc2 || opcode >= 0xc4 && opcode <= 0xc6) {
		size++
	}
	return size
}

// operandBytes returns the length of a ModR/M byte with its index byte and displacement.
func operandBytes(modRM, index byte) int {
	mode, base := modRM>>6, modRM&7
	size := 1 + [...]int{0, 1, 4, 0}[mode]
	if mode != 3 && base == 4 {
		size, base = size+1, index&7
	}
	if mode == 0 && base == 5 {
		size += 4
	}
	return size
}

func (s *search) runControlX86(instruction *x86asm.Inst) bool {
	distance, direct := instruction.Args[0].(x86asm.Rel)
	switch op := instruction.Op; {
	case op == x86asm.CALL:
		s.call()
	case op == x86asm.JMP && direct:
		s.pc += uint64(distance)
	case direct:
		s.fork(s.pc + uint64(distance))
	case op == x86asm.JMP:
		memory, _ := instruction.Args[0].(x86asm.Mem)
		s.jump(s.operand(instruction.Args[0]), memory.Base == x86asm.RIP)
	case op == x86asm.RET:
		// A function aligns the stack for its calls. With no sign of that, we have run into the next one.
		if s.ended = (s.goal == nil || s.sp() != initialOf(x86SP)) && s.resumed != s.at && s.keepsFrameOfCall(); !s.ended {
			s.returnTo(s.pop())
		}
	case op == x86asm.SYSCALL:
		s.systemCall(x86AX, x86AX, x86Exit)
	case op == x86asm.HLT, op == x86asm.UD2, op == x86asm.UD1, op == x86asm.INT, op == x86asm.LRET:
		s.ended = true
	default:
		return false
	}
	return true
}

func (s *search) runDataX86(instruction *x86asm.Inst) {
	to, from := instruction.Args[0], instruction.Args[1]
	switch instruction.Op {
	case x86asm.PUSH, x86asm.PUSHFQ:
		pushed := s.operand(to)
		s.moveSP(-8)
		s.save(s.sp(), pushed)
	case x86asm.POP, x86asm.POPFQ:
		popped := s.pop()
		s.poppedReturnAddress = s.poppedReturnAddress || popped == pushedReturnAddress
		s.assign(to, popped)
	case x86asm.LEAVE:
		s.set(x86SP, s.get(x86BP))
		s.set(x86BP, s.pop())
	case x86asm.MOV:
		s.assign(to, s.operand(from))
	case x86asm.MOVSXD:
		s.assign(to, s.loadFixed(s.effective(from), -4))
	case x86asm.LEA:
		s.assign(to, s.effective(from))
	case x86asm.ADD:
		s.assign(to, sum(s.operand(to), s.operand(from)))
	case x86asm.SUB:
		s.assign(to, difference(s.operand(to), s.operand(from)))
	case x86asm.XCHG:
		first, second := s.operand(to), s.operand(from)
		s.assign(to, second)
		s.assign(from, first)
	case x86asm.CMP:
		if limit, ok := from.(x86asm.Imm); ok {
			s.compared(uint32(limit))
		}
	case x86asm.TEST, x86asm.BT, x86asm.NOP:
	case x86asm.CDQE: // Without optimization, GCC extends a table's entry in a second step.
		if v := s.get(x86AX); v.kind != entry {
			s.set(x86AX, value{})
		}
	default:
		s.assign(to, value{})
	}
}

func (s *search) pop() value {
	v := s.load(s.sp())
	s.moveSP(8)
	return v
}

// effective returns the address of a memory operand.
func (s *search) effective(operand x86asm.Arg) value {
	memory, ok := operand.(x86asm.Mem)
	if !ok || memory.Segment == x86asm.FS || memory.Segment == x86asm.GS {
		return value{}
	}
	address := number(int32(memory.Disp))
	if memory.Base == x86asm.RIP {
		address = address.plus(int64(s.pc))
	} else if memory.Base != 0 {
		address = sum(s.operand(memory.Base), address)
	}
	if memory.Index != 0 {
		return element(address, value{}, 0)
	}
	return address
}

func (s *search) operand(operand x86asm.Arg) value {
	switch operand := operand.(type) {
	case x86asm.Imm:
		return number(int64(operand))
	case x86asm.Mem:
		return s.load(s.effective(operand))
	}
	if n, ok := x86Register(operand); ok && (isWhole(operand) || s.get(n).kind == constant && s.get(n).n>>7 == 0) {
		return s.get(n)
	}
	return value{}
}

func (s *search) assign(operand x86asm.Arg, v value) {
	n, isRegister := x86Register(operand)
	switch {
	case !isRegister:
		s.store(s.effective(operand), v)
	case isWhole(operand) || v.kind == constant:
		s.set(n, v)
	default:
		s.set(n, value{})
	}
}

func (r *Reader) callTargetX86(address uint64) (Point, bool) {
	distance, _ := r.integer(address-4, -4)
	target := address + uint64(distance)
	return Point{Address: target}, r.half(address-5)&0xff == 0xe8 && r.ReadOnly(target) != nil
}

func (r *Reader) callEndsAtX86(address uint64) bool {
	if _, direct := r.callTargetX86(address); direct {
		return true
	}
	for size := 2; size <= 7; size++ {
		data := r.ReadOnly(address - uint64(size))
		if len(data) >= size && data[0] == 0xff && data[1]&0x38 == 0x10 && 1+operandBytes(data[1], data[min(2, size-1)]) == size {
			return true
		}
	}
	return false
}

// entryAtX86 takes for an entry a usual prologue, or aligned code after padding or a return.
func (r *Reader) entryAtX86(address uint64) (uint64, bool) {
	before := byte(r.half(address - 1))
	return address, r.isPrologueX86(address) || address%16 == 0 && (before == 0 || before == 0x90 || before == 0xc3 || before == 0xcc)
}

// isPrologueX86 reports whether code begins as functions do.
func (r *Reader) isPrologueX86(address uint64) bool {
	data := r.ReadOnly(address)
	if address%16 != 0 || len(data) < 3 {
		return bytes.HasPrefix(data, pushAndLink)
	}
	pushes := data[0] == 0x53 || data[0] == 0x55 || data[0] == 0x41 && data[1]&0xfc == 0x54
	subtracts := data[0] == 0x48 && data[1]&0xfd == 0x81 && data[2] == 0xec
	return pushes || subtracts || bytes.HasPrefix(data, endbr64)
}

// padsToPrologueX86 reports whether only padding lies between an address and an aligned prologue.
func (r *Reader) padsToPrologueX86(address uint64) bool {
	aligned := (address + 15) &^ 15
	if !r.isPrologueX86(aligned) {
		return false
	}
	for address < aligned {
		instruction, err := x86asm.Decode(r.ReadOnly(address), 64)
		if err != nil || instruction.Op != x86asm.NOP {
			return false
		}
		address += uint64(instruction.Len)
	}
	return address == aligned
}
