package elfimage

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// maxPadding is the widest gap that linkers leave before a section that is not loaded.
const maxPadding = 64 << 10

// CheckWhole returns an error if the file was cut short. A section header that merely lies is no such
// error: the loader ignores section headers, so programs that were edited or packed run well with wrong ones.
//
// A cut goes through a segment, or through the section that follows all that is whole.
func (m *Image) CheckWhole() error {
	size, table := uint64(len(m.data)), sectionTableOf(m.data)
	wholeUpTo := table.start + uint64(len(table.entries))
	for _, segment := range m.Progs {
		if segment.Type != elf.PT_LOAD || segment.Filesz == 0 || !m.HasCode() {
			continue
		}
		if m.Range(segment.Off, segment.Filesz) == nil {
			return errors.New("it is cut short: a segment reaches past the end of the file")
		}
		wholeUpTo = max(wholeUpTo, segment.Off+segment.Filesz)
	}
	var broken []*elf.Section
	for _, section := range m.Sections {
		switch {
		case section.Type == elf.SHT_NULL || section.Type == elf.SHT_NOBITS || section.FileSize == 0:
		case m.Range(section.Offset, section.FileSize) == nil:
			broken = append(broken, section)
		default:
			wholeUpTo = max(wholeUpTo, section.Offset+section.FileSize)
		}
	}
	if table.start+uint64(len(table.entries)) == size { // Most linkers write the table last.
		return nil
	}
	for _, section := range broken {
		if section.Offset >= wholeUpTo && section.Offset <= size+maxPadding {
			return fmt.Errorf("it is cut short: section %s reaches past the end of the file", section.Name)
		}
	}
	return nil
}

// sectionTable is the section headers as a file has them.
type sectionTable struct {
	order binary.ByteOrder
	// word is the size of an address, by which the fields of both classes lie.
	word, entryBytes int
	start            uint64
	entries          []byte
}

// sectionTableOf leaves entries empty unless they are all there.
func sectionTableOf(data []byte) sectionTable {
	if len(data) < binary.Size(elf.Header64{}) {
		return sectionTable{}
	}
	t := sectionTable{order: binary.LittleEndian, word: 8}
	if elf.Data(data[elf.EI_DATA]) == elf.ELFDATA2MSB {
		t.order = binary.BigEndian
	}
	if elf.Class(data[elf.EI_CLASS]) == elf.ELFCLASS32 {
		t.word = 4
	}
	start, count := t.read(data[24+2*t.word:]), uint64(t.order.Uint16(data[t.namesField()-2:]))
	if t.entryBytes = int(t.order.Uint16(data[t.namesField()-4:])); t.entryBytes >= 16+6*t.word && start <= uint64(len(data)) {
		t.start, t.entries = start, (&Image{data: data}).Range(start, count*uint64(t.entryBytes))
	}
	return t
}

// namesField is where the ELF header says which section holds the sections' names.
func (t sectionTable) namesField() int { return 38 + 3*t.word }

func (t sectionTable) read(field []byte) uint64 {
	if t.word == 4 {
		return uint64(t.order.Uint32(field))
	}
	return t.order.Uint64(field)
}

// extent returns the fields of an entry that say where its section lies.
func (t sectionTable) extent(entry []byte) (offset, size []byte) {
	return entry[8+2*t.word:], entry[8+3*t.word:]
}

// parseMended reads a file that debug/elf refuses whole for the sake of one section header, and reports whether that worked.
func (m *Image) parseMended() bool {
	t := sectionTableOf(m.data)
	if len(t.entries) == 0 {
		return false
	}
	mended := bytes.Clone(t.entries)
	entries := slices.Collect(slices.Chunk(mended, t.entryBytes))
	clear(entries[0])
	patches := map[int64][]byte{int64(t.start): mended}
	var names []byte
	if i := int(t.order.Uint16(m.data[t.namesField():])); i < len(entries) && elf.SectionType(t.order.Uint32(entries[i][4:])) == elf.SHT_STRTAB {
		offset, size := t.extent(entries[i])
		names = m.Range(t.read(offset), t.read(size))
	}
	lastName := int64(bytes.LastIndexByte(names, 0))
	if lastName < 0 {
		patches[int64(t.namesField())] = []byte{0, 0}
	}
	for _, entry := range entries {
		if int64(t.order.Uint32(entry)) > lastName {
			t.order.PutUint32(entry, uint32(max(lastName, 0)))
		}
		offset, size := t.extent(entry)
		if len(m.Range(t.read(offset), t.read(size))) < binary.Size(elf.Chdr64{}) { // There is no compression header to read.
			t.keep(entry[8:], ^uint64(elf.SHF_COMPRESSED))
		}
		for _, field := range [][]byte{offset, size} {
			if t.read(field) > math.MaxInt64 {
				t.order.PutUint64(field, math.MaxInt64/2)
			}
		}
	}
	var err error
	m.File, err = elf.NewFile(patched{bytes.NewReader(m.data), patches})
	return err == nil && m.CheckWhole() == nil
}

// keep clears the bits of a field that are not in mask.
func (t sectionTable) keep(field []byte, mask uint64) {
	if t.word == 4 {
		t.order.PutUint32(field, uint32(t.read(field)&mask))
	} else {
		t.order.PutUint64(field, t.read(field)&mask)
	}
}

// patched is a file with other bytes at some offsets.
type patched struct {
	file    *bytes.Reader
	patches map[int64][]byte
}

func (p patched) ReadAt(into []byte, offset int64) (int, error) {
	n, err := p.file.ReadAt(into, offset)
	for at, patch := range p.patches {
		if n > 0 && at < offset+int64(n) && offset < at+int64(len(patch)) {
			copy(into[max(at-offset, 0):n], patch[max(offset-at, 0):])
		}
	}
	return n, err
}
