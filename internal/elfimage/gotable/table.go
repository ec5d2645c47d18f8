// Package gotable owns the layout of the pclntab, which every Go program carries for its own stack traces, stripped or not.
//
// A damaged table makes its readers panic, so call them inside [elfimage.Guard].
package gotable

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// A table's first word tells the release that introduced its layout.
const (
	Magic12  = 0xfffffffb
	Magic116 = 0xfffffffa
	Magic118 = 0xfffffff0
	Magic120 = 0xfffffff1
)

// Positions, in words, within the runtime's moduledata.
const (
	moduleFunctionNames = 1
	moduleText          = 22
	moduleFuncData118   = 38
	moduleFuncData120   = 40
)

// The words of the header, after its first 8 bytes.
const (
	HeaderFunctionCount = iota
	_
	HeaderText
	HeaderFunctionNames
	HeaderUnits
	HeaderFiles
	HeaderValues
	HeaderFunctions
)

// Table is the pclntab of one binary.
type Table struct {
	// Data is the table and all that follows it in its section.
	Data  []byte
	Magic uint32
	// Text is the address that functions' entries count from.
	Text uint64
	// FuncData holds the inline trees. It is nil if the moduledata was not found.
	FuncData []byte

	image *elfimage.Image
}

// Open returns nil for a binary that has no table.
func Open(image *elfimage.Image) (*Table, error) {
	address, data := find(image)
	if data == nil {
		return nil, nil
	}
	t := &Table{Data: data, Magic: image.ByteOrder.Uint32(data), image: image}
	switch t.Magic {
	case Magic12, Magic116:
		return t, nil
	case Magic118, Magic120:
		if err := t.readModule(address); err != nil {
			return nil, err
		}
		return t, nil
	default:
		return nil, fmt.Errorf("unknown layout %#x", t.Magic)
	}
}

// IsOld reports whether the table is from before Go 1.18. Only its Data and its count of functions can be used.
func (t *Table) IsOld() bool { return t.Magic == Magic12 || t.Magic == Magic116 }

// find returns the table and all that follows it in its segment.
func find(image *elfimage.Image) (address uint64, data []byte) {
	for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab"} {
		if section := image.Section(name); section != nil && section.Type != elf.SHT_NOBITS {
			return section.Addr, image.Range(section.Offset, section.FileSize)
		}
	}
	// An external linker merges the table of a position-independent program into this section.
	section := image.Section(".data.rel.ro")
	if section == nil || image.Section(".go.buildinfo") == nil {
		return 0, nil
	}
	data, _ = image.SectionData(section.Name)
	for at := 0; at+8 <= len(data); at += 4 {
		magic := image.ByteOrder.Uint32(data[at:])
		if (magic == Magic116 || magic == Magic118 || magic == Magic120) && data[at+4]|data[at+5] == 0 &&
			(data[at+6] == 1 || data[at+6] == 2 || data[at+6] == 4) && int(data[at+7]) == image.WordBytes() {
			return section.Addr + uint64(at), data[at:]
		}
	}
	return 0, nil
}

// Header returns one word of the header.
func (t *Table) Header(field int) uint64 { return t.image.Word(t.Data[8+field*t.image.WordBytes():]) }

// Part returns the table from the offset on that a word of the header gives.
func (t *Table) Part(field int) []byte { return t.Data[t.Header(field):] }

// readModule finds the moduledata, whose first two words point at the table and at its function names.
func (t *Table) readModule(address uint64) error {
	image, size := t.image, uint64(t.image.WordBytes())
	relocated := map[uint64]uint64{} // Some linkers leave a word zero that the loader fills.
	for r := range image.Relocations() {
		if r.Symbol == 0 && r.Addend != 0 {
			relocated[r.Slot] = r.Addend
		}
	}
	word := func(at uint64) uint64 {
		if data := image.Loaded(elfimage.Address(at)); len(data) >= int(size) && image.Word(data) != 0 {
			return image.Word(data)
		}
		return relocated[at]
	}
	for _, name := range []string{".go.module", ".noptrdata", ".data"} {
		section := image.Section(name)
		if section == nil || image.Range(section.Offset, section.Size) == nil {
			continue
		}
		for at := section.Addr; at-section.Addr < section.Size; at += size {
			if word(at) != address || word(at+moduleFunctionNames*size) != address+t.Header(HeaderFunctionNames) {
				continue
			}
			field := uint64(moduleFuncData120)
			if t.Magic == Magic118 {
				field = moduleFuncData118
			}
			t.Text, t.FuncData = word(at+moduleText*size), image.Loaded(elfimage.Address(word(at+field*size)))
			return nil
		}
	}
	if t.Text = t.Header(HeaderText); t.Text == 0 {
		return errors.New("the program's moduledata was not found")
	}
	return nil
}

// Values yields the steps of a function's table of values: an address, and the value that holds up to it.
// They are stored as pairs of varints: a change of value in zigzag form, and a distance.
func (t *Table) Values(offset uint32, entry uint64) iter.Seq2[uint64, int32] {
	return func(yield func(uint64, int32) bool) {
		if offset == 0 {
			return
		}
		end, value, quantum := entry, int32(-1), uint64(t.Data[6])
		for data, first := t.Part(HeaderValues)[offset:], true; data[0] != 0 || first; first = false {
			change, n := binary.Varint(data)
			distance, m := binary.Uvarint(data[n:])
			if n <= 0 || m <= 0 {
				panic("a table of values has no end")
			}
			end, value, data = end+distance*quantum, value+int32(change), data[n+m:]
			if !yield(end, value) {
				return
			}
		}
	}
}

// Name returns the string at an offset into a part of the table.
func (t *Table) Name(field int, offset uint32) string {
	data := t.Part(field)[offset:]
	return string(data[:max(0, bytes.IndexByte(data[:min(len(data), elfimage.MaxNameBytes)], 0))])
}
