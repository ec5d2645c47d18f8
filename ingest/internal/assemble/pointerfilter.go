package assemble

import (
	"encoding/binary"

	"github.com/fleetprof/fleetprof/ingest/internal/track"
)

const (
	granuleShift = 16
	granules     = 1 << 16
)

// pointerFilter quickly rules out words that point neither into code nor into the stack.
// Like a Bloom filter it has false positives, but no false negatives. It has a
// byte for each 64 KiB of addresses, modulo 4 GiB, that is 1 where code or the stack may lie.
//
// Which words pass is as good as random, so nothing here branches on them. A
// word costs two loads and an addition: its bits 16 to 31 index the table as they lie in memory.
type pointerFilter struct {
	table [granules]uint8
	// What is marked: the code of a space of that version, and one stack.
	code    []granuleRange
	version uint64
	stack   granuleRange
	// hidden is the bytes that the stack's marks replaced.
	hidden []uint8
}

// granuleRange is count granules from first on. It may wrap around.
type granuleRange struct{ first, count int }

func granulesOf(start, limit uint64) granuleRange {
	first := start >> granuleShift
	return granuleRange{int(first % granules), int(min((limit-1)>>granuleShift-first+1, granules))}
}

func (s *pointerFilter) fill(r granuleRange, value uint8) {
	head := min(r.count, granules-r.first)
	for _, part := range [...][]uint8{s.table[r.first : r.first+head], s.table[:r.count-head]} {
		for i := range part {
			part[i] = value
		}
	}
}

// setRanges marks the code of a space, and the stack addresses from low up to limit.
func (s *pointerFilter) setRanges(space *track.Space, low, limit uint64) {
	stack := granulesOf(low, limit)
	if stack == s.stack && space.Version == s.version {
		return
	}
	for i, old := range s.hidden {
		s.table[(s.stack.first+i)%granules] = old
	}
	if space.Version != s.version {
		s.markCode(space)
	}
	s.stack, s.hidden = stack, s.hidden[:0]
	for i := range stack.count {
		s.hidden = append(s.hidden, s.table[(stack.first+i)%granules])
	}
	s.fill(stack, 1)
}

func (s *pointerFilter) markCode(space *track.Space) {
	for _, r := range s.code {
		s.fill(r, 0)
	}
	s.code, s.version = s.code[:0], space.Version
	marked := 0
	for _, m := range space.Code {
		r := granulesOf(m.Start, m.Limit)
		if marked += r.count; marked > granules { // With over 4 GiB of code, let everything pass.
			r = granuleRange{0, granules}
		}
		s.code = append(s.code, r)
		if s.fill(r, 1); r.count == granules {
			break
		}
	}
}

// bit returns 1 if a word passes, and else 0.
func (s *pointerFilter) bit(word uint64) uint64 { return uint64(s.table[uint16(word>>granuleShift)]) }

func (s *pointerFilter) at(word []byte) uint8 { return s.table[binary.LittleEndian.Uint16(word[2:])] }

// mask returns a bit for each of up to 64 words, the first lowest, that is set if it passes.
func (s *pointerFilter) mask(words []byte, wordBytes int) (mask uint64) {
	at, n := 0, 0
	for ; wordBytes == 8 && at+32 <= len(words); at, n = at+32, n+4 {
		w := (*[32]byte)(words[at : at+32])
		mask |= uint64(s.at(w[0:])+2*s.at(w[8:])+4*(s.at(w[16:])+2*s.at(w[24:]))) << (n & 63)
	}
	for ; wordBytes == 4 && at+16 <= len(words); at, n = at+16, n+4 {
		w := (*[16]byte)(words[at : at+16])
		mask |= uint64(s.at(w[0:])+2*s.at(w[4:])+4*(s.at(w[8:])+2*s.at(w[12:]))) << (n & 63)
	}
	for ; at+wordBytes <= len(words); at, n = at+wordBytes, n+1 {
		mask |= uint64(s.at(words[at:])) << (n & 63)
	}
	return mask
}
