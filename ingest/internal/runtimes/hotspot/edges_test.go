package hotspot

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// describe writes a rule as the caller's stack pointer, return address and frame pointer.
func describe(cpu *processor, rule *batch.FrameRule) string {
	if rule == nil {
		return "body"
	}
	place := func(p *batch.Place) string {
		if p == nil {
			return "same"
		}
		text := fmt.Sprintf("%s%+d", map[int]string{cpu.sp: "sp", cpu.fp: "fp", cpu.returnRegister: "lr"}[int(p.Register)], p.Offset)
		if p.Load {
			return "[" + text + "]"
		}
		return text
	}
	return place(rule.StackPointer) + " " + place(rule.ReturnAddress) + " " + place(rule.FramePointer)
}

func TestRulesInProloguesAndEpilogues(t *testing.T) {
	type step struct{ code, assembly, want string }
	a64 := func(word uint32) string { return string(binary.LittleEndian.AppendUint32(nil, word)) }
	const x86Bare, a64Bare, linked = "sp+8 [sp+0] same", "sp+0 lr+0 same", "sp+16 [sp+8] [sp+0]"
	for cpu, steps := range map[*processor][]step{
		&amd64: {
			{"\x89\x84\x24\x00\xc0\xfe\xff", "mov [rsp-0x14000], eax", x86Bare},
			{"\x55", "push rbp", x86Bare},
			{"\x48\x83\xec\x20", "sub rsp, 32", linked},
			{"\x89\x84\x24\x80\x00\x00\x00", "mov [rsp+128], eax", "body"},
			{"\x48\x83\xc4\x20", "add rsp, 32", "body"},
			{"\x5d", "pop rbp", linked},
			{"\x49\x3b\xa7\x40\x03\x00\x00", "cmp rsp, [r15+0x340]", x86Bare},
			{"\x0f\x87\x01\x00\x00\x00", "ja", x86Bare},
			{"\xc3", "ret", x86Bare},
			{"\x48\x81\xec\x28\x00\x00\x00", "sub rsp, 40", x86Bare},
			{"\x48\x89\x6c\x24\x20", "mov [rsp+32], rbp", "sp+48 [sp+40] same"},
			{"\x0f\x87\x01\x00\x00\x00", "ja", "body"},
		},
		&arm64: {
			{a64(0xd100c3ff), "sub sp, sp, #48", a64Bare},
			{a64(0xa9027bfd), "stp x29, x30, [sp, #32]", "sp+48 lr+0 same"},
			{a64(0xa9427bfd), "ldp x29, x30, [sp, #32]", "body"},
			{a64(0x9100c3ff), "add sp, sp, #48", "body"},
			{a64(0xf941a388), "ldr x8, [x28, #832]", a64Bare},
			{a64(0xeb2863ff), "cmp sp, x8", a64Bare},
			{a64(0x54000048), "b.hi", a64Bare},
			{a64(0xd65f03c0), "ret", a64Bare},
			{a64(0xaa0103e0), "mov x0, x1", "body"},
			{a64(0xa9bf7bfd), "stp x29, x30, [sp, #-16]!", a64Bare},
			{a64(0x910003fd), "mov x29, sp", linked},
			{a64(0xd10083ff), "sub sp, sp, #32", linked},
			{a64(0x910083ff), "add sp, sp, #32", "body"},
			{a64(0xa8c17bfd), "ldp x29, x30, [sp], #16", linked},
		},
	} {
		var code []byte
		for _, s := range steps {
			code = append(code, s.code...)
		}
		pc := 0
		for _, s := range steps {
			if got := describe(cpu, cpu.edgeRule(cpu, instructions{code[:pc], code[pc:]}, 48)); got != s.want {
				t.Errorf("at %s: %s, want %s", s.assembly, got, s.want)
			}
			pc += len(s.code)
		}
	}
}
