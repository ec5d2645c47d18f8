package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"regexp"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// neverReturns matches the functions of the C and C++ libraries that do not return.
var neverReturns = regexp.MustCompile(`^(abort|_?_?exit|_Exit|quick_exit|pthread_exit|v?errx?|_?_?(sig)?longjmp(_chk)?|` +
	`__assert(2|_fail|_perror_fail)?|__(stack_)?chk_fail|__fortify_fail|__pthread_unwind_next|_Unwind_Resume|` +
	`__cxa_(throw|rethrow|end_cleanup|bad_cast|bad_typeid|call_unexpected|throw_bad_array_new_length)|` +
	`_ZSt9terminatev|_Z(N?St|NSt3__1|NSt6__ndk1)\d+__(throw_|glibcxx_assert_fail).*)$`)

var swapcontextName = regexp.MustCompile(`^swapcontext$`)

// readSlots returns the GOT entries that will point to a function whose name matches.
func readSlots(image *elfimage.Image, function *regexp.Regexp) map[uint64]bool {
	slots := map[uint64]bool{}
	symbols, names := symbolTable(image, elf.SHT_DYNSYM)
	for _, name := range [...]string{".rel.plt", ".rela.plt"} {
		section := image.Section(name)
		if section == nil {
			continue
		}
		order, size := binary.LittleEndian, 8
		if image.Class == elf.ELFCLASS64 {
			size = 24
		}
		for rest := image.Range(section.Offset, section.FileSize); len(rest) >= size; rest = rest[size:] {
			slot, symbol := uint64(order.Uint32(rest)), uint64(elf.R_SYM32(order.Uint32(rest[4:])))*elf.Sym32Size
			if image.Class == elf.ELFCLASS64 {
				slot, symbol = order.Uint64(rest), uint64(elf.R_SYM64(order.Uint64(rest[8:])))*elf.Sym64Size
			}
			if symbol+4 <= uint64(len(symbols)) && function.Match(nameAt(names, order.Uint32(symbols[symbol:]))) {
				slots[slot] = true
			}
		}
	}
	return slots
}

// isLibc reports whether a library is the one that starts programs and threads.
func isLibc(image *elfimage.Image) bool {
	section := image.SectionByType(elf.SHT_DYNAMIC)
	if section == nil {
		return false
	}
	_, names := symbolTable(image, elf.SHT_DYNSYM)
	word := image.Arch().WordBytes()
	for rest := image.Range(section.Offset, section.FileSize); len(rest) >= 2*word; rest = rest[2*word:] {
		if elf.DynTag(binary.LittleEndian.Uint32(rest)) == elf.DT_SONAME {
			name := nameAt(names, binary.LittleEndian.Uint32(rest[word:]))
			return bytes.HasPrefix(name, []byte("libc.")) || bytes.HasPrefix(name, []byte("libpthread."))
		}
	}
	return false
}
