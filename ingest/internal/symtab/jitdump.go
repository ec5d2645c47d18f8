package symtab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
)

// The layout is that of tools/perf/Documentation/jitdump-specification.txt in Linux.
const (
	dumpMagic       = 0x4a695444
	dumpHeaderBytes = 40
	// dumpCycleTimes is the flag for times that count the processor's cycles.
	dumpCycleTimes = 1

	recordCodeLoad  = 0
	recordCodeMove  = 1
	recordDebugInfo = 2

	recordHeaderBytes = 16
	loadNameAt        = 56
	moveBytes         = 64
	debugFileAt       = 48
	// maxRecordHead is how much of a record is read. It bounds a name.
	maxRecordHead = 4 << 10
)

// Errors of a jitdump.
var (
	ErrNotJITDump = errors.New("it does not begin as a jitdump file does; if it is compressed, unpack it")
	errBadRecord  = errors.New("a record is damaged")
)

// hasLocation matches a name that ends in its file and line already, as V8's do.
var hasLocation = regexp.MustCompile(`:\d+$`)

// Load is code that a JIT put at some addresses.
type Load struct {
	Start, Limit uint64
	// Name ends in " FILE:LINE" if the JIT told those.
	Name string
	// Since is when, in nanoseconds of the clock of the samples. It is 0 if that is not known.
	Since int64
}

// JITDump reads the records of a jit-PID.dump, which may still be growing.
type JITDump struct {
	// First is the offset of the first record.
	First int64

	order binary.ByteOrder
	timed bool
	head  [maxRecordHead]byte
}

// DumpEntry is a load, or a move of earlier code.
type DumpEntry struct {
	Load
	// MovedFrom is the former address of code that was moved. Such an entry has no name.
	MovedFrom uint64
	// Next is the offset after it.
	Next int64
}

// OpenJITDump reads the header.
func OpenJITDump(file io.ReaderAt) (*JITDump, error) {
	var header [dumpHeaderBytes]byte
	if n, _ := file.ReadAt(header[:], 0); n == len(header) {
		for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
			if size := order.Uint32(header[8:]); order.Uint32(header[:]) == dumpMagic && size >= dumpHeaderBytes {
				return &JITDump{First: int64(size), order: order, timed: order.Uint64(header[32:])&dumpCycleTimes == 0}, nil
			}
		}
	}
	return nil, ErrNotJITDump
}

// Entry returns the first entry from an offset on. The error is io.EOF if the file's size holds no whole one.
func (d *JITDump) Entry(file io.ReaderAt, at, size int64) (DumpEntry, error) {
	var source string
	var sourceOf uint64
	for {
		n, _ := file.ReadAt(d.head[:], at)
		if n < recordHeaderBytes {
			return DumpEntry{}, io.EOF
		}
		kind, length := d.order.Uint32(d.head[:]), int64(d.order.Uint32(d.head[4:]))
		if length < recordHeaderBytes {
			return DumpEntry{}, fmt.Errorf("at byte %d %w", at, errBadRecord)
		} else if length > size-at {
			return DumpEntry{}, io.EOF
		}
		at += length
		record, entry := d.head[:min(int64(n), length)], DumpEntry{Next: at}
		word := func(offset int) uint64 { return d.order.Uint64(record[offset:]) }
		var codeBytes uint64
		switch {
		case kind == recordDebugInfo && len(record) > debugFileAt && word(24) > 0:
			sourceOf, source = word(16), fmt.Sprintf(" %s:%d", terminated(record[debugFileAt:]), d.order.Uint32(record[40:]))
			continue
		case kind == recordCodeLoad && len(record) > loadNameAt:
			entry.Start, codeBytes, entry.Name = word(32), word(40), terminated(record[loadNameAt:])
			if sourceOf == entry.Start && entry.Name != "" && !hasLocation.MatchString(entry.Name) {
				entry.Name += source
			}
		case kind == recordCodeMove && len(record) >= moveBytes:
			entry.MovedFrom, entry.Start, codeBytes = word(32), word(40), word(48)
		default:
			continue
		}
		entry.Limit = entry.Start + min(codeBytes, math.MaxUint32, math.MaxUint64-entry.Start)
		if d.timed {
			entry.Since = int64(min(word(8), math.MaxInt64))
		}
		return entry, nil
	}
}

func terminated(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}

// ReadJITDump returns all the loads of a file in their order. With an error it returns those before the damage.
func ReadJITDump(file io.ReaderAt, size int64) (loads []Load, err error) {
	dump, err := OpenJITDump(file)
	if err != nil {
		return nil, err
	}
	names := map[uint64]string{}
	for entry := (DumpEntry{Next: dump.First}); ; {
		if entry, err = dump.Entry(file, entry.Next, size); errors.Is(err, io.EOF) {
			return loads, nil
		} else if err != nil {
			return loads, err
		}
		if entry.MovedFrom != 0 {
			entry.Name = names[entry.MovedFrom]
		}
		if entry.Name != "" && entry.Start < entry.Limit {
			names[entry.Start], loads = entry.Name, append(loads, entry.Load)
		}
	}
}
