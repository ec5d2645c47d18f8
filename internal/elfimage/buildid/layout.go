package buildid

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// BOLT gives every layout that it makes of a binary the same build ID. So the ID of such a file is
// that one, padded to the 20 bytes that perf records, then "BOLT", and then a hash of its code.
const (
	layoutMark     = "424f4c54"
	hashDigits     = 16
	suffixDigits   = len(layoutMark) + hashDigits
	recordedDigits = 40

	sectionNoBits  = 8
	flagExecutable = 4
)

// IsLayout reports whether an ID is that of one layout by BOLT.
func IsLayout(id string) bool {
	return len(id) >= recordedDigits+suffixDigits && strings.HasPrefix(id[len(id)-suffixDigits:], layoutMark)
}

// Shared returns the ID that a layout has in common with the others, and any other ID as it is.
func Shared(id string) string {
	if IsLayout(id) {
		return id[:len(id)-suffixDigits]
	}
	return id
}

// UnknownLayout returns an ID that no file has, for code that fits no known layout of a build.
func UnknownLayout(shared string) string { return layoutID(shared, make([]byte, hashDigits/2)) }

func layoutID(shared string, hash []byte) string {
	shared += strings.Repeat("0", max(0, recordedDigits-len(shared)))
	return shared[:min(len(shared), 2*batch.MaxBuildIDBytes-suffixDigits)] + layoutMark + hex.EncodeToString(hash[:hashDigits/2])
}

// IsBOLTSection reports whether only BOLT makes sections of that name. Stripping may remove its note, but not the rest.
func IsBOLTSection(name string) bool {
	return name == ".note.bolt_info" || strings.HasPrefix(name, ".bolt.org.")
}

// withLayout adds the hash of the code to the build ID of a file that BOLT wrote.
// It goes by sections, since stripping moves BOLT's segments.
func (f file) withLayout(id string, sections []part, table tableLayout) string {
	index := int(f.order.Uint16(f.header[table.count+2:])) // That of the names follows the count.
	if index >= len(sections) {
		return id
	}
	names := f.read(sections[index].offset, min(sections[index].size, maxNoteBytes))
	if !bytes.Contains(names, []byte("bolt")) || !slices.ContainsFunc(strings.Split(string(names), "\x00"), IsBOLTSection) {
		return id
	}
	hash, left := sha256.New(), uint64(maxCodeBytes)
	for _, section := range sections {
		if section.flags&flagExecutable == 0 {
			continue
		}
		if section.kind == sectionNoBits || section.size > left || section.offset > maxCodeBytes {
			return id
		}
		left -= section.size
		_, _ = io.Copy(hash, io.NewSectionReader(f, int64(section.offset), int64(section.size))) // What is cut short has another hash.
	}
	return layoutID(id, hash.Sum(nil))
}
