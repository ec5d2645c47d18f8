package elfimage

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Bounds on one decompressed section. Real DWARF compresses 3 to 20 times; a small, repetitive section may do better.
const (
	maxSectionBytes = min(8<<30, math.MaxInt)
	maxExpansion    = 200
	harmlessBytes   = 32 << 20
)

// stored is a section as the file has it.
type stored struct {
	data   []byte
	method elf.CompressionType // 0 if it is not compressed.
	size   uint64
}

func (m *Image) stored(name string) (stored, error) {
	section := m.Section(name)
	rest, isDebug := strings.CutPrefix(name, ".debug_")
	if section == nil && isDebug { // The older way to mark compression.
		section = m.Section(".zdebug_" + rest)
	}
	return m.storedSection(section)
}

func (m *Image) storedSection(section *elf.Section) (stored, error) {
	if section == nil || section.Type == elf.SHT_NOBITS {
		return stored{}, nil
	}
	data := m.Range(section.Offset, section.FileSize)
	header := binary.Size(elf.Chdr64{})
	if m.Class == elf.ELFCLASS32 {
		header = binary.Size(elf.Chdr32{})
	}
	switch {
	case data == nil:
		return stored{}, fmt.Errorf("section %s reaches past the end of the file", section.Name)
	case section.Flags&elf.SHF_COMPRESSED != 0 && len(data) >= header:
		return stored{data[header:], elf.CompressionType(m.ByteOrder.Uint32(data)), section.Size}, nil
	case strings.HasPrefix(section.Name, ".zdebug_") && len(data) >= 12 && string(data[:4]) == "ZLIB":
		return stored{data[12:], elf.COMPRESS_ZLIB, binary.BigEndian.Uint64(data[4:])}, nil
	default:
		return stored{data: data, size: uint64(len(data))}, nil
	}
}

// SectionSize returns how many bytes [Image.SectionData] should give.
func (m *Image) SectionSize(name string) uint64 {
	section, _ := m.stored(name)
	return section.size
}

// SectionData returns the decompressed content of the named section.
// It returns nil if there is no such section, or if the file holds only its header.
func (m *Image) SectionData(name string) ([]byte, error) {
	section, err := m.stored(name)
	if err != nil {
		return nil, err
	}
	data, err := section.expand(name)
	if err != nil || data == nil {
		return nil, err
	}
	return m.relocated(name, data)
}

// Content is [Image.SectionData] for one of several sections that share a name.
func (m *Image) Content(section *elf.Section) ([]byte, error) {
	content, err := m.storedSection(section)
	if err != nil {
		return nil, err
	}
	return content.expand(section.Name)
}

func (s stored) expand(name string) ([]byte, error) {
	if s.method == 0 {
		return s.data, nil
	}
	if s.size > maxSectionBytes || s.size > harmlessBytes && s.size/maxExpansion > uint64(len(s.data)) {
		return nil, fmt.Errorf("section %s claims to expand from %d to %d bytes", name, len(s.data), s.size)
	}
	data := make([]byte, s.size)
	if err := Guard(func() error { return s.decompress(data) }); err != nil {
		return nil, fmt.Errorf("decompressing section %s: %w", name, err)
	}
	return data, nil
}

func (s stored) decompress(into []byte) error {
	switch s.method {
	case elf.COMPRESS_ZLIB:
		reader, err := zlib.NewReader(bytes.NewReader(s.data))
		if err != nil {
			return err
		}
		if _, err = io.ReadFull(reader, into); err != nil {
			return err
		}
		_, err = io.CopyN(io.Discard, reader, 1) // Reaching the end checks the checksum.
		if errors.Is(err, io.EOF) {
			return nil
		}
		return cmp.Or(err, errors.New("it is longer than its header says"))
	case elf.COMPRESS_ZSTD:
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
		defer decoder.Close()
		whole, err := decoder.DecodeAll(s.data, into[:0])
		if err == nil && copy(into, whole) < len(into) {
			return io.ErrUnexpectedEOF
		}
		return err
	default:
		return fmt.Errorf("unknown method %d", s.method)
	}
}
