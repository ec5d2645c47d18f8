package cpython

import "github.com/fleetprof/fleetprof/ingest/internal/runtimes"

// stackCopy is the registers and the stack as they were at a sample.
type stackCopy struct {
	*layout
	*runtimes.Sample
	sp, pc uint64
	// floor, if set, hides the registers and the words below it from [stackCopy.lowest].
	floor uint64
}

// above returns the copy as the callers of an inner loop have left it. That loop has saved their registers above its record.
func (s *stackCopy) above(record uint64) *stackCopy {
	outer := *s
	outer.floor = record
	return &outer
}

func only(address uint64) addresses { return addresses{address, address + 1} }

func (s *stackCopy) end() uint64 { return s.sp + uint64(len(s.Stack)) }

// covers reports whether some bytes at an address were copied.
func (s *stackCopy) covers(address, size uint64) bool {
	return address >= s.sp && address-s.sp <= uint64(len(s.Stack)) && size <= uint64(len(s.Stack))-(address-s.sp)
}

// at returns a word that the copy covers.
func (s *stackCopy) at(address uint64) uint64 { return s.word(s.Stack, address-s.sp) }

// slotsBelow returns how many whole words of the copy lie below an address.
func (s *stackCopy) slotsBelow(limit uint64) uint64 {
	return min(max(limit, s.sp)-s.sp, uint64(len(s.Stack))) / s.Word
}

// highest returns the address of the last word below a limit that has one of some values.
func (s *stackCopy) highest(values addresses, limit uint64) (uint64, bool) {
	for slot := s.slotsBelow(limit); slot > 0; slot-- {
		if offset := (slot - 1) * s.Word; values.contain(s.word(s.Stack, offset)) {
			return s.sp + offset, true
		}
	}
	return 0, false
}

// lowest returns the address of the first word that has one of some values. Registers count as the first word.
func (s *stackCopy) lowest(values addresses, limit uint64) (uint64, bool) {
	for n, value := range &s.Registers.Values {
		if values.contain(value) && s.Registers.Has(n) && s.floor == 0 {
			return s.sp, true
		}
	}
	for slot, end := s.slotsBelow(s.floor), s.slotsBelow(limit); slot < end; slot++ {
		if values.contain(s.word(s.Stack, slot*s.Word)) {
			return s.sp + slot*s.Word, true
		}
	}
	return 0, false
}

// holds reports whether a register, or a word below a limit, has one of some values.
func (s *stackCopy) holds(values addresses, limit uint64) bool {
	_, ok := s.lowest(values, limit)
	return ok
}

// holdsBelow is holds without the registers.
func (s *stackCopy) holdsBelow(values addresses, limit uint64) bool {
	_, ok := s.highest(values, limit)
	return ok
}
