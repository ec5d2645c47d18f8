package code

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/machine/branch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// The rules of the kernel's signal frames, from the stack pointer of a trampoline.
var (
	SignalFrameX86   = signalFrame(&machine.AMD64, 40, 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16)
	SignalFrameARM64 = signalFrame(&machine.ARM64, 312, upTo(32)...)
	SignalFrameARM   = signalFrame(&machine.ARM, 32, upTo(15)...)
	// A handler that asked for siginfo gets it before the context.
	SignalFrameARMInfo = signalFrame(&machine.ARM, 160, upTo(15)...)
)

func upTo(last uint8) (registers []uint8) {
	for n := range last + 1 {
		registers = append(registers, n)
	}
	return registers
}

// signalFrame makes the rule for registers that are saved in a row, from an offset on.
func signalFrame(abi *machine.Arch, offset int32, registers ...uint8) *rule.Rule {
	r := &rule.Rule{Source: rule.Trampoline, Signal: true}
	for i, register := range registers {
		switch place := rule.At(abi.SP, offset+int32(i)*abi.WordBytes); register {
		case abi.SP:
			r.CFA = place
		case abi.PC:
			r.Return = place
		default:
			r.Saved = append(r.Saved, rule.Saved{Register: register, Place: place})
		}
	}
	return r.Finish()
}

// Each trampoline sets the number of sigreturn, and makes the system call.
var trampolines = []struct {
	abi        *machine.Arch
	set, enter string
	frame      *rule.Rule
}{
	{&machine.AMD64, "\x48\xc7\xc0\x0f\x00\x00\x00", "\x0f\x05", SignalFrameX86},
	{&machine.AMD64, "\xb8\x0f\x00\x00\x00", "\x0f\x05", SignalFrameX86},
	{&machine.ARM64, "\x68\x11\x80\xd2", "\x01\x00\x00\xd4", SignalFrameARM64},
	{&machine.ARM, "\x77\x70\xa0\xe3", "\x00\x00\x00\xef", SignalFrameARM},
	{&machine.ARM, "\x77\x70\xa0\xe3", "\x77\x00\x90\xef", SignalFrameARM},
	{&machine.ARM, "\x77\x27", "\x00\xdf", SignalFrameARM},
	{&machine.ARM, "\x4f\xf0\x77\x07", "\x00\xdf", SignalFrameARM},
	{&machine.ARM, "\xad\x70\xa0\xe3", "\x00\x00\x00\xef", SignalFrameARMInfo},
	{&machine.ARM, "\xad\x70\xa0\xe3", "\xad\x00\x90\xef", SignalFrameARMInfo},
	{&machine.ARM, "\xad\x27", "\x00\xdf", SignalFrameARMInfo},
	{&machine.ARM, "\x4f\xf0\xad\x07", "\x00\xdf", SignalFrameARMInfo},
}

// SignalFrame returns the rule of a point in a signal trampoline, or nil for any other.
func (r *Reader) SignalFrame(at Point) *rule.Rule {
	for _, t := range trampolines {
		// A sample taken during the system call has the pc after it.
		for i, into := range [...]int{0, len(t.set), len(t.set) + len(t.enter)} {
			start := at.Address - uint64(into)
			if t.abi != r.ABI || i > 0 && !at.Exact || !r.hasCode(start, t.set) || !r.hasCode(start+uint64(len(t.set)), t.enter) {
				continue
			}
			if function, ok := r.Function(at.Address); i == 0 || !ok || function.Address != at.Address {
				return t.frame
			}
		}
	}
	return nil
}

// EndsGoroutine reports whether a return address is that of Go's runtime.goexit,
// which every goroutine seems to be called from: a call between two no-ops.
func (r *Reader) EndsGoroutine(address uint64) bool {
	switch r.ABI {
	case &machine.AMD64:
		return r.half(address-1) == 0xe890 && r.half(address+5) == 0xcc90
	case &machine.ARM64:
		return r.word(address-4) == 0xaa0003e0 && branch.A64(r.word(address)).Kind == branch.Call && r.word(address+4) == 0xaa0003e0
	default:
		return r.word(address-4) == 0xe1a00000 && r.word(address)>>24 == 0xeb && r.word(address+4) == 0xe1a00000
	}
}
