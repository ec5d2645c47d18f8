package cpython

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// text reads a str as UTF-8. It also returns the characters as they lie in memory.
func (c *codeCache) text(address uint64) (text string, source runtimes.Span, ok bool) {
	header := make([]byte, c.extent(c.ObjectType, c.TextLength, c.TextState))
	if !c.memory.Read(address, header) || !c.isType(c.word(header, c.ObjectType), "str", &c.textType) {
		return "", source, false
	}
	state := uint64(binary.LittleEndian.Uint32(header[c.TextState:]))
	width := (state & c.TextKindMask) >> bits.TrailingZeros64(c.TextKindMask)
	switch {
	case width != 1 && width != 2 && width != 4:
		return "", source, false
	case state&c.TextCompactMask == 0:
		source.Address = c.memory.Word(address + c.TextPointer)
	case state&c.TextASCIIMask != 0:
		source.Address = address + c.TextASCIIData
	default:
		source.Address = address + c.TextCompactData
	}
	// With the zero that ends it, so that a longer text does not pass for it.
	length := min(c.word(header, c.TextLength), runtimes.MaxTextBytes)
	source.Into = make([]byte, (length+1)*width)
	ok = c.memory.Read(source.Address, source.Into)
	return decode(source.Into[:length*width], int(width)), source, ok
}

// decode turns code points of one width into at most [runtimes.MaxTextBytes] of UTF-8.
func decode(data []byte, width int) string {
	// A path's bytes that were not valid in the file system's encoding are kept as these surrogates.
	const firstEscape, lastEscape = 0xdc80, 0xdcff
	text := make([]byte, 0, len(data)/width)
	for ; len(data) >= width; data = data[width:] {
		var point [4]byte
		copy(point[:], data[:width])
		before := len(text)
		if r := rune(binary.LittleEndian.Uint32(point[:])); r >= firstEscape && r <= lastEscape {
			text = append(text, point[0])
		} else {
			text = utf8.AppendRune(text, r)
		}
		if len(text) > runtimes.MaxTextBytes {
			return string(text[:before])
		}
	}
	return string(text)
}
