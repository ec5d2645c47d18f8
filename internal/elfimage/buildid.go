package elfimage

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

const noteGNUBuildID = 3

// BuildID returns the GNU build ID in hexadecimal, or "" if the file has no sound one.
func (m *Image) BuildID() string {
	for _, section := range m.Sections {
		if section.Type == elf.SHT_NOTE {
			if id := NoteBuildID(m.Range(section.Offset, section.FileSize), section.Addralign, m.ByteOrder); id != "" {
				return id
			}
		}
	}
	for _, segment := range m.Progs {
		if segment.Type == elf.PT_NOTE {
			if id := NoteBuildID(m.Range(segment.Off, segment.Filesz), segment.Align, m.ByteOrder); id != "" {
				return id
			}
		}
	}
	return ""
}

// ID returns the build ID or, for a file without one, a hash of its code that stripping does not change.
func (m *Image) ID() string {
	if id := m.BuildID(); id != "" {
		return id
	}
	hash := sha256.New()
	for _, segment := range m.Progs {
		if segment.Type == elf.PT_LOAD {
			content := m.Range(segment.Off, segment.Filesz)
			if segment.Off == 0 { // Stripping rewrites the ELF header.
				content = content[min(len(content), binary.Size(elf.Header64{})):]
			}
			for part := range slices.Chunk(content, 1<<20) {
				hash.Write(part)
				if m.unmap != nil { // An agent must not grow by the size of the file.
					_ = unix.Madvise(m.data, unix.MADV_DONTNEED) // Only advice.
				}
			}
		}
	}
	if !m.HasCode() {
		hash.Write(m.data)
	}
	return hex.EncodeToString(hash.Sum(nil)[:20])
}

// NoteBuildID returns the GNU build ID among a run of notes, in hexadecimal, or "".
func NoteBuildID(notes []byte, align uint64, order binary.ByteOrder) string {
	const headerBytes = 12
	if align != 8 {
		align = 4
	}
	roundUp := func(n uint64) uint64 { return (n + align - 1) &^ (align - 1) }
	for len(notes) >= headerBytes {
		nameSize, size, kind := uint64(order.Uint32(notes)), uint64(order.Uint32(notes[4:])), order.Uint32(notes[8:])
		start := roundUp(headerBytes + nameSize)
		if start+size > uint64(len(notes)) {
			return ""
		}
		if kind == noteGNUBuildID && string(notes[headerBytes:headerBytes+nameSize]) == "GNU\x00" && size <= batch.MaxBuildIDBytes {
			return hex.EncodeToString(notes[start : start+size])
		}
		notes = notes[min(roundUp(start+size), uint64(len(notes))):]
	}
	return ""
}
