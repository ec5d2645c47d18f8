// Package pclntab owns the reading of the table that every Go program carries for its own
// stack traces, stripped or not: functions, lines and inlined calls.
//
// It exists beside debug/gosym, which knows nothing of inlining, and leaves it the tables from before Go 1.18.
package pclntab

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// A table's first word tells the release that introduced its layout.
const (
	magic12  = 0xfffffffb
	magic116 = 0xfffffffa
	magic118 = 0xfffffff0
	magic120 = 0xfffffff1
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
	headerFunctionCount = iota
	_
	headerText
	headerFunctionNames
	headerUnits
	headerFiles
	headerValues
	headerFunctions
)

type table struct {
	image   *elfimage.Image
	builder *index.Builder
	data    []byte
	magic   uint32
	quantum uint64
	text    uint64
	// funcData holds the inline trees. It is nil if the moduledata was not found.
	funcData []byte
	files    map[uint32]index.FileID
	budget   int
}

// Index adds the Go functions of a binary to a builder. It does nothing for other binaries.
func Index(builder *index.Builder, image *elfimage.Image, rank uint64) error {
	err := elfimage.Guard(func() error {
		address, data := find(image)
		if data == nil {
			return nil
		}
		t := &table{image: image, builder: builder, data: data, magic: image.ByteOrder.Uint32(data), quantum: uint64(data[6]), files: map[uint32]index.FileID{}}
		switch t.magic {
		case magic12, magic116:
			return t.indexOld(rank)
		case magic118, magic120:
			if err := t.readModule(address); err != nil {
				return err
			}
			t.indexFunctions(rank)
			return nil
		default:
			return fmt.Errorf("unknown layout %#x", t.magic)
		}
	})
	if err != nil {
		return fmt.Errorf("Go's function table: %w", err) //nolint:staticcheck // Go is a name.
	}
	return nil
}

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
		if (magic == magic116 || magic == magic118 || magic == magic120) && data[at+4]|data[at+5] == 0 &&
			(data[at+6] == 1 || data[at+6] == 2 || data[at+6] == 4) && int(data[at+7]) == image.WordBytes() {
			return section.Addr + uint64(at), data[at:]
		}
	}
	return 0, nil
}

func (t *table) header(field int) uint64 { return t.image.Word(t.data[8+field*t.image.WordBytes():]) }

func (t *table) part(field int) []byte { return t.data[t.header(field):] }

// readModule finds the moduledata, whose first two words point at the table and at its function names.
func (t *table) readModule(address uint64) error {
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
			if word(at) != address || word(at+moduleFunctionNames*size) != address+t.header(headerFunctionNames) {
				continue
			}
			field := uint64(moduleFuncData120)
			if t.magic == magic118 {
				field = moduleFuncData118
			}
			t.text, t.funcData = word(at+moduleText*size), image.Loaded(elfimage.Address(word(at+field*size)))
			return nil
		}
	}
	if t.text = t.header(headerText); t.text == 0 {
		return errors.New("the program's moduledata was not found")
	}
	return nil
}

func cString(data []byte) string {
	return string(data[:max(0, bytes.IndexByte(data[:min(len(data), elfimage.MaxNameBytes)], 0))])
}
