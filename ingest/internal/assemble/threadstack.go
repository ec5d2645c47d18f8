package assemble

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// A thread may return and come back by another path between two samples, and leave the same bytes
// in the part of its stack that both copies hold. So one overlap proves nothing. What counts is
// the record of a place in the stack: it was seen many times, and the same calls always lay above it.
//
// An overlap is counted in blocks that hold a code address. Where a short one has had several
// callers, as amid the stale words of a buffer, a longer one may still tell them apart.
var overlapSizes = [...]struct {
	blocks int
	// sightings is how many samples must have shown what lies above.
	sightings uint8
}{{minOverlapBlocks, 8}, {6, 12}, {12, 12}}

const minOverlapBlocks = 3

// What an entry costs, with its share of its table and of spare room.
const (
	bytesPerThread  = 160
	bytesPerOverlap = 176
	bytesPerWord    = 24
)

// stackWord is a word that scrubbing keeps.
type stackWord struct {
	// place is its address, with bit 0 set if the value is a code address.
	place, value uint64
}

func (w stackWord) address() uint64 { return w.place &^ 1 }

func (w stackWord) isCode() bool { return w.place&1 != 0 }

func appendStackWords(words []stackWord, blocks []*block, wordBytes int) []stackWord {
	for _, b := range blocks {
		if cap(words) < len(words)+len(b.kept) { // Doubling copies less than append would.
			words = slices.Grow(words, len(words)+len(b.kept))
		}
		for _, kept := range b.kept {
			words = append(words, stackWord{b.address + uint64(int(kept.Slot)*wordBytes) | b.codeSlots>>(kept.Slot&63)&1, kept.Value})
		}
	}
	return words
}

// sighting is what one sample shows above an overlap, up to the end of the next block with a code address.
type sighting struct {
	blocks    []*block
	wordBytes int
	// next stands for that block.
	next fingerprint
}

func (s sighting) hashWords() (hash uint64) {
	for _, b := range s.blocks {
		hash += b.hashKept()
	}
	return hash
}

// continuation is a sighting that is remembered. Its words lie from start to end in those of one of a thread's tables.
type continuation struct {
	start, end int32
	// shared says that they are those of the table by calls.
	shared bool
	next   fingerprint
}

// overlapTable holds something for the fingerprints of overlaps.
type overlapTable[V any] struct {
	dense.Table[uint64, V]
	words []stackWord
}

func (o *overlapTable[V]) find(overlap uint64) *V {
	if place, found := o.Find(overlap, overlap); found {
		return &o.Values[place]
	}
	return nil
}

func (o *overlapTable[V]) remember(above sighting) continuation {
	start := len(o.words)
	o.words = appendStackWords(o.words, above.blocks, above.wordBytes)
	return continuation{start: int32(start), end: int32(len(o.words)), next: above.next}
}

func (o *overlapTable[V]) size() int { return bytesPerOverlap*len(o.Keys) + bytesPerWord*len(o.words) }

// overlapRecord is what the overlaps with the same code addresses have led to.
type overlapRecord struct {
	continuation
	wordsHash uint64
	// sightings counts samples, and repeats those among them whose exact bytes were known. Both stop at what is enough.
	sightings, repeats uint8
	// callersDiffer says that different calls lay above. The other two say that even above equal bytes, the calls or the data differed.
	callersDiffer, callersDifferAboveEqualBytes, dataDiffersAboveEqualBytes bool
}

// threadStack is what a thread's samples have shown of its stack.
type threadStack struct {
	pid uint32
	// lowestEnd and highestEnd bound where its copies have ended.
	lowestEnd, highestEnd uint64
	// time is that of its last sample.
	time uint64

	byCalls overlapTable[overlapRecord]
	byBytes overlapTable[continuation]
}

func (t *threadStack) size() int { return bytesPerThread + t.byCalls.size() + t.byBytes.size() }

