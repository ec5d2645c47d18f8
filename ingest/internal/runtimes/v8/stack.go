package v8

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// The types of frames that have no function, as they stand in a frame.
const (
	entryMarker          = 1 << 1
	constructEntryMarker = 2 << 1
	maxMarker            = 64 << 1
)

// stack is a sample's copy.
type stack struct {
	sp          uint64
	data        []byte
	addressMask uint64
}

func (s stack) limit() uint64 { return s.sp + uint64(len(s.data)) }

// word returns what lies at an address, or 0 outside the copy.
func (s stack) word(address uint64) uint64 {
	if at := address - s.sp; at < uint64(len(s.data)) && at+wordBytes <= uint64(len(s.data)) {
		return binary.LittleEndian.Uint64(s.data[at:])
	}
	return 0
}

func (s stack) slot(fp, below uint64) tagged { return tagged(s.word(fp - below)) }

// closure returns the function object of what looks like a JavaScript frame, or 0.
func (s stack) closure(fp uint64) tagged {
	if closure := s.slot(fp, frameFunction); closure.isObject() && s.slot(fp, frameContext).isObject() {
		return closure
	}
	return 0
}

// marker returns the type of what looks like one of V8's other frames, or 0.
func (s stack) marker(fp uint64) tagged {
	if marker := s.slot(fp, frameContext); marker <= maxMarker && marker%2 == 0 {
		return marker
	}
	return 0
}

// callAddress steps a return address back into its call. It returns 0 for a word that cannot be one.
func (s stack) callAddress(word uint64) uint64 {
	if pc := word&s.addressMask - 1; pc >= pageBytes && pc < 1<<48 && pc-s.sp >= uint64(len(s.data)) {
		return pc
	}
	return 0
}

// record is a saved frame pointer, and the address within the call that the word after it would return to.
type record struct{ fp, pc uint64 }

// records appends all that may lead to one of V8's frames, innermost first.
// It cannot follow their chain, which native code without frame pointers breaks.
func (s stack) records(dst []record) []record {
	limit := s.limit()
	for at := s.sp; at < limit && len(dst) < runtimes.MaxFrames; at += wordBytes {
		fp := s.word(at)
		if fp <= at || fp > limit || fp%wordBytes != 0 || s.closure(fp) == 0 && s.marker(fp) == 0 {
			continue
		}
		dst = append(dst, record{fp, s.callAddress(s.word(at + wordBytes))})
	}
	slices.SortFunc(dst, func(a, b record) int { return cmp.Or(cmp.Compare(a.fp, b.fp), cmp.Compare(b.pc, a.pc)) })
	return slices.Compact(dst)
}
