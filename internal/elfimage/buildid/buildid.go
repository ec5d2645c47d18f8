// Package buildid owns the identity of a binary: its GNU build ID, or else a hash of its code.
//
// It reads only the headers that it needs, maps nothing and imports little, since the agent
// runs it on every file that a host executes. Package elfimage reads the rest of an ELF file.
package buildid

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	noteGNUBuildID = 3
	segmentLoad    = 1
	segmentNote    = 4
	sectionNote    = 7
	headerBytes    = 64

	// These are far above what linkers write.
	maxTableBytes = 4 << 20
	maxNoteBytes  = 64 << 10
	maxNotes      = 64
	maxCodeBytes  = 16 << 30
)

// tableLayout says where an ELF header describes a table, and where an entry of it has its fields.
type tableLayout struct{ start, entryBytes, count, kind, offset, size, align int }

// layouts holds the segments and the sections, by ELF class.
var layouts = map[byte][2]tableLayout{
	1: {{28, 42, 44, 0, 4, 16, 28}, {32, 46, 48, 4, 16, 20, 32}},
	2: {{32, 54, 56, 0, 8, 32, 48}, {40, 58, 60, 4, 24, 32, 48}},
}

// part is a segment or a section.
type part struct {
	kind                uint32
	offset, size, align uint64
	// flags has a meaning only for a section.
	flags uint64
}

type file struct {
	io.ReaderAt
	header []byte
	order  binary.ByteOrder
}

// Of returns the ID of a program or library in hexadecimal, or "" for any other file.
// Without a build ID it is a hash of the loaded bytes, which stripping does not change.
// For the output of BOLT it also tells the layout.
func Of(r io.ReaderAt) string {
	f := file{ReaderAt: r, order: binary.LittleEndian}
	if f.header = f.read(0, headerBytes); f.header == nil || string(f.header[:4]) != "\x7fELF" {
		return ""
	}
	layout, known := layouts[f.header[4]]
	if !known {
		return ""
	}
	if f.header[5] == 2 {
		f.order = binary.BigEndian
	}
	segments, sections := f.table(layout[0]), f.table(layout[1])
	// Go's linker leaves the note out of the segments.
	for _, notes := range [][]part{ofKind(sections, sectionNote), ofKind(segments, segmentNote)} {
		for _, note := range notes[:min(len(notes), maxNotes)] {
			if id := InNotes(f.read(note.offset, min(note.size, maxNoteBytes)), note.align, f.order); id != "" {
				return f.withLayout(id, sections, layout[1])
			}
		}
	}
	return f.hash(ofKind(segments, segmentLoad))
}

func ofKind(parts []part, kind uint32) []part {
	return slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return p.kind != kind })
}

// read returns nil unless all the bytes are there.
func (f file) read(offset, size uint64) []byte {
	data := make([]byte, size)
	if n, _ := f.ReadAt(data, int64(offset)); n < len(data) {
		return nil
	}
	return data
}

func (f file) word(data []byte) uint64 {
	if f.header[4] == 1 {
		return uint64(f.order.Uint32(data))
	}
	return f.order.Uint64(data)
}

func (f file) table(l tableLayout) (parts []part) {
	each, count := uint64(f.order.Uint16(f.header[l.entryBytes:])), uint64(f.order.Uint16(f.header[l.count:]))
	if each < uint64(l.align)+4*uint64(f.header[4]) || each*count > maxTableBytes {
		return nil
	}
	for entry := range slices.Chunk(f.read(f.word(f.header[l.start:]), each*count), int(each)) {
		parts = append(parts, part{f.order.Uint32(entry[l.kind:]), f.word(entry[l.offset:]), f.word(entry[l.size:]), f.word(entry[l.align:]), f.word(entry[8:])})
	}
	return parts
}

func (f file) hash(loads []part) string {
	hash, left := sha256.New(), uint64(maxCodeBytes)
	for _, load := range loads {
		if load.size > left || load.offset > maxCodeBytes {
			return ""
		}
		if left -= load.size; load.offset == 0 { // Stripping rewrites the ELF header.
			load.offset = min(load.size, headerBytes)
			load.size -= load.offset
		}
		if n, _ := io.Copy(hash, io.NewSectionReader(f, int64(load.offset), int64(load.size))); uint64(n) < load.size {
			return ""
		}
	}
	if len(loads) == 0 {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil)[:20])
}

// InNotes returns the GNU build ID among a run of notes, in hexadecimal, or "".
func InNotes(notes []byte, align uint64, order binary.ByteOrder) string {
	const fixedBytes = 12
	if align != 8 {
		align = 4
	}
	roundUp := func(n uint64) uint64 { return (n + align - 1) &^ (align - 1) }
	for len(notes) >= fixedBytes {
		nameSize, size, kind := uint64(order.Uint32(notes)), uint64(order.Uint32(notes[4:])), order.Uint32(notes[8:])
		start := roundUp(fixedBytes + nameSize)
		if start+size > uint64(len(notes)) {
			return ""
		}
		if kind == noteGNUBuildID && string(notes[fixedBytes:fixedBytes+nameSize]) == "GNU\x00" && size <= batch.MaxBuildIDBytes {
			return hex.EncodeToString(notes[start : start+size])
		}
		notes = notes[min(roundUp(start+size), uint64(len(notes))):]
	}
	return ""
}

// FromRecorded returns the ID in a capture or profile in hexadecimal, without the zeros
// by which recorders pad the common lengths of 8 and 16 bytes to 20. An ID of only zeros is none.
func FromRecorded(id []byte) string {
	if len(id) == 20 {
		for _, length := range []int{0, 8, 16} {
			if len(bytes.TrimRight(id, "\x00")) <= length {
				return hex.EncodeToString(id[:length])
			}
		}
	}
	return hex.EncodeToString(id)
}
