package v8

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// headBytes covers every fixed field that we read, of any object.
	headBytes = 80
	pageBytes = 4096
	// maxArrayBytes bounds a function's bytecode, and each of its tables.
	maxArrayBytes = 256 << 10
	maxMaps       = 4096
)

// tagged is a word of the heap: a small integer in its upper half, or an object's address plus 1.
type tagged uint64

func (t tagged) isObject() bool  { return t%wordBytes == 1 && t > pageBytes && t < 1<<48 }
func (t tagged) isInteger() bool { return uint32(t) == 0 }
func (t tagged) integer() int32  { return int32(t >> 32) }
func (t tagged) address() uint64 { return uint64(t) - 1 }

// strong returns the object of a reference that may be weak.
func (t tagged) strong() tagged { return t &^ 2 }

// object is the start of a heap object, as it was when this sample first read it.
type object struct {
	pointer      tagged
	class        class
	instanceType uint16
	head         [headBytes]byte
}

func (o *object) field(offset uint64) tagged {
	if offset > headBytes-wordBytes {
		return 0
	}
	return tagged(binary.LittleEndian.Uint64(o.head[offset:]))
}

func (o *object) uint32(offset uint64) uint32 { return uint32(o.field(offset)) }

// heap reads objects. What cannot be read has no class, and fields of zero.
type heap struct {
	*layout
	memory *runtimes.Memory
	// err is what ended this sample's reading. A stale pointer does not.
	err error

	// heads has the start of each object that this sample has read, and headOf its index there.
	heads  [][headBytes]byte
	headOf map[tagged]int
	spans  []runtimes.Span
	// types has the instance type of each map, which is V8's word for an object's shape.
	types map[tagged]uint16
}

func (h *heap) beginSample() {
	h.err = nil
	// Clearing a map takes as long as it has ever been large.
	const usualHeads = 56
	if clear(h.headOf); len(h.heads) > usualHeads {
		h.headOf = map[tagged]int{}
	}
	h.heads = h.heads[:0]
	if len(h.types) > maxMaps {
		clear(h.types)
	}
}

func (h *heap) readSpans(spans []runtimes.Span) bool {
	if h.err == nil && h.memory.ReadSpans(spans) {
		return true
	}
	if err := h.memory.TakeErr(); h.err == nil && !errors.Is(err, runtimes.ErrUnmapped) {
		h.err = err
	}
	return false
}

func (h *heap) read(address uint64, into []byte) bool {
	h.spans = append(h.spans[:0], runtimes.Span{Address: address, Into: into})
	return h.readSpans(h.spans)
}

// prefetch reads many objects in one system call. If one is unmapped, each is read when it is needed. It reorders the pointers.
func (h *heap) prefetch(pointers []tagged) {
	slices.Sort(pointers) // Neighbours are then read as one.
	first := len(h.heads)
	h.heads, h.spans = slices.Grow(h.heads, len(pointers)), h.spans[:0]
	for _, pointer := range slices.Compact(pointers) {
		if _, done := h.headOf[pointer]; pointer.isObject() && !done {
			h.heads = h.heads[:len(h.heads)+1]
			h.spans = append(h.spans, runtimes.Span{Address: pointer.address(), Into: h.heads[len(h.heads)-1][:]})
		}
	}
	if len(h.spans) > 0 && h.readSpans(h.spans) {
		for i, span := range h.spans {
			h.headOf[tagged(span.Address+1)] = first + i
		}
	}
}

func (h *heap) head(pointer tagged) [headBytes]byte {
	if i, done := h.headOf[pointer]; done {
		return h.heads[i]
	}
	h.headOf[pointer], h.heads = len(h.heads), append(h.heads, [headBytes]byte{})
	head := &h.heads[len(h.heads)-1]
	// A small object may be the last of its mapping.
	inPage := pageBytes - pointer.address()%pageBytes
	if !h.read(pointer.address(), head[:]) && inPage < headBytes {
		h.read(pointer.address(), head[:inPage])
	}
	return *head
}

func (h *heap) object(pointer tagged) object {
	if !pointer.isObject() {
		return object{}
	}
	o := object{pointer: pointer, head: h.head(pointer)}
	// In place of its map, an object that the collector has just moved holds its new address.
	if moved := o.field(0) + 1; moved.isObject() {
		o = object{pointer: moved, head: h.head(moved)}
	}
	var known bool
	if o.instanceType, known = h.instanceType(o.field(0)); !known {
		return object{}
	}
	o.class = max(h.classes[o.instanceType], otherClass)
	if o.instanceType < firstNonString {
		o.class = stringClass
	}
	return o
}

func (h *heap) instanceType(shape tagged) (uint16, bool) {
	if instanceType, known := h.types[shape]; known || !shape.isObject() {
		return instanceType, known
	}
	// A map's own map is the map of all maps, which is its own map.
	candidate := object{head: h.head(shape)}
	meta := candidate.field(0)
	if !meta.isObject() {
		return 0, false
	}
	if root := (object{head: h.head(meta)}); root.field(0) != meta {
		return 0, false
	}
	h.types[shape] = uint16(candidate.uint32(mapInstanceType))
	return h.types[shape], true
}

// typed returns an object if it is of a class, and else the empty one.
func (h *heap) typed(pointer tagged, want class) object {
	if o := h.object(pointer); o.class == want {
		return o
	}
	return object{}
}

// words returns count fields from an offset on, or nil.
func (h *heap) words(address uint64, count int) []tagged {
	data := make([]byte, count*wordBytes)
	if !h.read(address, data) {
		return nil
	}
	words := make([]tagged, count)
	for i := range words {
		words[i] = tagged(binary.LittleEndian.Uint64(data[i*wordBytes:]))
	}
	return words
}

// element returns one of an array's, or 0.
func (h *heap) element(array object, index int32) tagged {
	if array.class == unreadable || index < 0 || index >= array.field(arrayLength).integer() {
		return 0
	}
	offset := arrayData + uint64(index)*wordBytes
	if offset < headBytes {
		return array.field(offset)
	}
	if words := h.words(array.pointer.address()+offset, 1); words != nil {
		return words[0]
	}
	return 0
}

// content returns the bytes of an array that start at an offset, or nil.
func (h *heap) content(array object, offset uint64) []byte {
	length := array.field(arrayLength).integer()
	if length <= 0 || length > maxArrayBytes {
		return nil
	}
	data := make([]byte, length)
	if !h.read(array.pointer.address()+offset, data) {
		return nil
	}
	return data
}

func (h *heap) byteArray(pointer tagged) []byte {
	return h.content(h.typed(pointer, bytesClass), arrayData)
}
