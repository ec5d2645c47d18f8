package batch

import "github.com/fleetprof/fleetprof/internal/machine"

// Name returns the architecture as the tables and the store's paths spell it.
// It is empty for an unknown one.
func (a Arch) Name() string {
	if arch := machine.Of(a); arch != nil {
		return arch.Name
	}
	return ""
}

// WordBytes returns the size of a pointer, or 0 for an unknown architecture.
func (a Arch) WordBytes() int {
	if arch := machine.Of(a); arch != nil {
		return int(arch.WordBytes)
	}
	return 0
}

// SP returns the index of the stack pointer in [Registers].
// For an unknown architecture it is -1, which [Registers.Has] never has.
func (a Arch) SP() int {
	if arch := machine.Of(a); arch != nil {
		return int(arch.SP)
	}
	return -1
}

// PC returns the index of the program counter in [Registers].
// For an unknown architecture it is -1, which [Registers.Has] never has.
func (a Arch) PC() int {
	if arch := machine.Of(a); arch != nil {
		return int(arch.PC)
	}
	return -1
}
