package symtab

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// A stubDecoder recognizes a PLT stub at the start of code. It returns the slot that the stub
// jumps through and the length of what it read, or 0. Going by the slot and not by position
// is right for every linker's layout.
type stubDecoder func(code []byte, address uint64) (slot uint64, length int)

// addStubs names each PLT stub "TARGET@plt".
func (c *Collector) addStubs(image *elfimage.Image, dynamic elfimage.SymbolTable) {
	var targets map[uint64]string
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		code, _ := image.SectionData(name)
		if len(code) == 0 {
			continue
		}
		if targets == nil {
			targets = c.slotTargets(image, dynamic)
		}
		section := image.Section(name)
		decode, step := decoderFor(image, section)
		end := section.Addr + uint64(len(code))
		// The section's own name goes to the code that starts lazy binding.
		c.symbols = append(c.symbols, symbol{name: name, start: section.Addr, size: uint64(len(code)), sectionEnd: end, local: true, untyped: true})
		for at := 0; decode != nil && at < len(code); {
			start := section.Addr + uint64(at)
			slot, length := decode(code[at:], start)
			padded := (max(length, 1) + step - 1) / step * step
			if target := targets[slot]; length > 0 && target != "" {
				size := min(uint64(padded), end-start)
				c.symbols = append(c.symbols, symbol{name: target + "@plt", start: start, size: size, sectionEnd: end})
			}
			at += padded
		}
	}
}

// slotTargets returns the function that the dynamic linker puts into each slot.
func (c *Collector) slotTargets(image *elfimage.Image, dynamic elfimage.SymbolTable) map[uint64]string {
	targets := map[uint64]string{}
	resolvers := map[uint64]symbol{}
	for _, s := range c.symbols {
		if best, ok := resolvers[s.start]; !ok || preferredFirst(s, best) < 0 {
			resolvers[s.start] = s
		}
	}
	for relocation := range image.Relocations() {
		switch {
		case relocation.Symbol > 0 && relocation.Symbol < dynamic.Len():
			targets[relocation.Slot] = dynamic.Name(relocation.Symbol)
		case relocation.Indirect: // The slot of an ifunc is known by its resolver.
			targets[relocation.Slot] = resolvers[relocation.Addend].name
		}
	}
	return targets
}

// decoderFor also returns how far apart stubs may start.
func decoderFor(image *elfimage.Image, section *elf.Section) (stubDecoder, int) {
	step := 16
	if section.Entsize == 8 || section.Name == ".plt.got" && section.Entsize != 16 || section.Size%16 != 0 {
		step = 8
	}
	switch image.Machine {
	case elf.EM_X86_64:
		return func(code []byte, address uint64) (uint64, int) { return x86Stub(code, address, 0, true) }, step
	case elf.EM_386:
		var got uint64
		if values, _ := image.DynValue(elf.DT_PLTGOT); len(values) > 0 {
			got = values[0]
		}
		return func(code []byte, address uint64) (uint64, int) { return x86Stub(code, address, got, false) }, step
	case elf.EM_AARCH64:
		return arm64Stub, 4
	case elf.EM_ARM:
		return armStub, 4
	default:
		return nil, 0
	}
}

// x86Stub reads: [endbr] [mov $n, %r11d] [bnd] jmp *slot. The move is mold's.
func x86Stub(code []byte, address, got uint64, ripRelative bool) (uint64, int) {
	at := 0
	if bytes.HasPrefix(code, []byte{0xf3, 0x0f, 0x1e}) {
		at = 4
	}
	if len(code) >= at+6 && code[at] == 0x41 && code[at+1] == 0xbb {
		at += 6
	}
	if at < len(code) && code[at] == 0xf2 {
		at++
	}
	if len(code) < at+6 || code[at] != 0xff {
		return 0, 0
	}
	operand, length := uint64(int32(binary.LittleEndian.Uint32(code[at+2:]))), at+6
	switch {
	case code[at+1] == 0x25 && ripRelative:
		return address + uint64(length) + operand, length
	case code[at+1] == 0x25:
		return uint64(uint32(operand)), length
	case code[at+1] == 0xa3: // Relative to ebx.
		return got + operand, length
	default:
		return 0, 0
	}
}

// word returns the instruction at a byte offset, or 0 past the end.
func word(code []byte, at int) uint32 {
	if at+4 > len(code) {
		return 0
	}
	return binary.LittleEndian.Uint32(code[at:])
}

// arm64Stub reads: [bti c] adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; [autia1716] br x17.
func arm64Stub(code []byte, address uint64) (uint64, int) {
	const btiC, autia1716 = 0xd503245f, 0xd503219f
	at := 0
	if word(code, 0) == btiC {
		at = 4
	}
	adrp, ldr := word(code, at), word(code, at+4)
	if adrp&0x9f00001f != 0x90000010 || ldr&0xffc003ff != 0xf9400211 {
		return 0, 0
	}
	pages := int64(int32((adrp>>5&0x7ffff<<2|adrp>>29&3)<<11) >> 11)
	slot := (address+uint64(at))&^0xfff + uint64(pages<<12) + uint64(ldr>>10&0xfff)*8
	if word(code, at+12) == autia1716 {
		at += 4
	}
	return slot, at + 16
}

// armStub reads: [bx pc; a Thumb filler] add ip, pc, #n; add ip, ip, #n ...; ldr pc, [ip, #n]!
func armStub(code []byte, address uint64) (uint64, int) {
	const bxPC, addIPPC, addIPIP, ldrPC = 0x4778, 0xe28fc000, 0xe28cc000, 0xe5bcf000
	at := 0
	if word(code, 0)&0xffff == bxPC {
		at = 4
	}
	if word(code, at)&^0xfff != addIPPC {
		return armLiteralStub(code, address)
	}
	slot := uint32(address) + uint32(at) + 8
	for first := at; at == first || word(code, at)&^0xfff == addIPIP; at += 4 {
		add := word(code, at)
		slot += bits.RotateLeft32(add&0xff, -2*int(add>>8&0xf))
	}
	if word(code, at)&^0xfff != ldrPC {
		return 0, 0
	}
	return uint64(slot + word(code, at)&0xfff), at + 4
}

// armLiteralStub reads the form of mold, and of lld for far slots: ldr ip, [pc, #4]; add ip, ip, pc; ldr pc, [ip]; the distance.
func armLiteralStub(code []byte, address uint64) (uint64, int) {
	const ldrIP, addIPPC, ldrPC = 0xe59fc004, 0xe08cc00f, 0xe59cf000
	if word(code, 0) != ldrIP || word(code, 4) != addIPPC || word(code, 8) != ldrPC {
		return 0, 0
	}
	return uint64(uint32(address) + 12 + word(code, 12)), 16
}

// stubName respells the symbols that mold gives its stubs, which are all that a debug file has of them.
func stubName(symbol string) string {
	for _, suffix := range []string{"$plt", "$pltgot"} {
		if target, found := strings.CutSuffix(symbol, suffix); found {
			return target + "@plt"
		}
	}
	return symbol
}
