package bolt

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// ErrRewritten is for samples of a binary that has been through BOLT.
var ErrRewritten = errors.New("BOLT wrote this binary, and its addresses are not those of the one that BOLT reads; sample the binary from before BOLT")

// Check says why a binary can have no profile, or returns nil.
func Check(binary *elfimage.Image) error {
	switch {
	case binary.Class != elf.ELFCLASS64 || binary.Machine != elf.EM_X86_64 && binary.Machine != elf.EM_AARCH64:
		return fmt.Errorf("it is for %s (%s), and BOLT's profiles are made only for x86-64 and arm64; use a compiler's format", binary.Machine, binary.Class)
	case binary.IsBOLTOutput():
		return ErrRewritten
	}
	return nil
}

// LacksRelocations reports whether a binary was linked without --emit-relocs. A stripped one does not tell.
func LacksRelocations(binary *elfimage.Image) bool {
	return binary.Section(".symtab") != nil && binary.Section(".rela.text") == nil && binary.Section(".crel.text") == nil
}
