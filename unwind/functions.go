package unwind

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
)

// functions lists the functions that have symbols, by address. Reading code is surer with them, but needs none.
type functions []function

type function struct {
	start uint64
	size  uint32
	thumb bool
}

// readFunctions reads symbol tables in place: debug/elf would copy every name.
func readFunctions(images ...*elfimage.Image) (all functions) {
	for _, image := range images {
		if image == nil {
			continue
		}
		for _, kind := range [...]elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
			all = all.add(image, kind)
		}
	}
	slices.SortFunc(all, func(a, b function) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.size, a.size)) })
	return slices.CompactFunc(all, func(a, b function) bool { return a.start == b.start })
}

func symbolTable(image *elfimage.Image, kind elf.SectionType) (symbols, names []byte) {
	table := image.SectionByType(kind)
	if table == nil || int64(table.Link) >= int64(len(image.Sections)) {
		return nil, nil
	}
	strings := image.Sections[table.Link]
	return image.Range(table.Offset, table.FileSize), image.Range(strings.Offset, strings.FileSize)
}

func (all functions) add(image *elfimage.Image, kind elf.SectionType) functions {
	symbols, names := symbolTable(image, kind)
	order, size := binary.LittleEndian, elf.Sym64Size
	if image.Class == elf.ELFCLASS32 {
		size = elf.Sym32Size
	}
	for ; len(symbols) >= size; symbols = symbols[size:] {
		f, info := function{start: order.Uint64(symbols[8:])}, symbols[4]
		if size == elf.Sym32Size {
			value := order.Uint32(symbols[4:])
			f, info = function{uint64(value &^ 1), order.Uint32(symbols[8:]), value&1 != 0}, symbols[12]
		} else {
			f.size = order.Uint32(symbols[16:])
		}
		// A cold part is no function: it is entered with its frame in place.
		if elf.ST_TYPE(info) == elf.STT_FUNC && f.start != 0 && f.size != 0 && !bytes.Contains(nameAt(names, order.Uint32(symbols)), []byte(".cold")) {
			all = append(all, f)
		}
	}
	return all
}

func nameAt(names []byte, offset uint32) []byte {
	const longestName = 4096
	name := names[min(uint64(offset), uint64(len(names))):]
	name, _, _ = bytes.Cut(name[:min(len(name), longestName)], []byte{0})
	return name
}

func (all functions) find(address uint64) (code.Point, bool) {
	i := sort.Search(len(all), func(i int) bool { return all[i].start > address }) - 1
	if i < 0 || address-all[i].start >= uint64(all[i].size) {
		return code.Point{}, false
	}
	return code.Point{Address: all[i].start, Thumb: all[i].thumb}, true
}
