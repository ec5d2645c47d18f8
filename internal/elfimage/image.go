// Package elfimage owns the reading of ELF files of any architecture.
//
// It exists beside debug/elf because uploaded files may lie: it turns that
// package's panics into errors, bounds decompressed sizes, and hands out
// sections as views of the mapped file instead of copies.
package elfimage

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Bounds on one decompressed section. Real DWARF compresses about five times.
const (
	maxSectionBytes = min(8<<30, math.MaxInt)
	maxExpansion    = 1024
)

// ErrNotELF means that a file does not begin as ELF files do.
var ErrNotELF = errors.New("not an ELF file")

// Image is an ELF file in memory. It is safe for concurrent use.
type Image struct {
	*elf.File
	data   []byte
	mapped bool
}

// Open maps the file at path. Slices from the image are valid until [Image.Close].
func Open(path string) (*Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() < int64(len(elf.ELFMAG)) {
		return nil, fmt.Errorf("%s: %w", path, ErrNotELF)
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(min(info.Size(), math.MaxInt)), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("%s: mapping it: %w", path, err)
	}
	image, err := Parse(data)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), unix.Munmap(data))
	}
	image.mapped = true
	return image, nil
}

// Parse reads an ELF file from data, and keeps referring to it.
func Parse(data []byte) (*Image, error) {
	image := &Image{data: data}
	err := Guard(func() (err error) {
		if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
			return ErrNotELF
		}
		if image.File, err = elf.NewFile(bytes.NewReader(data)); err != nil {
			return fmt.Errorf("damaged ELF file: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return image, nil
}

// Guard runs read, and returns a panic as an error. That covers the fault
// from touching a mapped file which has since been cut short.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("damaged file: %v", cause)
		}
	}()
	return read()
}

// Close releases the mapping, if there is one.
func (m *Image) Close() error {
	if !m.mapped {
		return nil
	}
	m.mapped = false
	return unix.Munmap(m.data)
}

// Bytes returns the whole file.
func (m *Image) Bytes() []byte { return m.data }

// Arch returns the file's instruction set.
func (m *Image) Arch() batch.Arch {
	switch m.Machine {
	case elf.EM_X86_64:
		return batch.Arch_ARCH_X86_64
	case elf.EM_AARCH64:
		return batch.Arch_ARCH_ARM64
	case elf.EM_ARM:
		return batch.Arch_ARCH_ARM
	case elf.EM_386:
		return batch.Arch_ARCH_X86
	default:
		return batch.Arch_ARCH_UNKNOWN
	}
}

// Range returns size bytes of the file from offset on, or nil if they are not all there.
func (m *Image) Range(offset, size uint64) []byte {
	if offset > uint64(len(m.data)) || size > uint64(len(m.data))-offset {
		return nil
	}
	return m.data[offset : offset+size : offset+size]
}

// SectionData returns the decompressed content of the named section.
// It returns nil if there is no such section, or if the file holds only its header.
func (m *Image) SectionData(name string) ([]byte, error) {
	section := m.Section(name)
	if section == nil || section.Type == elf.SHT_NOBITS {
		return nil, nil
	}
	stored := m.Range(section.Offset, section.FileSize)
	if stored == nil {
		return nil, fmt.Errorf("section %s reaches past the end of the file", name)
	}
	if section.Flags&elf.SHF_COMPRESSED == 0 {
		return stored, nil
	}
	if section.Size > maxSectionBytes || section.Size/maxExpansion > section.FileSize {
		return nil, fmt.Errorf("section %s claims to expand from %d to %d bytes", name, section.FileSize, section.Size)
	}
	data := make([]byte, section.Size)
	private := *section // Open writes to its receiver.
	if err := Guard(func() error { _, err := io.ReadFull(private.Open(), data); return err }); err != nil {
		return nil, fmt.Errorf("decompressing section %s: %w", name, err)
	}
	return data, nil
}

// HasCode reports whether the file holds its instructions, as a separate debug file does not.
func (m *Image) HasCode() bool {
	if i := slices.IndexFunc(m.Sections, func(s *elf.Section) bool { return s.Flags&elf.SHF_EXECINSTR != 0 }); i >= 0 {
		return m.Sections[i].Type != elf.SHT_NOBITS
	}
	return slices.ContainsFunc(m.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && p.Filesz > 0 })
}

// Loaded returns the bytes from an address to the end of its segment, or nil if the file lacks them.
func (m *Image) Loaded(address Address) []byte {
	for _, segment := range m.Progs {
		if into := uint64(address) - segment.Vaddr; segment.Type == elf.PT_LOAD && into < segment.Filesz {
			return m.Range(segment.Off+into, segment.Filesz-into)
		}
	}
	return nil
}
