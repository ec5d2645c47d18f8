package elfimage

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/fleetprof/fleetprof/internal/machine"
)

// SymbolTable is a view of .symtab or .dynsym. The zero value is empty.
type SymbolTable struct {
	entries, names []byte
	order          binary.ByteOrder
	wide           bool
	// sections is nil unless the file is a kernel module.
	sections []*elf.Section
}

// SymbolTable returns the table of type SHT_SYMTAB or SHT_DYNSYM. Unlike [elf.File.Symbols] it
// copies nothing, keeps the null symbol so that relocations' indexes fit, and needs no section headers for .dynsym.
func (m *Image) SymbolTable(kind elf.SectionType) (SymbolTable, error) {
	table := SymbolTable{order: m.ByteOrder, wide: m.Class == elf.ELFCLASS64, sections: m.moduleSections()}
	section := m.SectionByType(kind)
	if section == nil {
		if kind == elf.SHT_DYNSYM && len(m.Sections) == 0 {
			m.findLoadedSymbols(&table)
		}
		return table, nil
	}
	if section.Link == 0 || uint64(section.Link) >= uint64(len(m.Sections)) {
		return table, errors.New("it has no string table")
	}
	entries, err := m.Content(section)
	if err == nil {
		table.names, err = m.Content(m.Sections[section.Link])
	}
	if err == nil {
		table.entries = entries
	}
	return table, err
}

// findLoadedSymbols goes by the dynamic segment, and takes the count of symbols from their hash table.
func (m *Image) findLoadedSymbols(table *SymbolTable) {
	loaded := map[elf.DynTag][]byte{}
	word := m.WordBytes()
	for _, segment := range m.Progs {
		for data := m.Range(segment.Off, segment.Filesz); segment.Type == elf.PT_DYNAMIC && len(data) >= 2*word; data = data[2*word:] {
			loaded[elf.DynTag(m.Word(data))] = m.Loaded(Address(m.Word(data[word:])))
		}
	}
	count := m.countGNUHashed(loaded[elf.DT_GNU_HASH])
	if hash := loaded[elf.DT_HASH]; len(hash) >= 8 {
		count = uint64(m.ByteOrder.Uint32(hash[4:]))
	}
	entries := loaded[elf.DT_SYMTAB]
	table.entries, table.names = entries[:min(count*uint64(table.entryBytes()), uint64(len(entries)))], loaded[elf.DT_STRTAB]
}

// countGNUHashed follows the chain of the last bucket to its end.
func (m *Image) countGNUHashed(hash []byte) uint64 {
	words := uint64(len(hash) / 4)
	if words < 4 {
		return 0
	}
	at := func(i uint64) uint64 { return uint64(m.ByteOrder.Uint32(hash[4*i:])) }
	firstHashed, buckets := at(1), 4+at(2)*uint64(m.WordBytes()/4)
	chains := buckets + at(0)
	var symbol uint64
	for i := buckets; i < min(chains, words); i++ {
		symbol = max(symbol, at(i))
	}
	for symbol >= firstHashed && chains+symbol-firstHashed < words && at(chains+symbol-firstHashed)&1 == 0 {
		symbol++
	}
	return symbol + 1
}

// WordBytes returns the size of an address.
func (m *Image) WordBytes() int {
	if m.Class == elf.ELFCLASS64 {
		return 8
	}
	return 4
}

// Word returns the address at the start of data.
func (m *Image) Word(data []byte) uint64 {
	if m.Class == elf.ELFCLASS64 {
		return m.ByteOrder.Uint64(data)
	}
	return uint64(m.ByteOrder.Uint32(data))
}

func (t SymbolTable) entryBytes() int {
	if t.wide {
		return elf.Sym64Size
	}
	return elf.Sym32Size
}

// Len returns the number of symbols.
func (t SymbolTable) Len() int { return len(t.entries) / t.entryBytes() }

// At returns a symbol without its name.
func (t SymbolTable) At(i int) elf.Symbol { return placeSymbol(t.stored(i), t.sections) }

func (t SymbolTable) stored(i int) elf.Symbol {
	entry := t.entries[i*t.entryBytes():]
	if t.wide {
		return elf.Symbol{Info: entry[4], Section: elf.SectionIndex(t.order.Uint16(entry[6:])), Value: t.order.Uint64(entry[8:]), Size: t.order.Uint64(entry[16:])}
	}
	return elf.Symbol{Info: entry[12], Section: elf.SectionIndex(t.order.Uint16(entry[14:])), Value: uint64(t.order.Uint32(entry[4:])), Size: uint64(t.order.Uint32(entry[8:]))}
}

// MaxNameBytes bounds a name, so that many symbols cannot each claim one huge string. Longer ones count as absent.
const MaxNameBytes = 1 << 16

// Name returns a symbol's name, or "" if it has no sound one.
func (t SymbolTable) Name(i int) string {
	offset := uint64(t.order.Uint32(t.entries[i*t.entryBytes():]))
	if offset >= uint64(len(t.names)) {
		return ""
	}
	rest := t.names[offset:]
	return string(rest[:max(0, bytes.IndexByte(rest[:min(len(rest), MaxNameBytes)], 0))])
}

// Relocation tells the dynamic linker to fill one word.
type Relocation struct {
	Slot   uint64
	Symbol int // In .dynsym; 0 for none.
	Addend uint64
	// Indirect means that Addend is a function which returns the value.
	Indirect bool
}

// Relocations yields the dynamic relocations.
func (m *Image) Relocations() iter.Seq[Relocation] {
	const withAddends = elf.SHT_RELA //nolint:misspell // ELF's own name.
	var indirect uint64
	if arch := machine.OfELF(m.Machine); arch != nil {
		indirect = uint64(arch.IndirectRelocation)
	}
	word, typeBits := m.WordBytes(), m.relocationTypeBits()
	return func(yield func(Relocation) bool) {
		for _, section := range m.Sections {
			size := map[elf.SectionType]int{elf.SHT_REL: 2 * word, withAddends: 3 * word}[section.Type]
			if size == 0 || section.Flags&elf.SHF_ALLOC == 0 {
				continue
			}
			for data := m.Range(section.Offset, section.FileSize); len(data) >= size; data = data[size:] {
				info := m.Word(data[word:])
				r := Relocation{Slot: m.Word(data), Symbol: int(info >> typeBits), Indirect: info&(1<<typeBits-1) == indirect}
				if section.Type == withAddends {
					r.Addend = m.Word(data[2*word:])
				} else if r.Indirect {
					if slot := m.Loaded(Address(r.Slot)); len(slot) >= word {
						r.Addend = m.Word(slot) &^ 1
					}
				}
				if !yield(r) {
					return
				}
			}
		}
	}
}
