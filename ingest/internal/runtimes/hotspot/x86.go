package hotspot

import (
	"bytes"
	"strings"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	rax = 0
	rbx = 3
	r13 = 13
)

var amd64 = processor{
	sp: int(machine.AMD64.SP), fp: int(machine.AMD64.FP), pc: int(machine.AMD64.PC),
	pushesReturn: true, returnRegister: rax, addressMask: ^uint64(0),
	bcp: r13, method: rbx, senderSP: func(int) int { return r13 },
	poolCacheSlot: 6 * wordBytes, bcpSlot: 8 * wordBytes,
	edgeRule: x86EdgeRule,
	growsStack: func(code []byte) bool {
		return bytes.Contains(code, []byte(x86SubRSP8)) || bytes.Contains(code, []byte(x86SubRSP32))
	},
	pushedForCall: func(instructions) int32 { return 0 },
}

// How the instructions of prologues and epilogues begin.
const (
	x86Bang       = "\x89\x84\x24" // mov [rsp-N], eax
	x86PushRBP    = "\x55"
	x86SetRBP     = "\x48\x8b\xec" // mov rbp, rsp
	x86SetRBPToo  = "\x48\x89\xe5"
	x86SubRSP8    = "\x48\x83\xec"
	x86SubRSP32   = "\x48\x81\xec"
	x86SaveRBP8   = "\x48\x89\x6c\x24" // mov [rsp+N], rbp
	x86PopRBP     = "\x5d"
	x86Leave      = "\xc9"
	x86Poll8      = "\x49\x3b\x67" // cmp rsp, [r15+N]
	x86Poll32     = "\x49\x3b\xa7"
	x86Pending8   = "\x49\x83\x7f" // cmp qword [r15+N], 0, for a pending exception
	x86Pending32  = "\x49\x81\x7f"
	x86JumpAbove  = "\x0f\x87"
	x86JumpIfDiff = "\x0f\x85"
	x86Return     = "\xc3"
)

// x86EdgeRule knows these sequences, where the frame has F bytes:
//
//	[bang]; push rbp; [mov rbp, rsp]; sub rsp, F-16
//	sub rsp, F-8; mov [rsp+F-16], rbp
//	add rsp, F-16; pop rbp; cmp rsp, [poll]; ja; ret
//	leave; [cmp [pending], 0; jne]; ret
func x86EdgeRule(cpu *processor, code instructions, frameBytes int32) *batch.FrameRule {
	const jumpBytes = 6
	starts := func(prefixes ...string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(string(code.after), prefix) {
				return true
			}
		}
		return false
	}
	var grown int64
	if starts(x86SubRSP8) {
		grown = field{3, 1}.signed(code.after)
	} else if starts(x86SubRSP32) {
		grown = field{3, 4}.signed(code.after)
	}
	switch frame := int64(frameBytes); {
	case starts(x86PushRBP, x86Return, x86Poll8, x86Poll32),
		starts(x86Bang) && field{3, 4}.signed(code.after) < 0,
		starts(x86JumpAbove, x86JumpIfDiff) && string(field{jumpBytes, 1}.bytes(code.after)) == x86Return,
		starts(x86Pending8, x86Pending32) && bytes.HasSuffix(code.before, []byte(x86Leave)),
		grown > 0 && grown == frame-wordBytes:
		return cpu.framelessRule()
	case starts(x86SetRBP, x86SetRBPToo, x86PopRBP), grown > 0 && grown == frame-linkBytes:
		return cpu.sizedRule(linkBytes)
	case starts(x86SaveRBP8) && field{4, 1}.signed(code.after) == frame-linkBytes:
		rule := cpu.sizedRule(frameBytes)
		rule.FramePointer = nil
		return rule
	}
	return nil
}

// x86PushedCookie reports whether code ends in the stub of the nmethod entry barrier, which has a word amid its link.
func x86PushedCookie(code []byte) bool {
	const pushCookie = "\x68\xff\xff\xff\xff" // push -1
	enter := bytes.LastIndex(code, []byte(x86PushRBP+x86SetRBP))
	return enter >= 0 && bytes.HasSuffix(code[:enter], []byte(pushCookie))
}
