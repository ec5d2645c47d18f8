package uploads

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// headerBytes holds an ELF header of either class.
	headerBytes = 64
	// Real files shrink to a third or a tenth, but a small one may be mostly zeros.
	maxInflation        = 200
	freelyInflatedBytes = 64 << 20
	// maxUnwindTableBytes is the most that the symbol store takes.
	maxUnwindTableBytes = 256 << 20
)

// validatingWriter is a writer that fails as soon as an upload cannot be a symbol file, so that junk cannot fill the disk.
type validatingWriter struct {
	to       io.Writer
	source   symbolize.Source
	received func() int64

	header  []byte
	written int64
}

func (s *validatingWriter) Write(data []byte) (int, error) {
	if err := s.check(data); err != nil {
		return 0, fmt.Errorf("%w: %s: %w", symbolize.ErrRejected, s.source.Name, err)
	}
	return s.to.Write(data)
}

func (s *validatingWriter) check(data []byte) error {
	isTable := s.source.Kind == symbolize.KindUnwindTable
	if lacking := headerBytes - len(s.header); lacking > 0 {
		s.header = append(s.header, data[:min(lacking, len(data))]...)
		if len(s.header) == headerBytes {
			if isTable && !beginsUnwindTable(s.header) {
				return errors.New("not an unwind_cfi_32_v2 table")
			} else if !isTable && !beginsELF(s.header) {
				return elfimage.ErrNotELF
			}
		}
	}
	s.written += int64(len(data))
	switch {
	case isTable && s.written > maxUnwindTableBytes:
		return fmt.Errorf("an unwind table is over the limit of %d MiB", maxUnwindTableBytes>>20)
	case s.written > freelyInflatedBytes+maxInflation*s.received():
		return fmt.Errorf("it decompresses to over %d times its size; add it with fleetprof symbols add --store", maxInflation)
	}
	return nil
}

func beginsELF(header []byte) bool {
	class, order := elf.Class(header[elf.EI_CLASS]), elf.Data(header[elf.EI_DATA])
	return bytes.HasPrefix(header, []byte(elf.ELFMAG)) && elf.Version(header[elf.EI_VERSION]) == elf.EV_CURRENT &&
		(class == elf.ELFCLASS32 || class == elf.ELFCLASS64) && (order == elf.ELFDATA2LSB || order == elf.ELFDATA2MSB)
}

// beginsUnwindTable checks that each of the table's four parts starts after the list of them.
func beginsUnwindTable(header []byte) bool {
	const parts, entryBytes = 4, 8
	for part := range parts {
		if offset := binary.LittleEndian.Uint32(header[entryBytes*part:]); offset < parts*entryBytes || offset > maxUnwindTableBytes {
			return false
		}
	}
	return true
}
