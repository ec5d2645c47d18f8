package assemble

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// How far from the stack copy a word may point and still count as a stack address.
const (
	// A register may hold the far end of a large frame while its pages are probed.
	registerReach = 8 << 20
	// A saved frame pointer may lie above the copy; keeping it tells the walk why it stops.
	reachAbove = 1 << 20
	reachBelow = 64 << 10
)

// ARM's status register, as a signal frame holds it after the interrupted pc.
const (
	statusFixedBits = 0xdf
	statusUserMode  = 0x10
	statusThumb     = 0x20
)

// scrubber drops every word that points neither into code nor into the stack.
type scrubber struct {
	registers  batch.Registers
	candidates []uint16
	kept       []batch.Word
}

// scrubRegisters keeps the program counter, arm64's VG, zeros and pointers.
func (s *scrubber) scrubRegisters(d *draft, sp uint64) {
	r := &s.registers
	for rest := r.Known; rest != 0; rest &= rest - 1 {
		n := bits.TrailingZeros64(rest)
		value := r.Values[n]
		if code := value &^ d.signature; d.filter.Bit(code) != 0 && d.touchUser(code, n != d.arch.PC()) {
			r.Values[n] = code
			continue
		}
		needed := value == 0 || value-sp+registerReach < 2*registerReach || n == d.arch.PC() || n == batch.RegisterVG
		if !needed && !d.keepAll {
			r.Known &^= 1 << n
		}
	}
}

// scrubStack fills s.kept from a stack copy that starts at sp.
func (s *scrubber) scrubStack(d *draft, stack []byte, sp uint64) {
	wordBytes := d.arch.WordBytes()
	words := len(stack) / wordBytes
	low := sp - min(sp, reachBelow)
	span := sp - low + uint64(len(stack)) + reachAbove
	s.candidates = slices.Grow(s.candidates[:0], words)[:words]
	var n int
	if wordBytes == 8 {
		n = candidates64(s.candidates, stack, d.filter, low, span)
	} else {
		n = candidates32(s.candidates, stack, d.filter, low, span)
	}
	kept := s.kept[:0]
	for _, slot := range s.candidates[:n] {
		value := wordAt(stack, int(slot), wordBytes)
		if code := value &^ d.signature; d.filter.Bit(code) != 0 && d.touchUser(code, true) {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: code})
			if d.arch == batch.Arch_ARCH_ARM {
				kept = appendThumbBit(kept, stack, int(slot)+1, d.filter, low, span)
			}
		} else if value-low < span {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: value})
		}
	}
	if d.keepAll {
		kept = kept[:0]
		for slot := range words {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: wordAt(stack, slot, wordBytes)})
		}
	}
	s.kept = kept
}

// appendThumbBit keeps the mode and the Thumb bit of the word after a code
// address, if it looks like a signal frame's status register.
func appendThumbBit(kept []batch.Word, stack []byte, slot int, filter *track.Filter, low, span uint64) []batch.Word {
	if slot < len(stack)/4 {
		// A word that may be a pointer has its own turn.
		if status := wordAt(stack, slot, 4); status&statusFixedBits == statusUserMode && status-low >= span && filter.Bit(status) == 0 {
			return append(kept, batch.Word{Slot: uint32(slot), Value: status & (statusUserMode | statusThumb)})
		}
	}
	return kept
}

func wordAt(stack []byte, slot, wordBytes int) uint64 {
	if wordBytes == 8 {
		return binary.LittleEndian.Uint64(stack[8*slot:])
	}
	return uint64(binary.LittleEndian.Uint32(stack[4*slot:]))
}

// candidates64 lists the slots whose words may be worth keeping, and returns their number.
// Which words pass is as good as random, so the loop has no branch that depends on them.
func candidates64(slots []uint16, stack []byte, filter *track.Filter, low, span uint64) (n int) {
	for slot := 0; len(stack) >= 8; slot, stack = slot+1, stack[8:] {
		value := binary.LittleEndian.Uint64(stack)
		_, inStack := bits.Sub64(value-low, span, 0)
		slots[n] = uint16(slot)
		n += int(filter.Bit(value) | inStack)
	}
	return n
}

func candidates32(slots []uint16, stack []byte, filter *track.Filter, low, span uint64) (n int) {
	for slot := 0; len(stack) >= 4; slot, stack = slot+1, stack[4:] {
		value := uint64(binary.LittleEndian.Uint32(stack))
		_, inStack := bits.Sub64(value-low, span, 0)
		slots[n] = uint16(slot)
		n += int(filter.Bit(value) | inStack)
	}
	return n
}
