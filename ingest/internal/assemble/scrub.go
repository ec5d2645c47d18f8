package assemble

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/format/statecode"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// How far from the stack copy a word may point and still count as a stack address.
const (
	// A register may hold the far end of a large frame while its pages are probed.
	registerReach = 8 << 20
	// A saved frame pointer may lie above the copy; keeping it tells the walk why it stops.
	reachAbove = 1 << 20
	reachBelow = 64 << 10
	// The bounds move in such steps, so that most samples of a thread have the same.
	reachStep = 64 << 10
)

// ARM's status register, as a signal frame holds it after the interrupted pc.
const (
	statusFixedBits = 0xdf
	statusUserMode  = 0x10
	statusThumb     = 0x20
)

const (
	// blockWords is as many as one mask of the pointerFilter covers.
	blockWords = 64
	// cachedBlocks holds the last stack copies of about 30 threads.
	cachedBlocks = 1 << 9
)

// extent is size addresses from start on.
type extent struct{ start, size uint64 }

// bit returns 1 if the extent holds address, and else 0. It does not branch.
func (e extent) bit(address uint64) uint64 {
	_, below := bits.Sub64(address-e.start, e.size, 0)
	return below
}

// scrubber drops every word that points neither into code nor into the stack.
//
// Most of a thread's stack is the same from one sample to the next: its outer frames.
// So a stack is scrubbed in blocks, and one that was seen before is only compared.
type scrubber struct {
	registers batch.Registers
	filter    pointerFilter
	blocks    [cachedBlocks]*block
	kept      []batch.Word

	scope scope
	// dataOnly is the part of the scope's stack, around the stack pointer, that no code lies in.
	// Libraries may lie right beside a thread's stack.
	dataOnly extent
	// listed is code that the batch's space already has, and that needs no names.
	listed [2]extent
}

// scope is all that decides which words are kept.
type scope struct {
	// mark is that of the batch's space.
	mark  uint64
	stack extent
	arch  batch.Arch
}

// carry is what one block hands to the next.
type carry struct {
	statecode.Cursor
	// afterCode says that the last word is a code address. Only ARM sets it.
	afterCode bool
}

// block is a part of a stack, and what was sent for it.
type block struct {
	address uint64
	scope   scope
	in, out carry
	encoded []byte
	raw     []byte
}

// appendState appends s.registers and a stack copy that starts at sp, both scrubbed.
func (s *scrubber) appendState(dst []byte, pending *pendingBatch, stack []byte, sp uint64) []byte {
	low := (sp - min(sp, reachBelow)) &^ (reachStep - 1)
	last := (sp + min(uint64(len(stack))+reachAbove, math.MaxUint64-sp)) | (reachStep - 1)
	pending.signature = signatureMask(pending.arch, max(pending.user.Top(), sp))
	if now := (scope{pending.space.mark, extent{low, last - low}, pending.arch}); now != s.scope {
		s.enter(pending, now, sp)
	}
	s.scrubRegisters(pending, sp)

	var c carry
	wordBytes := pending.arch.WordBytes()
	dst, c.Cursor = statecode.AppendHead(dst, s.registers.Values[:], s.registers.Known, pending.arch.SP(), len(stack)/wordBytes)
	blockBytes := blockWords * wordBytes
	for size := blockBytes - int(sp&uint64(blockBytes-1))&^(wordBytes-1); len(stack) > 0; size = blockBytes {
		if size == blockBytes && len(stack) >= blockBytes {
			dst = s.appendCached(dst, pending, stack[:size], sp, &c)
		} else {
			size = min(size, len(stack))
			dst = s.appendBlock(dst, pending, stack[:size], sp, &c)
		}
		stack, sp = stack[size:], sp+uint64(size)
	}
	return dst
}

func (s *scrubber) enter(pending *pendingBatch, now scope, sp uint64) {
	low, last := now.stack.start, now.stack.start+now.stack.size
	s.filter.setRanges(pending.user, low, last)
	if now.mark != s.scope.mark {
		s.listed = [2]extent{}
	}
	start, limit := pending.user.Code.Gap(sp)
	start, limit = max(start, low), min(limit, last)
	s.scope, s.dataOnly = now, extent{start, limit - min(start, limit)}
}

