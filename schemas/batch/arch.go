package batch

// Name returns the architecture as the tables and the store's paths spell it.
// It is empty for an unknown one.
func (a Arch) Name() string {
	switch a {
	case Arch_ARCH_X86_64:
		return "x86-64"
	case Arch_ARCH_ARM64:
		return "arm64"
	case Arch_ARCH_ARM:
		return "armv7"
	case Arch_ARCH_X86:
		return "x86"
	default:
		return ""
	}
}

// WordBytes returns the size of a pointer.
func (a Arch) WordBytes() int {
	if a == Arch_ARCH_ARM || a == Arch_ARCH_X86 {
		return 4
	}
	return 8
}

// SP returns the index of the stack pointer in [Registers].
func (a Arch) SP() int {
	switch a {
	case Arch_ARCH_ARM64:
		return 31
	case Arch_ARCH_ARM:
		return 13
	case Arch_ARCH_X86:
		return 4
	default:
		return 7
	}
}

// PC returns the index of the program counter in [Registers].
func (a Arch) PC() int {
	switch a {
	case Arch_ARCH_ARM64:
		return 32
	case Arch_ARCH_ARM:
		return 15
	case Arch_ARCH_X86:
		return 8
	default:
		return 16
	}
}
