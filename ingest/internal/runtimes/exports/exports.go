// Package exports owns looking up the names that a loaded ELF file exports, as the dynamic loader does: through its hash table.
//
// The agent asks this of every binary that it samples, so a lookup is a few small reads, where debug/elf would load whole tables.
package exports

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"os"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// These are far above what linkers write, and what a reader asks for.
const (
	maxSegments     = 256
	maxDynamicBytes = 16 << 10
	maxStringsBytes = 256 << 20
	maxNameBytes    = 1024
	maxReads        = 1 << 16
)

// ErrNone means that a file is no little-endian ELF file with dynamic symbols.
var ErrNone = errors.New("it exports no names")

// layout says where an ELF class has the fields of its header, of a segment and of a symbol.
type layout struct {
	wordBytes                                                  uint64
	segmentsAt, segmentCount                                   int
	segmentBytes, flags, offset, address, fileSize             int
	symbolBytes, symbolValue, symbolSize, symbolInfo, symbolIn int
}

var layouts = map[elf.Class]*layout{
	elf.ELFCLASS32: {4, 28, 44, 32, 24, 4, 8, 16, 16, 4, 8, 12, 14},
	elf.ELFCLASS64: {8, 32, 56, 56, 4, 8, 16, 32, 24, 8, 16, 4, 6},
}

type segment struct {
	executable            bool
	offset, address, size uint64
}

// Binary is a [runtimes.Binary].
type Binary struct {
	path, buildID string
	source        io.ReaderAt
	// inMemory says that the source is the process, and not the file.
	inMemory bool
	layout   *layout
	loads    []segment
	dynamic  segment
	// bias is what the loader has added to the file's addresses.
	bias uint64
	tags map[elf.DynTag]uint64

	reads int
	err   error
}

// Mapping is where a process has some of a file's code.
type Mapping struct {
	Path, BuildID string
	Start, Offset uint64
}

// InFile reads a binary from its file.
func InFile(file io.ReaderAt, m Mapping) (*Binary, error) {
	b := &Binary{path: m.Path, buildID: m.BuildID, source: file}
	return b, b.load(m, 0)
}

// InMemory reads a binary whose file is out of reach from a process, which has mapped the file's first byte at base.
func InMemory(process io.ReaderAt, base uint64, m Mapping) (*Binary, error) {
	b := &Binary{path: m.Path, buildID: m.BuildID, source: process, inMemory: true}
	return b, b.load(m, base)
}

func (b *Binary) load(m Mapping, base uint64) error {
	if b.readSegments(base) && b.findBias(m) && b.readTags() {
		return nil
	} else if b.err != nil {
		return b.err
	}
	return ErrNone
}

