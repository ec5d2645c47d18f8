package elfimage

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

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
// For the output of BOLT it also tells the layout, if the file has its code.
func (m *Image) ID() string {
	if id := m.BuildID(); id != "" && (!m.IsBOLTOutput() || !m.HasCode()) {
		return id
	}
	if m.HasCode() {
		if id := buildid.Of(bytes.NewReader(m.data)); id != "" {
			return id
		}
	}
	sum := sha256.Sum256(m.data)
	return hex.EncodeToString(sum[:20])
}

// IsBOLTOutput reports whether BOLT laid the code out, so that other layouts may have the same build ID.
func (m *Image) IsBOLTOutput() bool {
	return slices.ContainsFunc(m.Sections, func(s *elf.Section) bool { return buildid.IsBOLTSection(s.Name) })
}

// NoteBuildID returns the GNU build ID among a run of notes, in hexadecimal, or "".
func NoteBuildID(notes []byte, align uint64, order binary.ByteOrder) string {
	return buildid.InNotes(notes, align, order)
}
