package machine

import (
	"debug/elf"
	"slices"
)

// All lists the architectures. The first match wins, so arm64 stands before ARM, whose pattern "arm*" fits both.
var All = []*Arch{&AMD64, &ARM64, &ARM, &I386}

// AMD64 is x86-64.
var AMD64 = Arch{
	ID:           1,
	Name:         "x86-64",
	GoArch:       "amd64",
	Uname:        []string{"x86_64", "amd64"},
	OTLPNames:    []string{"amd64", "x86_64"},
	TypicalPaths: []string{"ld-linux-x86-64", "[vsyscall]"},

	ELFMachine:         elf.EM_X86_64,
	IndirectRelocation: uint32(elf.R_X86_64_IRELATIVE),

	WordBytes: 8,
	SP:        7, FP: 6, LR: NoRegister, PC: 16,
	Unwinds:        true,
	Preserved:      1<<3 | 1<<6 | 0xf<<12, // rbx, rbp, r12 to r15
	RegisterNames:  []string{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"},
	RegisterPrefix: "r",

	PerfRegisters: slices.Concat(
		[]uint8{0, 3, 2, 1, 4, 5, 6, 7, 16}, // ax bx cx dx si di bp sp ip
		unusedSlots(7),                      // the flags and six segments
		registerRange(8, 15),
	),
	SampledSlots: 0xff01ff,
	Compat:       &I386,
}

// ARM64VG is where we keep arm64's vector granule, which is DWARF's register 46 and perf's slot 46.
const ARM64VG = 33

// ARM64 is AArch64.
var ARM64 = Arch{
	ID:           2,
	Name:         "arm64",
	GoArch:       "arm64",
	Uname:        []string{"aarch64", "arm64"},
	OTLPNames:    []string{"arm64", "aarch64"},
	TypicalPaths: []string{"ld-linux-aarch64", "ld-musl-aarch64"},

	ELFMachine:         elf.EM_AARCH64,
	IndirectRelocation: uint32(elf.R_AARCH64_IRELATIVE),

	WordBytes: 8,
	SP:        31, FP: 29, LR: 30, PC: 32,
	Unwinds:        true,
	Preserved:      0x7ff << 19, // x19 to x29
	RegisterPrefix: "x",

	PerfRegisters: slices.Concat(registerRange(0, 32), unusedSlots(13), []uint8{ARM64VG}),
	SampledSlots:  1<<33 - 1 | 1<<46,
	Compat:        &ARM,
}

// ARM is 32-bit ARM, with Thumb.
var ARM = Arch{
	ID:           3,
	Name:         "armv7",
	GoArch:       "arm",
	Uname:        []string{"arm*"},
	OTLPNames:    []string{"arm32", "arm", "armv7l"},
	TypicalPaths: []string{"ld-linux-armhf", "[vectors]", "[sigpage]"},

	ELFMachine:         elf.EM_ARM,
	IndirectRelocation: uint32(elf.R_ARM_IRELATIVE),

	WordBytes: 4,
	SP:        13, FP: 11, LR: 14, PC: 15,
	Unwinds:        true,
	Preserved:      0xff << 4, // r4 to r11
	ThumbBit:       1,
	RegisterPrefix: "r",

	// Under an arm64 kernel, slots 30 to 32 repeat lr, sp and pc. Old kernels have pc only there.
	PerfRegisters: slices.Concat(registerRange(0, 15), unusedSlots(14), []uint8{14, 13, 15}),
	SampledSlots:  0xffff,
}

// I386 is 32-bit x86.
var I386 = Arch{
	ID:           4,
	Name:         "x86",
	GoArch:       "386",
	Uname:        []string{"*86"},
	OTLPNames:    []string{"x86", "i686"},
	TypicalPaths: []string{"ld-linux.so.2"},

	ELFMachine:         elf.EM_386,
	IndirectRelocation: uint32(elf.R_386_IRELATIVE),

	WordBytes: 4,
	SP:        4, FP: 5, LR: NoRegister, PC: 8,
	Preserved:     1<<3 | 7<<5, // ebx, ebp, esi, edi
	RegisterNames: []string{"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"},

	PerfRegisters: []uint8{0, 3, 1, 2, 6, 7, 5, 4, 8}, // ax bx cx dx si di bp sp ip
}

func registerRange(first, last uint8) (registers []uint8) {
	for n := first; n <= last; n++ {
		registers = append(registers, n)
	}
	return registers
}

func unusedSlots(count int) []uint8 { return slices.Repeat([]uint8{NoRegister}, count) }
