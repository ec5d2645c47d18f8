package assemble

import (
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
	cache     blockCache
	// head and tail are the parts of a copy before and after its whole blocks.
	head, tail block
	// aligned is the last copy from its first whole block on, until the next is scrubbed.
	aligned []*block
	// all is working memory for a copy that is sent whole.
	all []batch.Word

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

// appendState appends s.registers and a stack copy that starts at sp, both scrubbed.
func (s *scrubber) appendState(dst []byte, pending *pendingBatch, stack []byte, sp uint64) []byte {
	low := (sp - min(sp, reachBelow)) &^ (reachStep - 1)
	last := (sp + min(uint64(len(stack))+reachAbove, math.MaxUint64-sp)) | (reachStep - 1)
	pending.signature = signatureMask(pending.arch, max(pending.user.Top(), sp))
	if now := (scope{pending.space.mark, extent{low, last - low}, pending.arch}); now != s.scope {
		s.enter(pending, now, sp)
	}
	s.scrubRegisters(pending, sp)

	wordBytes := pending.arch.WordBytes()
	dst, cursor := statecode.AppendHead(dst, s.registers.Values[:], s.registers.Known, pending.arch.SP(), len(stack)/wordBytes)
	blockBytes, afterCode := blockWords*wordBytes, false
	s.aligned = s.aligned[:0]
	s.cache.nextCopy()
	for size := blockBytes - int(sp&uint64(blockBytes-1))&^(wordBytes-1); len(stack) > 0; size = blockBytes {
		b, known, raw := &s.tail, false, stack[:min(size, len(stack))]
		if size < blockBytes {
			b = &s.head
		} else if len(raw) == blockBytes {
			b, known = s.cache.find(blockKey{sp, s.scope, afterCode}, raw)
		}
		if !known {
			s.scrubBlock(b, pending, raw, blockKey{sp, s.scope, afterCode})
		}
		if b != &s.head {
			s.aligned = append(s.aligned, b)
		}
		if pending.keepAll {
			dst, cursor = s.appendUnscrubbed(dst, raw, sp, wordBytes, cursor)
		} else {
			dst, cursor = b.appendWords(dst, wordBytes, cursor)
		}
		stack, sp, afterCode = stack[len(raw):], sp+uint64(len(raw)), b.endsInCode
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

func (s *scrubber) scrubBlock(b *block, pending *pendingBatch, raw []byte, key blockKey) {
	*b = block{blockKey: key, kept: b.kept[:0], encoded: b.encoded[:0], raw: b.raw, copy: b.copy}
	s.keepPointers(b, pending, raw)
	if pending.arch == batch.Arch_ARCH_ARM {
		s.keepThumbBits(b, raw)
	}
}

func (s *scrubber) appendUnscrubbed(dst, raw []byte, address uint64, wordBytes int, cursor statecode.Cursor) ([]byte, statecode.Cursor) {
	s.all = s.all[:0]
	for slot := range len(raw) / wordBytes {
		s.all = append(s.all, batch.Word{Slot: uint32(slot), Value: wordAt(raw, slot, wordBytes)})
	}
	return statecode.AppendWords(dst, s.all, address, uint64(wordBytes), cursor)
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

// keepPointers keeps the words of a block that point into the stack or into code, without their signatures.
func (s *scrubber) keepPointers(b *block, pending *pendingBatch, raw []byte) {
	kept, wordBytes, codeSlots := b.kept, pending.arch.WordBytes(), uint64(0)
	for mask := s.filter.mask(raw, wordBytes); mask != 0; mask &= mask - 1 {
		slot := bits.TrailingZeros64(mask)
		value := wordAt(raw, slot, wordBytes)
		code := value &^ pending.signature
		// Nearly all that pass the pointerFilter are kept by the first test, so that branch is well predicted.
		if isData := s.dataOnly.bit(value); isData|s.listed[0].bit(code)|s.listed[1].bit(code) != 0 || s.isCode(pending, code) {
			kept, codeSlots = append(kept, batch.Word{Slot: uint32(slot), Value: code}), codeSlots|(isData^1)<<(slot&63)
		} else if s.scope.stack.bit(value) != 0 {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: value})
		}
	}
	b.kept, b.codeSlots = kept, codeSlots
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
// like the status register in an ARM signal frame.
func (s *scrubber) keepThumbBits(b *block, raw []byte) {
	slot, afterCode := uint32(0), b.afterCode
	for i := 0; ; i++ {
		if int(slot) == len(raw)/4 {
			b.endsInCode = afterCode
			return
		}
		status := wordAt(raw, int(slot), 4)
		if status&statusFixedBits == statusUserMode && afterCode && (i == len(b.kept) || b.kept[i].Slot != slot) {
			b.kept = slices.Insert(b.kept, i, batch.Word{Slot: slot, Value: status & (statusUserMode | statusThumb)})
			i++
		}
		if i == len(b.kept) {
			return
		}
		slot, afterCode = b.kept[i].Slot+1, s.dataOnly.bit(b.kept[i].Value) == 0
	}
}
