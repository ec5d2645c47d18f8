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
	"runtime/debug"
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// ErrNotELF means that a file does not begin as ELF files do.
var ErrNotELF = errors.New("not an ELF file")

// Image is an ELF file in memory. It is safe for concurrent use.
type Image struct {
	*elf.File
	data    []byte
	mapping *Mapping // Nil for an image that was parsed from memory.
}

// Open maps the file at path, which may be ARCHIVE!/MEMBER. Slices from the image are valid until [Image.Close].
func Open(path string) (*Image, error) {
	mapping, err := MapFile(path)
	if err != nil {
		return nil, err
	}
	image, err := Parse(mapping.Bytes())
	if err != nil {
		_ = mapping.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	image.mapping = mapping
	return image, nil
}

// Parse reads an ELF file from data, and keeps referring to it.
func Parse(data []byte) (*Image, error) {
	image := &Image{data: data}
	err := Guard(func() (err error) {
		if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
			return ErrNotELF
		}
		if image.File, err = elf.NewFile(bytes.NewReader(data)); err != nil && image.parseMended() {
			err = nil
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("damaged ELF file: it is cut short")
		} else if err != nil {
			return fmt.Errorf("damaged ELF file: %w", err)
		}
		if len(image.Sections) > 0 { // The first entry is reserved, and patchelf can leave rubbish there.
			image.Sections[0].SectionHeader = elf.SectionHeader{}
		}
		if image.Type == elf.ET_REL {
			image.placeModule()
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
	if m.mapping == nil {
		return nil
	}
	return m.mapping.Close()
}

// Unchanged is [Mapping.Unchanged] for the image's file.
func (m *Image) Unchanged(isSound func() bool) bool {
	return m.mapping == nil || m.mapping.Unchanged(isSound)
}

// Bytes returns the whole file.
func (m *Image) Bytes() []byte { return m.data }

// WriteTo is [Mapping.WriteTo] for the image's file.
func (m *Image) WriteTo(w io.Writer) (int64, error) {
	if m.mapping == nil {
		return bytes.NewReader(m.data).WriteTo(w)
	}
	return m.mapping.WriteTo(w)
}

// Arch returns the file's instruction set.
func (m *Image) Arch() batch.Arch {
	if arch := machine.OfELF(m.Machine); arch != nil {
		return batch.Arch(arch.ID)
	}
	return batch.Arch_ARCH_UNKNOWN
}

// Range returns size bytes of the file from offset on, or nil if they are not all there.
func (m *Image) Range(offset, size uint64) []byte {
	if offset > uint64(len(m.data)) || size > uint64(len(m.data))-offset {
		return nil
	}
	return m.data[offset : offset+size : offset+size]
}

// HasCode reports whether the file holds its instructions, as a separate debug file does not.
func (m *Image) HasCode() bool {
	if i := slices.IndexFunc(m.Sections, isCode); i >= 0 {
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
	return m.loadedFromModule(address)
}
