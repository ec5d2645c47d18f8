package assemble

import (
	"bytes"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/statecode"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// blockWords is as many as one mask of the pointerFilter covers.
	blockWords = 64
	// cachedBlocks holds the last stack copies of about 30 threads.
	cachedBlocks = 1 << 9
)

// blockKey is all that decides which words of a block are kept, besides its bytes.
type blockKey struct {
	address uint64
	scope   scope
	// afterCode says that the word before the block is a code address. Only ARM sets it.
	afterCode bool
}

// block is a scrubbed part of a stack.
type block struct {
	blockKey
	kept []batch.Word
	// codeSlots has a bit for each slot that holds a code address.
	codeSlots  uint64
	endsInCode bool

	// encoded is kept as it was last sent, from the cursor in to the cursor out.
	encoded []byte
	in, out statecode.Cursor
	// These two are zero until they are asked for.
	print    fingerprint
	keptHash uint64

	// Only a block in the cache has these: its bytes, and the number of the last copy that it was part of.
	raw  []byte
	copy uint64
}

// appendWords appends the kept words as a state holds them.
func (b *block) appendWords(dst []byte, wordBytes int, cursor statecode.Cursor) ([]byte, statecode.Cursor) {
	if len(b.kept) == 0 {
		return dst, cursor
	}
	if len(b.encoded) > 0 && b.in == cursor {
		return append(dst, b.encoded...), b.out
	}
	before := len(dst)
	dst, b.out = statecode.AppendWords(dst, b.kept, b.address, uint64(wordBytes), cursor)
	b.in, b.encoded = cursor, append(b.encoded[:0], dst[before:]...)
	return dst, b.out
}

// fingerprint stands for some blocks at their addresses: exact for all their bytes, and calls for their code addresses alone.
type fingerprint struct{ exact, calls uint64 }

// fingerprint is for a block in the cache.
func (b *block) fingerprint(wordBytes int, signature uint64) fingerprint {
	if b.print == (fingerprint{}) {
		var calls uint64
		for rest := b.codeSlots; rest != 0; rest &= rest - 1 {
			slot := bits.TrailingZeros64(rest)
			calls += mix(b.address+uint64(slot*wordBytes), wordAt(b.raw, slot, wordBytes)&^signature)
		}
		b.print = fingerprint{mix(xxh3.Hash(b.raw), calls), calls}
	}
	return b.print
}

// hashKept stands for the kept words at their addresses.
func (b *block) hashKept() uint64 {
	if b.keptHash == 0 {
		for _, word := range b.kept {
			b.keptHash += mix(b.address+uint64(word.Slot), word.Value)
		}
	}
	return b.keptHash
}

// mix hashes two words well enough for the hashes to be added up.
func mix(a, b uint64) uint64 { return dense.Mix(dense.Mix(a, b), b) }

// blockCache holds whole, aligned blocks by their addresses.
type blockCache struct {
	blocks [cachedBlocks]*block
	copies uint64
}

// nextCopy lets go of the blocks that have been found so far.
func (c *blockCache) nextCopy() { c.copies++ }

// find returns a block that lasts until nextCopy. Unless it is known, it has only its bytes, and is to be scrubbed.
func (c *blockCache) find(key blockKey, raw []byte) (b *block, known bool) {
	// Neighbours never collide, and each stack starts at a place of its own.
	const goldenRatio = 0x9e3779b97f4a7c15
	place := &c.blocks[(key.address>>bits.TrailingZeros(uint(len(raw)))+(key.address>>20+key.scope.mark<<32)*goldenRatio>>40)%cachedBlocks]
	if *place == nil || (*place).copy == c.copies {
		*place = new(block)
	}
	b = *place
	if b.copy, known = c.copies, b.blockKey == key && bytes.Equal(b.raw, raw); !known {
		b.raw = append(b.raw[:0], raw...)
	}
	return b, known
}