func (s *scrubber) appendCached(dst []byte, pending *pendingBatch, raw []byte, address uint64, c *carry) []byte {
	// Neighbours never collide, and each stack starts at a place of its own.
	const goldenRatio = 0x9e3779b97f4a7c15
	place := &s.blocks[(address>>bits.TrailingZeros(uint(len(raw)))+(address>>16+s.scope.mark<<32)*goldenRatio>>40)%cachedBlocks]
	if *place == nil {
		*place = new(block)
	}
	b := *place
	if b.address == address && b.scope == s.scope && bytes.Equal(b.raw, raw) {
		switch {
		case b.in == *c:
			*c = b.out
			return append(dst, b.encoded...)
		case len(b.encoded) == 0 && !c.afterCode:
			return dst
		}
	}
	b.address, b.scope, b.in, b.raw = address, s.scope, *c, append(b.raw[:0], raw...)
	before := len(dst)
	dst = s.appendBlock(dst, pending, raw, address, c)
	b.out, b.encoded = *c, append(b.encoded[:0], dst[before:]...)
	return dst
}

func (s *scrubber) appendBlock(dst []byte, pending *pendingBatch, raw []byte, address uint64, c *carry) []byte {
	wordBytes := pending.arch.WordBytes()
	s.keepPointers(pending, raw, wordBytes)
	switch {
	case pending.keepAll:
		s.kept = s.kept[:0]
		for slot := range len(raw) / wordBytes {
			s.kept = append(s.kept, batch.Word{Slot: uint32(slot), Value: wordAt(raw, slot, wordBytes)})
		}
	case pending.arch == batch.Arch_ARCH_ARM:
		c.afterCode = s.keepThumbBits(raw, c.afterCode)
	}
	dst, c.Cursor = statecode.AppendWords(dst, s.kept, address, uint64(wordBytes), c.Cursor)
	return dst
}

// scrubRegisters keeps the program counter, arm64's VG, zeros and pointers.
func (s *scrubber) scrubRegisters(pending *pendingBatch, sp uint64) {
	r, pc, near := &s.registers, pending.arch.PC(), extent{sp - registerReach, 2 * registerReach}
	var wanted uint64 = 1<<pc | 1<<batch.RegisterVG
	for rest := r.Known; rest != 0; rest &= rest - 1 {
		n := bits.TrailingZeros64(rest)
		value := r.Values[n]
		wanted |= (near.bit(value) | extent{0, 1}.bit(value)) << (n & 63)
		if code := value &^ pending.signature; s.filter.bit(value)&^s.dataOnly.bit(value) != 0 && s.isCode(pending, code) {
			r.Values[n], wanted = code, wanted|1<<n
		}
	}
	if !pending.keepAll {
		r.Known &= wanted
	}
}

// keepPointers fills s.kept with the words of a block that point into the stack or into code, without their signatures.
func (s *scrubber) keepPointers(pending *pendingBatch, raw []byte, wordBytes int) {
	kept := s.kept[:0]
	for mask := s.filter.mask(raw, wordBytes); mask != 0; mask &= mask - 1 {
		slot := bits.TrailingZeros64(mask)
		value := wordAt(raw, slot, wordBytes)
		code := value &^ pending.signature
		// Nearly all that pass the pointerFilter are kept by the first test, so that branch is well predicted.
		if s.dataOnly.bit(value)|s.listed[0].bit(code)|s.listed[1].bit(code) != 0 || s.isCode(pending, code) {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: code})
		} else if s.scope.stack.bit(value) != 0 {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: value})
		}
	}
	s.kept = kept
}

// isCode reports whether address lies in code, and if so lists it in the batch.
func (s *scrubber) isCode(pending *pendingBatch, address uint64) bool {
	if !pending.touchUser(address, true) {
		return false
	}
	if m := pending.recent; m.Binary.Names.Table == nil && m.Start != s.listed[0].start {
		s.listed = [2]extent{{m.Start, m.Limit - m.Start}, s.listed[0]}
	}
	return true
}

func wordAt(stack []byte, slot, wordBytes int) uint64 {
	if wordBytes == 8 {
		return binary.LittleEndian.Uint64(stack[8*slot : 8*slot+8])
	}
	return uint64(binary.LittleEndian.Uint32(stack[4*slot : 4*slot+4]))
}

// keepThumbBits adds the mode and the Thumb bit of each word after a code address that looks
// like the status register in an ARM signal frame. It reports whether the block ends in a code address.
func (s *scrubber) keepThumbBits(raw []byte, afterCode bool) bool {
	slot := uint32(0)
	for i := 0; ; i++ {
		if int(slot) == len(raw)/4 {
			return afterCode
		}
		status := wordAt(raw, int(slot), 4)
		if status&statusFixedBits == statusUserMode && afterCode && (i == len(s.kept) || s.kept[i].Slot != slot) {
			s.kept = slices.Insert(s.kept, i, batch.Word{Slot: slot, Value: status & (statusUserMode | statusThumb)})
			i++
		}
		if i == len(s.kept) {
			return false
		}
		slot, afterCode = s.kept[i].Slot+1, s.dataOnly.bit(s.kept[i].Value) == 0
	}
}
