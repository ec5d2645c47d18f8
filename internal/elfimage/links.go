package elfimage

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"path/filepath"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// DebugLink returns the name of the separate debug file and its [Image.Checksum], or "".
func (m *Image) DebugLink() (name string, checksum uint32) {
	data, _ := m.SectionData(".gnu_debuglink")
	text, rest, _ := bytes.Cut(data, []byte{0})
	if len(text) == 0 || len(rest) < 4 {
		return "", 0
	}
	return filepath.Base(string(text)), m.ByteOrder.Uint32(rest[len(rest)-4:])
}

// Checksum returns the CRC of the whole file, by which a debug link knows it.
func (m *Image) Checksum() uint32 { return crc32.ChecksumIEEE(m.data) }

// SupplementLink returns the path and ID of the file that dwz moved shared DWARF to, or "".
func (m *Image) SupplementLink() (path, id string) {
	data, _ := m.SectionData(".gnu_debugaltlink")
	if name, id, _ := bytes.Cut(data, []byte{0}); len(id) > 0 && len(id) <= batch.MaxBuildIDBytes {
		return string(name), hex.EncodeToString(id)
	}
	if isSupplement, path, id := m.debugSup(); !isSupplement {
		return path, id
	}
	return "", ""
}

// SupplementID returns the checksum that stands for a build ID in a DWARF 5 supplementary file, or "".
func (m *Image) SupplementID() string {
	if isSupplement, _, id := m.debugSup(); isSupplement {
		return id
	}
	return ""
}

// debugSup reads .debug_sup (DWARF 5, section 7.3.6): a version, a flag, a path and a checksum.
func (m *Image) debugSup() (isSupplement bool, path, id string) {
	data, _ := m.SectionData(".debug_sup")
	if len(data) < 3 {
		return false, "", ""
	}
	name, rest, _ := bytes.Cut(data[3:], []byte{0})
	size, n := binary.Uvarint(rest)
	if n <= 0 || size > uint64(len(rest)-n) || size > batch.MaxBuildIDBytes {
		return false, "", ""
	}
	return data[2] != 0, string(name), hex.EncodeToString(rest[n : n+int(size)])
}
