package hotspot

import "github.com/fleetprof/fleetprof/schemas/batch"

// linkBytes is the size of the top of each frame: the caller's frame pointer, and above it the return address.
const linkBytes = 2 * wordBytes

// processor is how HotSpot uses an architecture. Registers have their DWARF numbers.
type processor struct {
	sp, fp, pc int
	// pushesReturn means that a call leaves its return address on the stack.
	pushesReturn bool
	// returnRegister holds the return address whenever the stack does not.
	returnRegister int
	// addressMask removes the signature from a return address.
	addressMask uint64

	// The interpreter's registers: the current bytecode, and on entry the method and the caller's stack pointer.
	bcp, method int
	senderSP    func(version int) int
	// In bytes below an interpreted frame's frame pointer.
	poolCacheSlot, bcpSlot uint64

	// edgeRule returns the rule for an instruction that builds or removes a frame, and nil for all others.
	edgeRule func(cpu *processor, code instructions, frameBytes int32) *batch.FrameRule
	// growsStack reports whether the start of a prologue has made room for the frame.
	growsStack func(code []byte) bool
	// pushedForCall returns the bytes by which a frame is larger during a call, given the code at its return address.
	pushedForCall func(code instructions) int32
}

// instructions is the code on each side of an address.
type instructions struct{ before, after []byte }

var processors = map[batch.Arch]*processor{batch.Arch_ARCH_X86_64: &amd64, batch.Arch_ARCH_ARM64: &arm64}

func (p *processor) codeAddress(word uint64) uint64 { return word & p.addressMask }

func at(register int, offset int32) *batch.Place {
	return &batch.Place{Register: uint32(register), Offset: offset}
}

func stored(register int, offset int32) *batch.Place {
	return &batch.Place{Register: uint32(register), Offset: offset, Load: true}
}

// linkedRule is for a frame that ends so many bytes above a register, with the link at its top.
func (p *processor) linkedRule(register int, size int32) *batch.FrameRule {
	return &batch.FrameRule{
		StackPointer:  at(register, size),
		ReturnAddress: stored(register, size-wordBytes),
		FramePointer:  stored(register, size-linkBytes),
	}
}

// sizedRule is for compiled code, which saves the frame pointer and then uses it like any register.
func (p *processor) sizedRule(frameBytes int32) *batch.FrameRule {
	return p.linkedRule(p.sp, frameBytes)
}

func (p *processor) framePointerRule() *batch.FrameRule { return p.linkedRule(p.fp, linkBytes) }

// interpretedRule loads the caller's stack pointer, since the callee's locals have extended the caller's frame.
func (p *processor) interpretedRule() *batch.FrameRule {
	rule := p.framePointerRule()
	rule.StackPointer = stored(p.fp, -senderSPSlot)
	return rule
}

// framelessRule is for the state just after a call.
func (p *processor) framelessRule() *batch.FrameRule {
	if p.pushesReturn {
		return &batch.FrameRule{StackPointer: at(p.sp, wordBytes), ReturnAddress: stored(p.sp, 0)}
	}
	return &batch.FrameRule{StackPointer: at(p.sp, 0), ReturnAddress: at(p.returnRegister, 0)}
}
