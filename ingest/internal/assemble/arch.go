package assemble

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Foreign is for Config.Arch: an architecture that is known, but is none of ours.
// Its samples keep their call chains, and lose their registers.
const Foreign batch.Arch = -1

// ParseArch returns the architecture that uname -m names.
func ParseArch(uname string) batch.Arch {
	if uname == "" {
		return batch.Arch_ARCH_UNKNOWN
	}
	if arch := machine.OfUname(uname); arch != nil {
		return batch.Arch(arch.ID)
	}
	return Foreign
}

// inferFromMapping looks for the architecture in what only one of them maps.
func (a *Assembler) inferFromMapping(m *perfevent.Mmap) {
	if a.Arch != batch.Arch_ARCH_UNKNOWN {
		return
	}
	const kernelTextX8664 = 0xffffffff81000000
	if strings.HasPrefix(m.Path, track.KernelPath) && m.Offset >= kernelTextX8664 {
		a.Arch = batch.Arch_ARCH_X86_64
		return
	}
	inPath := func(part string) bool { return strings.Contains(m.Path, part) }
	if arch := machine.Find(func(arch *machine.Arch) bool { return slices.ContainsFunc(arch.TypicalPaths, inPath) }); arch != nil {
		a.Arch = batch.Arch(arch.ID)
	}
}

// The registers that perf asks for when it copies stacks.
const (
	maskX8664   = 0xff0fff
	maskARM64   = 0x1ffffffff
	maskARM64LR = 1 << 30
	mask32      = 0xffff
)

// inferFromSample looks for the architecture in the set of sampled registers.
func (a *Assembler) inferFromSample(event *perfevent.Event, s *perfevent.Sample) {
	switch mask := event.RegsUser; {
	case a.Arch == Foreign || len(s.Registers) == 0:
	case mask&maskARM64 == maskARM64 || mask == maskARM64LR:
		// Also where a 32-bit perf, or a 32-bit task's mappings, said otherwise.
		a.Arch = batch.Arch_ARCH_ARM64
	case a.Arch != batch.Arch_ARCH_UNKNOWN:
	case mask&0xffffff == maskX8664:
		a.Arch = batch.Arch_ARCH_X86_64
	case mask == mask32: // An ARM process would have mapped [vectors] or [sigpage].
		a.Arch = batch.Arch_ARCH_X86
	}
}

// taskArch returns the architecture of the sampled task.
func (a *Assembler) taskArch(s *perfevent.Sample, space *track.Space) batch.Arch {
	narrow := s.ABI == perfevent.ABI32
	if s.ABI == perfevent.ABINone { // A 64-bit process has at least its vDSO above 4 GiB.
		narrow = len(space.Code) > 2 && space.Top() <= 1<<32
	}
	return archOfTask(a.Arch, s.ABI, narrow)
}

func archOfTask(kernel batch.Arch, abi uint64, narrow bool) batch.Arch {
	switch host := machine.Of(kernel); {
	case host == nil:
		return batch.Arch_ARCH_UNKNOWN
	case narrow && host.Compat != nil:
		return batch.Arch(host.Compat.ID)
	case abi == perfevent.ABI64 && host.WordBytes == 4: // A 32-bit perf has recorded a 64-bit task.
		if wide := machine.Find(func(arch *machine.Arch) bool { return arch.Compat == host }); wide != nil {
			return batch.Arch(wide.ID)
		}
	}
	return kernel
}

// ReadUserRegisters fills registers from a sample that has some, and returns the architecture of its task.
func ReadUserRegisters(registers *batch.Registers, kernel batch.Arch, event *perfevent.Event, s *perfevent.Sample) batch.Arch {
	arch := archOfTask(kernel, s.ABI, s.ABI == perfevent.ABI32)
	if registers.Known = 0; arch != batch.Arch_ARCH_UNKNOWN {
		readRegisters(registers, arch, event.RegsUser, s.Registers)
	}
	return arch
}

// readRegisters fills registers from the words of a sample, whose architecture must be known.
func readRegisters(registers *batch.Registers, arch batch.Arch, mask uint64, words perfevent.Words) {
	table, width := machine.Of(arch).PerfRegisters, ^uint64(0)>>(64-8*arch.WordBytes())
	registers.Known = 0
	for i := 0; mask != 0; i, mask = i+1, mask&(mask-1) {
		if slot := bits.TrailingZeros64(mask); slot < len(table) && table[slot] != machine.NoRegister {
			registers.Set(int(table[slot]), words.At(i)&width)
		}
	}
}

// signatureMask returns the bits of a return address that may hold its arm64
// signature. They lie between the top of the address space and bit 55.
func signatureMask(arch batch.Arch, top uint64) uint64 {
	if arch != batch.Arch_ARCH_ARM64 || top == 0 {
		return 0
	}
	for _, width := range [...]int{39, 42, 47, 48, 52} {
		if top <= 1<<width {
			return 1<<55 - 1<<width
		}
	}
	return 0
}
