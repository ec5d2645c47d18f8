package assemble

import "slices"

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

// What an entry costs, with its share of its map.
const (
	bytesPerThread  = 160
	bytesPerOverlap = 176
	bytesPerWord    = 24
)

// stackWord is a word that scrubbing keeps.
type stackWord struct {
	address, value uint64
	isCode         bool
}

// fingerprint stands for some blocks at their addresses: exact for all their bytes, and calls for their code addresses alone.
type fingerprint struct{ exact, calls uint64 }

// continuation is what lay above an overlap, up to the end of the next block with a code address.
type continuation struct {
	words []stackWord
	// next stands for that block.
	next fingerprint
}

// overlapRecord is what the overlaps with the same code addresses have led to.
type overlapRecord struct {
	continuation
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

	byCalls map[uint64]*overlapRecord
	byBytes map[uint64]continuation
	// The memory of the two maps.
	byCallsSize, byBytesSize int
}

func (t *threadStack) size() int { return bytesPerThread + t.byCallsSize + t.byBytesSize }

// observe records what one sample shows above some blocks. It does not keep above.words.
func (t *threadStack) observe(below []fingerprint, above continuation) {
	for _, size := range overlapSizes {
		if len(below) < size.blocks || !t.record(overlapOf(below, size.blocks), above, size.sightings).callersDiffer {
			return
		}
	}
}

// overlapOf returns the fingerprint of the last n blocks.
func overlapOf(blocks []fingerprint, n int) (overlap fingerprint) {
	for _, b := range blocks[len(blocks)-n:] {
		overlap = fingerprint{mix(overlap.exact, b.exact), mix(overlap.calls, b.calls)}
	}
	return overlap
}

func (t *threadStack) record(overlap fingerprint, above continuation, enough uint8) *overlapRecord {
	if t.byCalls == nil {
		t.byCalls = map[uint64]*overlapRecord{}
	}
	if t.byBytes == nil {
		t.byBytes = map[uint64]continuation{}
	}
	record := t.byCalls[overlap.calls]
	if record == nil {
		record = &overlapRecord{continuation: continuation{slices.Clone(above.words), above.next}}
		t.byCalls[overlap.calls] = record
		t.byCallsSize += bytesPerOverlap + bytesPerWord*len(above.words)
	}
	record.sightings = min(record.sightings+1, enough)
	record.callersDiffer = record.callersDiffer || record.next.calls != above.next.calls

	switch known, found := t.byBytes[overlap.exact]; {
	case !found && slices.Equal(above.words, record.words):
		t.byBytes[overlap.exact] = continuation{record.words, above.next}
		t.byBytesSize += bytesPerOverlap
	case !found:
		t.byBytes[overlap.exact] = continuation{slices.Clone(above.words), above.next}
		t.byBytesSize += bytesPerOverlap + bytesPerWord*len(above.words)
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
	if _, found := t.byBytes[overlapOf(blocks, minOverlapBlocks).exact]; !found {
		return words, blocks
	}
	for dataIsKnown := true; len(words) < maxWords; {
		var above continuation
		if above, dataIsKnown = t.above(blocks, dataIsKnown); above.words == nil {
			break
		}
		words, blocks = append(words, above.words...), append(blocks, above.next)
	}
	return words, blocks
}

// above returns what lies above some blocks, or no words if that is in doubt.
// Data tells callers apart only while it is known, by following from the sample's own bytes.
func (t *threadStack) above(blocks []fingerprint, dataIsKnown bool) (_ continuation, dataIsStillKnown bool) {
	for _, size := range overlapSizes {
		if len(blocks) < size.blocks {
			break
		}
		overlap := overlapOf(blocks, size.blocks)
		record := t.byCalls[overlap.calls]
		if record == nil || record.sightings < size.sightings {
			break
		}
		exact, found := t.byBytes[overlap.exact]
		dataDecides := !record.callersDifferAboveEqualBytes && record.repeats >= size.sightings
		if found && dataIsKnown && (!record.callersDiffer || dataDecides) {
			return exact, !record.dataDiffersAboveEqualBytes
		}
		if !record.callersDiffer {
			return record.continuation, false
		}
	}
	return continuation{}, false
}

// shrink forgets until the thread takes at most limit bytes. A record goes only whole, so doubts never go before the sightings do.
func (t *threadStack) shrink(limit int) {
	if t.size() <= limit {
		return
	}
	if t.byBytes, t.byBytesSize = nil, 0; t.size() > limit/2 {
		t.byCalls, t.byCallsSize = nil, 0
	}
}
