package code

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// To throw an exception, libgcc writes the handler's registers over those that _Unwind_RaiseException,
// _Unwind_Resume and their kin have saved. The return address there then leads to the frame of another.

// registerSetARM is the frame of those functions on 32-bit ARM, which ends in the caller's sp, lr and pc.
// The other registers come back unchanged from the callee, so the rule needs none of their copies.
var registerSetARM = (&rule.Rule{
	Source: rule.CodeAhead, Guessed: true, RegisterSet: true,
	CFA: rule.Place{Base: armSP, Offset: 72}, Return: rule.At(rule.CFA, -8),
}).Finish()

// RegisterSetFrame returns the rule of a return address in one of libgcc's entry points on 32-bit ARM, or nil for any other.
func (r *Reader) RegisterSetFrame(at Point) *rule.Rule {
	epilogue := "\x40\xe0\x9d\xe5\x48\xd0\x8d\xe2" // ldr lr, [sp, #64]; add sp, #72
	if at.Thumb {
		epilogue = "\xdd\xf8\x40\xe0\x12\xb0"
	}
	if r.ABI != &machine.ARM || !r.hasCode(at.Address, epilogue) {
		return nil
	}
	return registerSetARM
}

// InstallsHandler reports whether a point, whose rule a table gave, lies where libgcc for a 64-bit
// system may have overwritten its frame. That is from its last real call on: only an empty hook for debuggers follows.
func (r *Reader) InstallsHandler(at Point, table *rule.Rule) bool {
	const popAndJump = "\x48\x89\xcc\x59\xff\xe1" // mov %rcx, %rsp; pop %rcx; jmp *%rcx
	if r.ABI == &machine.AMD64 && at.Exact && r.startsWithin(at.Address, uint64(len(popAndJump)), popAndJump) {
		return true // By now the table has dropped the saved registers.
	}
	if table == nil || !savesExceptionRegisters(r.ABI, table) {
		return false
	}
	budget := calleeBudget
	s := r.newSearch(at, &Point{}, &budget)
	defer s.release()
	for (!s.ended || len(s.waiting) > 0) && s.advance() {
		continue
	}
	// Beyond the hook no call is left, but neither is there after _Unwind_Resume_or_Rethrow has passed the work on.
	installs := at.Exact || r.followsEmptyCall(at.Address)
	for i := range s.afterCall {
		switch after := s.afterCall[i].pc; {
		case r.followsEmptyCall(after):
			installs = true
		case r.mayResume(Point{Address: after}, 0):
			return false
		}
	}
	return installs
}

// savesExceptionRegisters reports whether a rule is that of a function with __builtin_eh_return.
// It saves all preserved registers, and of the others only those that pass an exception to its handler.
func savesExceptionRegisters(abi *machine.Arch, r *rule.Rule) bool {
	const raxAndRdx, x0ToX3 = 0b11, 0b1111
	switch saves := r.Saves &^ r.Loses; abi {
	case &machine.AMD64:
		return saves == abi.Preserved|raxAndRdx
	case &machine.ARM64:
		return saves&^(1<<a64LR) == abi.Preserved|x0ToX3
	default:
		return false
	}
}

// followsEmptyCall reports whether a return address is that of a function which does nothing.
func (r *Reader) followsEmptyCall(address uint64) bool {
	function, direct := r.instructionSetOf(false).callTarget(r, address)
	if !direct {
		return false
	}
	budget := 4 // A landing pad for branch protection, a probe's no-op, and the return.
	s := r.newSearch(function, nil, &budget)
	defer s.release()
	for !s.ended && s.advance() {
		continue
	}
	return s.returnsAsEntered() && s.calls == 0 && s.slot == 0 && s.at-function.Address <= 8
}
