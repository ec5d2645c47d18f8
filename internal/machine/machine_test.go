package machine_test

import (
	"debug/elf"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestEveryArchitectureOfTheEnumHasADescription(t *testing.T) {
	if got, want := len(machine.All), len(batch.Arch_name)-1; got != want {
		t.Errorf("%d descriptions for %d architectures", got, want)
	}
	for id, name := range batch.Arch_name {
		if batch.Arch(id) == batch.Arch_ARCH_UNKNOWN {
			continue
		}
		arch := machine.Of(id)
		if arch == nil {
			t.Fatalf("%s has no description", name)
		}
		if machine.OfELF(arch.ELFMachine) != arch || machine.Find(func(a *machine.Arch) bool { return a.Name == arch.Name }) != arch {
			t.Errorf("%s shares its name or its ELF machine", name)
		}
		if arch.Name == "" || len(arch.Uname) == 0 || arch.WordBytes != 4 && arch.WordBytes != 8 {
			t.Errorf("%s lacks a name or a word size", name)
		}
		for _, register := range []uint8{arch.SP, arch.FP, arch.PC} {
			if !slices.Contains(arch.PerfRegisters, register) {
				t.Errorf("%s: no slot of perf's holds register %d", name, register)
			}
		}
		for _, register := range arch.PerfRegisters {
			if register != machine.NoRegister && int(register) >= len(batch.Registers{}.Values) {
				t.Errorf("%s: a batch has no room for register %d", name, register)
			}
		}
	}
}

// Stored batches and tables depend on these.
func TestReleasedNumbersStay(t *testing.T) {
	type facts struct {
		name              string
		wordBytes, sp, pc int
	}
	for arch, want := range map[batch.Arch]facts{
		batch.Arch_ARCH_X86_64: {"x86-64", 8, 7, 16},
		batch.Arch_ARCH_ARM64:  {"arm64", 8, 31, 32},
		batch.Arch_ARCH_ARM:    {"armv7", 4, 13, 15},
		batch.Arch_ARCH_X86:    {"x86", 4, 4, 8},
	} {
		if got := (facts{arch.Name(), arch.WordBytes(), arch.SP(), arch.PC()}); got != want {
			t.Errorf("%v: got %v, want %v", arch, got, want)
		}
	}
	if machine.ARM64VG != batch.RegisterVG {
		t.Error("the description and the batch keep VG in different places")
	}
}

func TestUnameSpellings(t *testing.T) {
	for name, want := range map[string]*machine.Arch{
		"x86_64": &machine.AMD64, "amd64": &machine.AMD64, "aarch64": &machine.ARM64, "arm64": &machine.ARM64,
		"armv7l": &machine.ARM, "armv8l": &machine.ARM, "i386": &machine.I386, "i686": &machine.I386,
		"": nil, "s390x": nil, "ppc64le": nil, "aarch64_be": nil,
	} {
		if got := machine.OfUname(name); got != want {
			t.Errorf("%q: got %v, want %v", name, got, want)
		}
	}
}

func TestUnknownArchitectureIsNeverTakenForAnother(t *testing.T) {
	if machine.OfELF(elf.EM_NONE) != nil || machine.OfELF(elf.EM_S390) != nil {
		t.Error("a foreign ELF machine has a description")
	}
	var registers batch.Registers
	for n := range registers.Values {
		registers.Set(n, 0x1000+uint64(n))
	}
	encoded := batch.AppendState(nil, batch.Arch_ARCH_X86_64, &registers, 4, []batch.Word{{Slot: 1, Value: 0x1010}})
	for _, arch := range []batch.Arch{batch.Arch_ARCH_UNKNOWN, -1, batch.Arch(len(batch.Arch_name)), 1 << 30} {
		if machine.Of(arch) != nil || arch.Name() != "" || arch.WordBytes() != 0 || registers.Has(arch.SP()) || registers.Has(arch.PC()) {
			t.Errorf("%v has a name, a word size or registers", arch)
		}
		var state batch.State
		if err := state.Decode(arch, encoded); err != nil || state.Known != 0 || state.StackBytes() != 0 {
			t.Errorf("%v: got registers %b, %d bytes of stack and error %v; want an empty state", arch, state.Known, state.StackBytes(), err)
		}
		if state.Decode(arch, encoded[:len(encoded)-1]) == nil {
			t.Errorf("%v: a state that is cut short passes", arch)
		}
	}
}
