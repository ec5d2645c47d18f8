package assemble

import (
	"math/bits"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Foreign is for Config.Arch: an architecture that is known, but is none of ours.
// Its samples keep their call chains, and lose their registers.
const Foreign batch.Arch = -1

// ParseArch returns the architecture that uname -m names.
func ParseArch(machine string) batch.Arch {
	switch {
	case machine == "":
		return batch.Arch_ARCH_UNKNOWN
	case machine == "x86_64" || machine == "amd64":
		return batch.Arch_ARCH_X86_64
	case machine == "aarch64" || machine == "arm64":
		return batch.Arch_ARCH_ARM64
	case strings.HasPrefix(machine, "arm"):
		return batch.Arch_ARCH_ARM
	case strings.HasSuffix(machine, "86"):
		return batch.Arch_ARCH_X86
	}
	return Foreign
}

// inferFromMapping looks for the architecture in what only one of them maps.
func (a *Assembler) inferFromMapping(m *perfevent.Mmap) {
	if a.Arch != batch.Arch_ARCH_UNKNOWN {
		return
	}
	has := func(part string) bool { return strings.Contains(m.Path, part) }
	switch kernel := strings.HasPrefix(m.Path, track.KernelPath); {
	case has("ld-linux-x86-64"), has("[vsyscall]"), kernel && m.Offset >= 0xffffffff81000000:
		a.Arch = batch.Arch_ARCH_X86_64
	case has("ld-linux-aarch64"), has("ld-musl-aarch64"):
		a.Arch = batch.Arch_ARCH_ARM64
	case has("ld-linux-armhf"), has("[vectors]"), has("[sigpage]"):
		a.Arch = batch.Arch_ARCH_ARM
	case has("ld-linux.so.2"):
		a.Arch = batch.Arch_ARCH_X86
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
	switch {
	case a.Arch == Foreign:
		return batch.Arch_ARCH_UNKNOWN
	case narrow && a.Arch == batch.Arch_ARCH_ARM64:
		return batch.Arch_ARCH_ARM
	case narrow && a.Arch == batch.Arch_ARCH_X86_64:
		return batch.Arch_ARCH_X86
	case s.ABI == perfevent.ABI64 && a.Arch == batch.Arch_ARCH_ARM:
		return batch.Arch_ARCH_ARM64
	case s.ABI == perfevent.ABI64 && a.Arch == batch.Arch_ARCH_X86:
		return batch.Arch_ARCH_X86_64
	}
	return a.Arch
}

// slots gives the DWARF number of each of the kernel's register slots, or -1.
var slots = map[batch.Arch]*[64]int8{
	// ax bx cx dx si di bp sp ip, the flags and six segments, then r8 to r15.
	batch.Arch_ARCH_X86_64: slotTable(0, map[int]int8{0: 0, 1: 3, 2: 2, 3: 1, 4: 4, 5: 5, 6: 6, 7: 7, 8: 16, 16: 8, 17: 9, 18: 10, 19: 11, 20: 12, 21: 13, 22: 14, 23: 15}),
	batch.Arch_ARCH_X86:    slotTable(0, map[int]int8{0: 0, 1: 3, 2: 1, 3: 2, 4: 6, 5: 7, 6: 5, 7: 4, 8: 8}),
	batch.Arch_ARCH_ARM64:  slotTable(33, map[int]int8{46: batch.RegisterVG}),
	// Under an arm64 kernel, slots 30 to 32 repeat lr, sp and pc. Old kernels have pc only there.
	batch.Arch_ARCH_ARM: slotTable(16, map[int]int8{30: 14, 31: 13, 32: 15}),
}

// slotTable returns a table in which the first slots keep their numbers.
func slotTable(same int, others map[int]int8) *[64]int8 {
	var table [64]int8
	for slot := range table {
		if number, ok := others[slot]; ok {
			table[slot] = number
		} else if slot < same {
			table[slot] = int8(slot)
		} else {
			table[slot] = -1
		}
	}
	return &table
}

// readRegisters fills registers from the words of a sample.
func readRegisters(registers *batch.Registers, arch batch.Arch, mask uint64, words perfevent.Words) {
	table, width := slots[arch], ^uint64(0)>>(64-8*arch.WordBytes())
	registers.Known = 0
	for i := 0; mask != 0; i, mask = i+1, mask&(mask-1) {
		if number := table[bits.TrailingZeros64(mask)]; number >= 0 {
			registers.Set(int(number), words.At(i)&width)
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