func (b *Binary) readSegments(base uint64) bool {
	header := b.readSource(base, 64)
	if header == nil || string(header[:4]) != elf.ELFMAG || elf.Data(header[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return false
	}
	if b.layout = layouts[elf.Class(header[elf.EI_CLASS])]; b.layout == nil {
		return false
	}
	l := b.layout
	count := min(int(le.Uint16(header[l.segmentCount:])), maxSegments)
	for table := b.readSource(base+b.word(header[l.segmentsAt:]), uint64(count*l.segmentBytes)); len(table) > 0; table = table[l.segmentBytes:] {
		s := segment{elf.ProgFlag(le.Uint32(table[l.flags:]))&elf.PF_X != 0, b.word(table[l.offset:]), b.word(table[l.address:]), b.word(table[l.fileSize:])}
		if kind := elf.ProgType(le.Uint32(table)); kind == elf.PT_LOAD {
			b.loads = append(b.loads, s)
		} else if kind == elf.PT_DYNAMIC {
			b.dynamic = s
		}
	}
	return b.dynamic.size > 0
}

// findBias takes the segment of code that the mapping is of. A mapping starts at a page, and a segment need not.
func (b *Binary) findBias(m Mapping) bool {
	for _, s := range b.loads {
		if s.executable && m.Offset >= s.offset&^uint64(os.Getpagesize()-1) && m.Offset < s.offset+s.size {
			b.bias = m.Start - m.Offset + s.offset - s.address
			return true
		}
	}
	return false
}

func (b *Binary) readTags() bool {
	b.tags = map[elf.DynTag]uint64{}
	size := b.layout.wordBytes
	for rest := b.read(b.dynamic.address, min(b.dynamic.size, maxDynamicBytes)); uint64(len(rest)) >= 2*size && b.word(rest) != 0; rest = rest[2*size:] {
		switch tag, value := elf.DynTag(b.word(rest)), b.word(rest[size:]); tag {
		case elf.DT_STRSZ:
			b.tags[tag] = value
		case elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_HASH, elf.DT_GNU_HASH:
			if b.inMemory && b.segmentAt(value-b.bias) != nil { // glibc's loader relocates them in place, and musl's does not.
				value -= b.bias
			}
			b.tags[tag] = value
		default:
		}
	}
	return b.tags[elf.DT_STRTAB] != 0 && b.tags[elf.DT_SYMTAB] != 0
}

// Path returns the path that the process mapped.
func (b *Binary) Path() string { return b.path }

// BuildID returns the build ID in hexadecimal, or "".
func (b *Binary) BuildID() string { return b.buildID }

// Extent returns the run-time addresses from the file's first segment up to the end of its last.
func (b *Binary) Extent() (start, limit uint64) {
	last := b.loads[len(b.loads)-1]
	return b.loads[0].address + b.bias, last.address + last.size + b.bias
}

// Err returns the first read that failed for another cause than the file's end. A name that was not found may then exist.
func (b *Binary) Err() error { return b.err }

// Symbols yields the exported names that start with a prefix, which must not be empty. It searches the strings, and holds only a part of them at a time.
func (b *Binary) Symbols(prefix string) iter.Seq2[string, runtimes.Symbol] {
	const step = 64 << 10
	return func(yield func(string, runtimes.Symbol) bool) {
		seen, size := map[string]bool{}, min(b.tags[elf.DT_STRSZ], maxStringsBytes)
		for start := uint64(0); start < size; start += step {
			part := b.read(b.tags[elf.DT_STRTAB]+start, min(step+maxNameBytes, size-start))
			for at := 0; at < len(part) && b.reads < maxReads; at++ { // A name may be the end of another.
				skipped := bytes.Index(part[at:], []byte(prefix))
				if at += skipped; skipped < 0 || at >= step {
					break
				}
				text, _, _ := bytes.Cut(part[at:min(at+maxNameBytes, len(part))], []byte{0})
				name := string(text)
				if symbol, ok := b.Symbol(name); ok && !seen[name] {
					if seen[name] = true; !yield(name, symbol) {
						return
					}
				}
			}
		}
	}
}

var le = binary.LittleEndian

func (b *Binary) word(data []byte) uint64 {
	if b.layout.wordBytes == 4 {
		return uint64(le.Uint32(data))
	}
	return le.Uint64(data)
}

func (b *Binary) segmentAt(address uint64) *segment {
	for i, s := range b.loads {
		if address-s.address < s.size {
			return &b.loads[i]
		}
	}
	return nil
}

// read returns the bytes at an ELF address, or nil unless all are there.
func (b *Binary) read(address, size uint64) []byte {
	switch s := b.segmentAt(address); {
	case s == nil:
		return nil
	case b.inMemory:
		return b.readSource(address+b.bias, size)
	default:
		return b.readSource(address-s.address+s.offset, size)
	}
}

func (b *Binary) readSource(offset, size uint64) []byte {
	if b.reads++; b.reads > maxReads || offset >= 1<<62 {
		return nil
	}
	data := make([]byte, size)
	if n, err := b.source.ReadAt(data, int64(offset)); n < len(data) {
		if b.err == nil && !errors.Is(err, io.EOF) {
			b.err = err
		}
		return nil
	}
	return data
}
