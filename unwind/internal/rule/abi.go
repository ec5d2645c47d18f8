package rule

import "github.com/fleetprof/fleetprof/schemas/batch"

// ABI holds what a calling convention says about registers, by DWARF number.
type ABI struct {
	Arch batch.Arch
	// LR is [Lost] where calls push their return address.
	SP, FP, LR, PC uint8
	WordBytes      int32
	// Preserved has a bit for each register that a callee must restore.
	Preserved uint64
}

// The calling conventions.
var (
	X86   = ABI{Arch: batch.Arch_ARCH_X86_64, SP: 7, FP: 6, LR: Lost, PC: 16, WordBytes: 8, Preserved: 1<<3 | 1<<6 | 0xf<<12}
	ARM64 = ABI{Arch: batch.Arch_ARCH_ARM64, SP: 31, FP: 29, LR: 30, PC: 32, WordBytes: 8, Preserved: 0x7ff << 19}
	ARM   = ABI{Arch: batch.Arch_ARCH_ARM, SP: 13, FP: 11, LR: 14, PC: 15, WordBytes: 4, Preserved: 0xff << 4}
)

// ABIOf returns the calling convention of an architecture, or nil if we cannot unwind it.
func ABIOf(arch batch.Arch) *ABI {
	switch arch {
	case batch.Arch_ARCH_X86_64:
		return &X86
	case batch.Arch_ARCH_ARM64:
		return &ARM64
	case batch.Arch_ARCH_ARM:
		return &ARM
	default:
		return nil
	}
}
