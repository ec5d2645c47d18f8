package hotspot

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var arm64 = processor{
	sp: int(machine.ARM64.SP), fp: int(machine.ARM64.FP), pc: int(machine.ARM64.PC),
	returnRegister: int(machine.ARM64.LR), addressMask: 1<<48 - 1,
	bcp: 22, method: 12,
	senderSP: func(version int) int {
		if version < 20 {
			return 13
		}
		return 19
	},
	poolCacheSlot: 7 * wordBytes, bcpSlot: 9 * wordBytes,
	edgeRule: a64EdgeRule,
	growsStack: func(code []byte) bool {
		for instruction := range slices.Chunk(code, a64Bytes) {
			if word := a64At(instruction, 0); word == a64PushLink || word&a64Immediate == a64SubSP {
				return true
			}
		}
		return false
	},
	// C2 pushes two words around a call of the virtual machine's own code.
	pushedForCall: func(code instructions) int32 {
		if a64At(code.after, 0) == a64AddSP|linkBytes<<10 && a64Last(code.before) == a64CallX8 ||
			a64At(code.after, 0) == a64CallX8 && a64At(code.after, 1) == a64AddSP|linkBytes<<10 {
			return linkBytes
		}
		return 0
	},
}

const (
	a64Bytes = 4

	a64PushLink = 0xa9bf7bfd // stp x29, x30, [sp, #-16]!
	a64PopLink  = 0xa8c17bfd // ldp x29, x30, [sp], #16
	a64SetFP    = 0x910003fd // mov x29, sp
	a64CallX8   = 0xd63f0100 // blr x8
	a64Return   = 0xd65f03c0

	// These are compared without their operand.
	a64Immediate  = 0xffc003ff
	a64SubSP      = 0xd10003ff // sub sp, sp, #N
	a64AddSP      = 0x910003ff // add sp, sp, #N
	a64PairOffset = 0xffc07fff
	a64SaveLink   = 0xa9007bfd // stp x29, x30, [sp, #N]
)

func a64At(code []byte, index uint64) uint32 {
	return uint32(field{index * a64Bytes, a64Bytes}.of(code))
}

func a64Last(code []byte) uint32 { return a64At(code[max(len(code)-a64Bytes, 0):], 0) }

// a64EdgeRule knows these sequences, where the frame has F bytes:
//
//	sub sp, sp, #F; stp x29, x30, [sp, #F-16]
//	stp x29, x30, [sp, #-16]!; [mov x29, sp]; sub sp, sp, #F-16
//	ldp x29, x30, [sp, #F-16]; add sp, sp, #F; poll; ret
//	add sp, sp, #F-16; ldp x29, x30, [sp], #16; poll; ret
func a64EdgeRule(cpu *processor, code instructions, frameBytes int32) *batch.FrameRule {
	next, last, frame := a64At(code.after, 0), a64Last(code.before), uint32(frameBytes)
	switch {
	case next == a64PushLink, next == a64Return, frame != 0 && next == a64SubSP|frame<<10, a64FrameRemoved(code.before, frame):
		return cpu.framelessRule()
	case next == a64PopLink, last == a64PushLink, last == a64SetFP && next == a64SubSP|(frame-linkBytes)<<10:
		return cpu.sizedRule(linkBytes)
	case next&a64PairOffset == a64SaveLink && last == a64SubSP|frame<<10:
		rule := cpu.framelessRule()
		rule.StackPointer = at(cpu.sp, frameBytes)
		return rule
	}
	return nil
}

// a64FrameRemoved reports whether code ends between the removal of a frame and the jump out of it.
func a64FrameRemoved(code []byte, frameBytes uint32) bool {
	const longestPoll = 5
	for range min(longestPoll, len(code)/a64Bytes) {
		word := a64Last(code)
		if word == a64PopLink || frameBytes != 0 && word == a64AddSP|frameBytes<<10 {
			return true
		}
		if isJump := word>>26 == 0b000101 || word>>25 == 0b1101011; isJump {
			break
		}
		code = code[:len(code)-a64Bytes]
	}
	return false
}
