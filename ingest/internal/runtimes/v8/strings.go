package v8

import (
	"encoding/binary"
	"slices"
	"unicode/utf16"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// The bits of a string's instance type.
const (
	shapeMask       = 7
	sequentialShape = 0
	consShape       = 1
	externalShape   = 2
	slicedShape     = 3
	thinShape       = 5

	oneByteBit  = 8
	uncachedBit = 16
)

// maxStringParts bounds the objects that make up one piece of text.
const maxStringParts = 64

// text returns the start of a string, and whether it is one that could be read.
func (h *heap) text(pointer tagged) (string, bool) {
	s := h.typed(pointer, stringClass)
	units, ok := h.characters(nil, pointer, 0, min(s.uint32(stringLength), runtimes.MaxTextBytes))
	return string(utf16.Decode(units)), ok && s.class == stringClass
}

// characters appends a string's UTF-16 units from one index up to another.
func (h *heap) characters(dst []uint16, pointer tagged, from, to uint32) ([]uint16, bool) {
	type part struct {
		pointer  tagged
		from, to uint32
	}
	pending := []part{{pointer, from, to}}
	for parts := 0; len(pending) > 0; parts++ {
		p := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; p.from >= p.to {
			continue
		}
		s := h.typed(p.pointer, stringClass)
		if parts > maxStringParts || p.to > s.uint32(stringLength) {
			return dst, false
		}
		first, second := s.field(stringData), s.field(stringSecond)
		ok := true
		switch s.instanceType & shapeMask {
		case sequentialShape:
			dst, ok = h.flat(dst, s, s.pointer.address()+stringData, p.from, p.to)
		case externalShape:
			dst, ok = h.flat(dst, s, h.externalData(s), p.from, p.to)
		case thinShape:
			pending = append(pending, part{first, p.from, p.to})
		case slicedShape:
			offset := uint32(second.integer())
			pending = append(pending, part{first, p.from + offset, p.to + offset})
		case consShape:
			left := h.typed(first, stringClass)
			split := left.uint32(stringLength)
			pending = append(pending, part{second, max(p.from, split) - split, max(p.to, split) - split}, part{first, p.from, min(p.to, split)})
			ok = left.class == stringClass
		default:
			ok = false
		}
		if !ok {
			return dst, false
		}
	}
	return dst, true
}

// externalData returns the address of characters that lie outside the heap, or 0.
func (h *heap) externalData(s object) uint64 {
	if s.instanceType&uncachedBit == 0 {
		return uint64(s.field(stringSecond))
	}
	// Only the embedder's resource knows. Each of Node's keeps a pointer, and then the length.
	const resourceWords = 6
	words := h.words(uint64(s.field(stringData)), resourceWords)
	if at := slices.Index(words, tagged(s.uint32(stringLength))); at > 0 {
		return uint64(words[at-1])
	}
	return 0
}

func (h *heap) flat(dst []uint16, s object, address uint64, from, to uint32) ([]uint16, bool) {
	width := uint64(2)
	if s.instanceType&oneByteBit != 0 {
		width = 1
	}
	data := make([]byte, uint64(to-from)*width)
	if address == 0 || !h.read(address+uint64(from)*width, data) {
		return dst, false
	}
	dst = slices.Grow(dst, int(to-from))
	for ; len(data) > 0; data = data[width:] {
		if width == 1 {
			dst = append(dst, uint16(data[0]))
		} else {
			dst = append(dst, binary.LittleEndian.Uint16(data))
		}
	}
	return dst, true
}