func (t *threadStack) wordsOf(c *continuation) []stackWord {
	if c.shared {
		return t.byCalls.words[c.start:c.end]
	}
	return t.byBytes.words[c.start:c.end]
}

// observe records what one sample shows above some blocks.
func (t *threadStack) observe(below []fingerprint, above sighting) {
	for _, size := range overlapSizes {
		if len(below) < size.blocks || !t.record(overlapOf(below, size.blocks), above, size.sightings).callersDiffer {
			return
		}
	}
}

// overlapOf returns the fingerprint of the last n blocks.
func overlapOf(blocks []fingerprint, n int) (overlap fingerprint) {
	for _, b := range blocks[len(blocks)-n:] {
		overlap = fingerprint{overlap.exact + b.exact, overlap.calls + b.calls}
	}
	return overlap
}

func (t *threadStack) record(overlap fingerprint, above sighting, enough uint8) *overlapRecord {
	place, isNew := t.byCalls.Place(overlap.calls, overlap.calls)
	record := &t.byCalls.Values[place]
	if isNew {
		record.continuation = t.byCalls.remember(above)
		record.shared, record.wordsHash = true, above.hashWords()
	}
	record.sightings = min(record.sightings+1, enough)
	record.callersDiffer = record.callersDiffer || record.next.calls != above.next.calls

	place, isNew = t.byBytes.Place(overlap.exact, overlap.exact)
	switch known := &t.byBytes.Values[place]; {
	case isNew && above.hashWords() == record.wordsHash:
		*known = continuation{record.start, record.end, true, above.next}
	case isNew:
		*known = t.byBytes.remember(above)
	case known.next.calls != above.next.calls:
		record.callersDifferAboveEqualBytes = true
	default:
		record.repeats = min(record.repeats+1, enough)
		record.dataDiffersAboveEqualBytes = record.dataDiffersAboveEqualBytes || known.next.exact != above.next.exact
	}
	return record
}

// appendAbove appends the words above a sample's blocks, and the blocks that hold
// them, for as long as the thread's samples leave no doubt about them.
func (t *threadStack) appendAbove(words []stackWord, blocks []fingerprint, maxWords int) ([]stackWord, []fingerprint) {
	if t.byBytes.find(overlapOf(blocks, minOverlapBlocks).exact) == nil {
		return words, blocks
	}
	for dataIsKnown := true; len(words) < maxWords; {
		var above *continuation
		if above, dataIsKnown = t.above(blocks, dataIsKnown); above == nil {
			break
		}
		words, blocks = append(words, t.wordsOf(above)...), append(blocks, above.next)
	}
	return words, blocks
}

// above returns what lies above some blocks, or nil if that is in doubt.
// Data tells callers apart only while it is known, by following from the sample's own bytes.
func (t *threadStack) above(blocks []fingerprint, dataIsKnown bool) (_ *continuation, dataIsStillKnown bool) {
	for _, size := range overlapSizes {
		if len(blocks) < size.blocks {
			break
		}
		overlap := overlapOf(blocks, size.blocks)
		record := t.byCalls.find(overlap.calls)
		if record == nil || record.sightings < size.sightings {
			break
		}
		exact := t.byBytes.find(overlap.exact)
		dataDecides := !record.callersDifferAboveEqualBytes && record.repeats >= size.sightings
		if exact != nil && dataIsKnown && (!record.callersDiffer || dataDecides) {
			return exact, !record.dataDiffersAboveEqualBytes
		}
		if !record.callersDiffer {
			return &record.continuation, false
		}
	}
	return nil, false
}

// shrink forgets until the thread takes at most limit bytes. A record goes only whole, so doubts never go before the sightings do.
func (t *threadStack) shrink(limit int) {
	if t.size() <= limit {
		return
	}
	if t.byBytes = (overlapTable[continuation]{}); t.size() > limit/2 {
		t.byCalls = overlapTable[overlapRecord]{}
	}
}
