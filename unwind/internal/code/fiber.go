package code

import "github.com/fleetprof/fleetprof/internal/machine"

// glibc's makecontext has a fiber's function return to the first byte of a stub, which no call precedes.
// The stub passes uc_link to setcontext, or exits.

const (
	fiberStubX86      = "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff" // mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi
	fiberStubBytesX86 = 26
)

// StartsFiber reports whether a return address is the start of that stub.
func (r *Reader) StartsFiber(at Point) bool {
	const nop, btiC, movX0X19, cbnzX0, movsR0R4, bne = 0xd503201f, 0xd503245f, 0xaa1303e0, 0xb5000000, 0xe1b00004, 0x1a
	start := at.Address
	switch first := r.word(start); r.ABI {
	case &machine.AMD64:
		return r.hasCode(start, fiberStubX86) || r.hasCode(start, string(endbr64)+fiberStubX86)
	case &machine.ARM64:
		if first == nop || first == btiC {
			start += 4
		}
		// After a call, these two instructions are ordinary code.
		return r.word(start) == movX0X19 && r.word(start+4)&0xff00001f == cbnzX0 && !r.FollowsCall(at)
	default:
		return !at.Thumb && first == movsR0R4 && r.word(start+4)>>24 == bne && !r.FollowsCall(at)
	}
}

// EndsFiber reports whether a point lies in the stub of x86-64, which stays on the stack while it calls setcontext or exit.
func (r *Reader) EndsFiber(at Point) bool {
	return r.ABI == &machine.AMD64 && r.startsWithin(at.Address, fiberStubBytesX86, fiberStubX86)
}

// HasSwitchedStack reports whether a pc of x86-64 lies where swapcontext has loaded another fiber's stack pointer, which its CFI ignores.
func (r *Reader) HasSwitchedStack(pc uint64) bool {
	const loadsSP, loadsRBX = "\x48\x8b\xa2\xa0\x00\x00\x00", "\x48\x8b\x9a\x80" // mov 0xa0(%rdx), %rsp; mov 0x80(%rdx), %rbx
	const bytesToPush = 35
	return r.ABI == &machine.AMD64 && r.startsWithin(pc-uint64(len(loadsSP)), bytesToPush, loadsSP+loadsRBX)
}

// startsWithin reports whether some code starts at an address, or less than a distance before it.
func (r *Reader) startsWithin(address, distance uint64, code string) bool {
	for into := range distance {
		if r.hasCode(address-into, code) {
			return true
		}
	}
	return false
}

// AfterGetcontext is what swapcontext does after its call of getcontext, in ARM and in Thumb code: mov r4, r0; pop {r0, r1, r3, lr}.
var AfterGetcontext = [2]string{"\x00\x40\xa0\xe1\x0b\x40\xbd\xe8", "\x04\x46\xbd\xe8\x0b\x40"}

// CallsSwapcontext reports whether a return address on 32-bit ARM follows a call of swapcontext, directly or through stubs.
func (r *Reader) CallsSwapcontext(after Point, isItsSlot func(slot uint64) bool) bool {
	if r.ABI != &machine.ARM {
		return false
	}
	target, direct := r.instructionSetOf(after.Thumb).callTarget(r, after.Address)
	budget := 32 // Enough for a veneer and a PLT entry.
	s := r.newSearch(target, &Point{}, &budget)
	defer s.release()
	for direct && len(s.afterCall) == 0 && !s.escapes && s.advance() {
		continue
	}
	if len(s.afterCall) > 0 {
		return r.hasCode(s.pc, AfterGetcontext[0]) || r.hasCode(s.pc, AfterGetcontext[1])
	}
	return s.slot != 0 && isItsSlot(s.slot)
}
