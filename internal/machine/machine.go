// Package machine describes each architecture once: its names, its word size and its registers.
// It holds data only. The decoders of instructions are in the packages below it, and in the unwinder's code reader.
package machine

import (
	"debug/elf"
	"path"
	"slices"
)

// NoRegister stands for a register that an architecture lacks, or that we do not keep.
const NoRegister = 0xff

// Arch describes one architecture. Registers go by their DWARF numbers.
// There is one value for each architecture, so pointers to them can be compared. Never change one.
type Arch struct {
	// ID is the architecture's number in the enum Arch of schemas/batch, which imports this package.
	ID        int32
	WordBytes int32
	// LR is [NoRegister] where a call pushes its return address. PC is the highest number that unwind rules restore.
	SP, FP, LR, PC uint8
	// Unwinds says that stack copies are unwound. Otherwise only the kernel's call chains are read.
	Unwinds bool
	// Preserved has a bit for each register that a callee must restore.
	Preserved uint64
	// ThumbBit is the bit of a code address that chooses the instruction set, or 0.
	ThumbBit uint64

	// RegisterNames names the first registers. The others are RegisterPrefix and their number.
	RegisterNames  []string
	RegisterPrefix string

	// Name is the spelling in tables and in the store's paths.
	Name string
	// GoArch is Go's spelling.
	GoArch string
	// Uname has patterns, as for [path.Match], of what uname -m prints.
	Uname []string
	// OTLPNames are the values of host.arch that OpenTelemetry's senders use.
	OTLPNames []string
	// TypicalPaths are parts of paths that only this architecture's processes map.
	TypicalPaths []string

	ELFMachine elf.Machine
	// IndirectRelocation is the type of its IRELATIVE relocations.
	IndirectRelocation uint32

	// PerfRegisters gives the register in each of perf's slots, or [NoRegister]. We keep no later slot.
	PerfRegisters []uint8
	// SampledSlots has a bit for each slot that our sampler asks for. It is 0 where the sampler does not run.
	SampledSlots uint64
	// Compat is the architecture of the 32-bit tasks that this one's kernel can run, or nil.
	Compat *Arch
}

// byID makes [Of] quick, since it is called for each sample.
var byID = func() (table []*Arch) {
	for _, arch := range All {
		for len(table) <= int(arch.ID) {
			table = append(table, nil)
		}
		table[arch.ID] = arch
	}
	return table
}()

// Of returns the description for a value of the batch's enum, or nil for an unknown architecture.
func Of[Enum ~int32](id Enum) *Arch {
	if id < 0 || int(id) >= len(byID) {
		return nil
	}
	return byID[id]
}

// Find returns the first architecture of [All] that matches, or nil.
func Find(matches func(*Arch) bool) *Arch {
	if i := slices.IndexFunc(All, matches); i >= 0 {
		return All[i]
	}
	return nil
}

// OfELF returns the architecture of an ELF file's machine, or nil.
func OfELF(machine elf.Machine) *Arch {
	return Find(func(arch *Arch) bool { return arch.ELFMachine == machine })
}

// ThumbBit returns [Arch.ThumbBit] for an ELF file's machine. It is 0 for an unknown one.
func ThumbBit(machine elf.Machine) uint64 {
	if arch := OfELF(machine); arch != nil {
		return arch.ThumbBit
	}
	return 0
}

// OfUname returns the architecture that uname -m names, or nil.
func OfUname(name string) *Arch {
	return Find(func(arch *Arch) bool {
		return slices.ContainsFunc(arch.Uname, func(pattern string) bool {
			matches, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
			return matches
		})
	})
}
