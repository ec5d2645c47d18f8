package elfimage

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

// A kernel module is a relocatable file: all its sections start at 0, and its DWARF lacks its addresses.
// An Image shows it as the kernel would load it at address 0, so that an address is an offset into the module's code.

func isCode(section *elf.Section) bool { return section.Flags&elf.SHF_EXECINSTR != 0 }

// placeModule puts the code sections end to end, as the kernel's loader does. It frees those
// for initialization, which therefore lie apart; here they come last.
func (m *Image) placeModule() {
	var end uint64
	for _, forInit := range []bool{false, true} {
		for _, section := range m.Sections {
			if isCode(section) && strings.HasPrefix(section.Name, ".init") == forInit {
				align := max(section.Addralign, 1)
				section.Addr = (end + align - 1) / align * align
				end = section.Addr + section.Size
			}
		}
	}
}

// HasUnplacedCode reports whether a module's code follows stubs whose size only ARM's loader decides, so that its offsets are not known.
func (m *Image) HasUnplacedCode() bool {
	stubs := slices.IndexFunc(m.Sections, func(s *elf.Section) bool { return s.Name == ".plt" })
	return m.Type == elf.ET_REL && stubs >= 0 && stubs < slices.IndexFunc(m.Sections, func(s *elf.Section) bool { return strings.HasPrefix(s.Name, ".text") && s.Size > 1 })
}

// moduleSections returns the sections that symbols' values count from, or nil if those are addresses.
func (m *Image) moduleSections() []*elf.Section {
	if m.Type != elf.ET_REL {
		return nil
	}
	return m.Sections
}

func placeSymbol(symbol elf.Symbol, sections []*elf.Section) elf.Symbol {
	if int(symbol.Section) < len(sections) && symbol.Section < elf.SHN_LORESERVE {
		symbol.Value += sections[symbol.Section].Addr
	}
	return symbol
}

// Symbols is [elf.File.Symbols], with a module's symbols at their addresses.
func (m *Image) Symbols() ([]elf.Symbol, error) {
	symbols, err := m.File.Symbols()
	for i, symbol := range symbols {
		symbols[i] = placeSymbol(symbol, m.moduleSections())
	}
	return symbols, err
}

func (m *Image) loadedFromModule(address Address) []byte {
	for _, section := range m.moduleSections() {
		if into := uint64(address) - section.Addr; isCode(section) && section.Type != elf.SHT_NOBITS && into < section.FileSize {
			return m.Range(section.Offset+into, section.FileSize-into)
		}
	}
	return nil
}

type relocationType struct {
	machine elf.Machine
	number  uint32
}

// absoluteBytes has the width of each relocation that stores a symbol plus an addend. DWARF for code needs no other.
var absoluteBytes = map[relocationType]uint64{
	{elf.EM_X86_64, uint32(elf.R_X86_64_64)}:      8,
	{elf.EM_X86_64, uint32(elf.R_X86_64_32)}:      4,
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_ABS64)}: 8,
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_ABS32)}: 4,
	{elf.EM_ARM, uint32(elf.R_ARM_ABS32)}:         4,
	{elf.EM_386, uint32(elf.R_386_32)}:            4,
}

// relocated returns the content of a module's debug section with its relocations applied.
func (m *Image) relocated(name string, data []byte) ([]byte, error) {
	const withAddends = elf.SHT_RELA //nolint:misspell // ELF's own name.
	i := slices.IndexFunc(m.moduleSections(), func(s *elf.Section) bool {
		return (s.Type == elf.SHT_REL || s.Type == withAddends) && uint64(s.Info) < uint64(len(m.Sections)) && m.Sections[s.Info].Name == name
	})
	if i < 0 || !strings.HasPrefix(name, ".debug_") {
		return data, nil
	}
	entries, err := m.Content(m.Sections[i])
	if err != nil {
		return nil, err
	}
	symbols, err := m.SymbolTable(elf.SHT_SYMTAB)
	if err != nil {
		return nil, err
	}
	word, typeBits, hasAddend := m.WordBytes(), m.relocationTypeBits(), m.Sections[i].Type == withAddends
	size := 2 * word
	if hasAddend {
		size += word
	}
	for data = slices.Clone(data); len(entries) >= size; entries = entries[size:] {
		at, info := m.Word(entries), m.Word(entries[word:])
		width, symbol := absoluteBytes[relocationType{m.Machine, uint32(info & (1<<typeBits - 1))}], info>>typeBits
		if width == 0 {
			continue
		}
		if symbol >= uint64(symbols.Len()) || at > uint64(len(data)) || width > uint64(len(data))-at {
			return nil, fmt.Errorf("a relocation of section %s is out of range", name)
		}
		addend := uint64(m.ByteOrder.Uint32(data[at:]))
		if hasAddend {
			addend = m.Word(entries[2*word:])
		}
		if value := symbols.At(int(symbol)).Value + addend; width == 8 {
			m.ByteOrder.PutUint64(data[at:], value)
		} else {
			m.ByteOrder.PutUint32(data[at:], uint32(value))
		}
	}
	return data, nil
}

// relocationTypeBits returns how many low bits of r_info are the type. The others are the symbol.
func (m *Image) relocationTypeBits() int {
	if m.Class == elf.ELFCLASS64 {
		return 32
	}
	return 8
}
