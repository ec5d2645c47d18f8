// Package statecode owns the writing of a sample's registers and stack words,
// in the form that batch.proto describes. It writes a stack in parts, so that
// a producer can reuse the bytes of a part that has not changed.
package statecode

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

const (
	// nearBytes is how far a word may point from its own address and still be
	// written relative to it. Such offsets repeat at any stack depth, so they compress well.
	nearBytes = 1 << 23
	// maxValueBytes bounds one value, with its gap.
	maxValueBytes = binary.MaxVarintLen32 + binary.MaxVarintLen64
	// MaxEarlierBytes bounds how far above its copy a sample's earlier words reach.
	MaxEarlierBytes = 1 << 20
	// Continuations has the bit of each byte that says that a varint goes on.
	Continuations = 0x8080808080808080
)

// Word is one word of a stack. Slot counts words from the start of its part.
type Word = struct {
	Slot  uint32
	Value uint64
}

// Cursor is all that the bytes of a part depend on, besides the part itself.
type Cursor struct {
	// Next is the address after the last word that was written.
	Next uint64
	// Far is the last value that was not written relative to its own address.
	Far uint64
}

// AppendHead appends all of a state but its stack words. known has a bit for each
// of the registers to send, and stackPointer is the index of that register.
func AppendHead(dst []byte, registers []uint64, known uint64, stackPointer, stackWords int) ([]byte, Cursor) {
	var sp, far uint64
	if known&(1<<stackPointer) != 0 {
		sp = registers[stackPointer]
	}
	dst = binary.AppendUvarint(dst, known)
	dst = binary.AppendUvarint(dst, sp)
	dst = binary.AppendUvarint(dst, uint64(stackWords))
	for rest := known &^ (1 << stackPointer); rest != 0; rest &= rest - 1 {
		var near, zigzag uint64
		near, zigzag, far = relate(registers[bits.TrailingZeros64(rest)], sp, far)
		dst = binary.AppendUvarint(append(dst, byte(near)), zigzag)
	}
	return dst, Cursor{sp, far}
}

// relate returns a value's near bit, its zigzag difference from its base, and the base for the next far value.
func relate(value, here, far uint64) (near, zigzag, newFar uint64) {
	_, near = bits.Sub64(value-here+nearBytes, 2*nearBytes, 0)
	delta := value - (far ^ (far^here)&-near)
	return near, delta<<1 ^ uint64(int64(delta)>>63), value ^ (value^far)&-near
}

// AppendWords appends the words, in rising order, of the part of a stack that starts at an address.
// Neither a word's kind nor its length can be predicted, so the common path has no branch on them.
func AppendWords[W ~Word](dst []byte, words []W, start, wordBytes uint64, c Cursor) ([]byte, Cursor) {
	if len(words) == 0 {
		return dst, c
	}
	room := slices.Grow(dst, len(words)*maxValueBytes)
	room, at := room[:cap(room)], len(dst)
	next, far := -uint32((start-c.Next)>>bits.TrailingZeros64(wordBytes)), c.Far
	for _, w := range words {
		var near, zigzag uint64
		word := Word(w)
		near, zigzag, far = relate(word.Value, start+uint64(word.Slot)*wordBytes, far)
		tag := uint64(word.Slot-next)<<1 | near
		next = word.Slot + 1
		out := (*[maxValueBytes]byte)(room[at : at+maxValueBytes])
		if tag>>7|zigzag>>56 != 0 {
			n := binary.PutUvarint(out[:], tag)
			at += n + binary.PutUvarint(out[n:], zigzag)
			continue
		}
		// Spread 56 bits to 7 in each byte, and mark all bytes below the highest as continued.
		zigzag = zigzag&0xfffffff | zigzag<<4&0x0fffffff00000000
		zigzag = zigzag&0x00003fff00003fff | zigzag<<2&0x3fff00003fff0000
		zigzag = zigzag&0x007f007f007f007f | zigzag<<1&0x7f007f007f007f00
		continued := (bits.Len64(zigzag|1) - 1) & 56
		out[0] = byte(tag)
		binary.LittleEndian.PutUint64(out[1:], zigzag|Continuations&(1<<continued-1))
		at += 2 + continued>>3
	}
	return room[:at], Cursor{start + uint64(next)*wordBytes, far}
}
