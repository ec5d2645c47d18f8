package symbolize

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
)

// withTableFirst moves the section headers of a 64-bit file ahead of the sections that are not loaded, as Go's linker and patchelf have them.
func withTableFirst(data []byte) []byte {
	file := must(elf.NewFile(bytes.NewReader(data)))
	table := bytes.Clone(data[binary.LittleEndian.Uint64(data[40:]):])
	body, at := data[:len(data)-len(table)], file.Section(".comment").Offset
	for i, section := range file.Sections {
		if section.Flags&elf.SHF_ALLOC == 0 && section.Offset >= at {
			binary.LittleEndian.PutUint64(table[64*i+24:], section.Offset+uint64(len(table)))
		}
	}
	moved := slices.Concat(body[:at], table, body[at:])
	binary.LittleEndian.PutUint64(moved[40:], at)
	names := file.Section(".shstrtab")
	return moved[:names.Offset+names.Size+uint64(len(table))]
}

func TestALyingSectionHeaderIsNotACut(t *testing.T) {
	const name, flags, offset, size = 0, 8, 24, 32
	dir, id := buildPair(t, "")
	full, edited := filepath.Join(dir, "full"), filepath.Join(dir, "edited")
	original := must(os.ReadFile(full))
	sections := must(elf.NewFile(bytes.NewReader(original))).Sections
	for _, whole := range [][]byte{original, withTableFirst(original)} {
		for _, lie := range []struct {
			section string
			fields  map[uint64]uint64
		}{
			{"", map[uint64]uint64{name: uint64(elf.SHT_DYNAMIC)<<32 | 1, offset: 0x5133018, size: 0xd0}},
			{".comment", map[uint64]uint64{offset: 1 << 30}},
			{".comment", map[uint64]uint64{size: 1 << 30}},
			{".comment", map[uint64]uint64{offset: 1 << 63, size: 1 << 63}},
			{".comment", map[uint64]uint64{name: uint64(elf.SHT_PROGBITS)<<32 | 1<<30}},
			{".comment", map[uint64]uint64{flags: uint64(elf.SHF_COMPRESSED), offset: 1 << 30}},
			{".data", map[uint64]uint64{size: 1 << 30}},
		} {
			data, index := bytes.Clone(whole), slices.IndexFunc(sections, func(s *elf.Section) bool { return s.Name == lie.section })
			for field, value := range lie.fields {
				binary.LittleEndian.PutUint64(data[binary.LittleEndian.Uint64(data[40:])+64*uint64(index)+field:], value)
			}
			must(0, os.WriteFile(edited, data, 0o600))
			bucket := store.Folder(t.TempDir())
			if _, err := Add(t.Context(), bucket, Source{Path: edited}); err != nil {
				t.Fatalf("%+v: %v", lie, err)
			}
			wantInlining(t, moduleOf(t, newSymbolizer(t, Options{Store: bucket}), id), full)
		}
		for length := len(whole) - 1; length > 64; length -= len(whole) / 97 {
			must(0, os.WriteFile(edited, whole[:length], 0o600))
			if _, err := Add(t.Context(), store.Folder(t.TempDir()), Source{Path: edited}); !errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("%d of %d bytes: %v", length, len(whole), err)
			}
		}
	}
}
