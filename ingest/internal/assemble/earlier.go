package assemble

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/format/statecode"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// Bounds on what is remembered, of all threads and of one. A stack of 64 KiB takes about 50 KiB.
	maxRememberedBytes       = 2 << 20
	maxRememberedThreadBytes = 1 << 20
	// Bounds on what one sample takes from earlier ones.
	maxEarlierWords        = 8192
	maxEarlierEncodedBytes = 32 << 10
)

// earlierStacks supplies the stack words above a sample's copy from the same thread's earlier samples.
// It holds nothing of a batch, so where batches are cut makes no difference.
type earlierStacks struct {
	threads map[uint32]*threadStack
	size    int

	// The rest is working memory for one sample.
	words, above []stackWord
	// blocks are the whole, aligned blocks that hold a code address, and blockEnds counts the words up to the end of each.
	blocks    []fingerprint
	blockEnds []int
	encoded   []batch.Word
}

// forget drops a thread that began, ended or ran another program.
func (e *earlierStacks) forget(tid uint32) {
	if t := e.threads[tid]; t != nil {
		e.size -= t.size()
		delete(e.threads, tid)
	}
}

// addEarlierWords fills the columns of earlier words for the sample whose state was just added.
func (a *Assembler) addEarlierWords(event *perfevent.Event, time uint64) {
	pending, s := &a.pending, &a.sample
	c := pending.columns
	before := len(c.EarlierWords)
	hasCopy := c.StateSizes[len(c.StateSizes)-1] > 0 && len(s.Stack) > 0 && a.scrub.registers.Has(pending.arch.SP())
	if hasCopy && event.SampleType&perfevent.SampleTID != 0 {
		c.EarlierWords = a.earlier.appendWords(c.EarlierWords, &a.scrub, pending, s, time)
		a.earlier.evict()
	}
	c.EarlierSizes = append(c.EarlierSizes, uint32(len(c.EarlierWords)-before))
	pending.bytes += len(c.EarlierWords) - before
}

// appendWords learns from a sample, and appends what lies above its copy, if anything is known.
func (e *earlierStacks) appendWords(dst []byte, scrub *scrubber, pending *pendingBatch, s *perfevent.Sample, time uint64) []byte {
	wordBytes := pending.arch.WordBytes()
	sp, stack := scrub.registers.Values[pending.arch.SP()], s.Stack[:min(len(s.Stack), batch.MaxStackBytes)&^(wordBytes-1)]
	end := sp + uint64(len(stack))
	if sp%uint64(wordBytes) != 0 || end < sp {
		return dst
	}
	t := e.thread(s, end)
	// One sample comes once for each counter of its group.
	isRepeat := time != 0 && t.time == time
	t.time, t.lowestEnd, t.highestEnd = time, min(t.lowestEnd, end), max(t.highestEnd, end)
	// Most threads' copies all end at the top of the stack, or near each other. They cost no more than this.
	if t.highestEnd-t.lowestEnd <= uint64(len(stack)/8) {
		return dst
	}
	if e.read(scrub, pending, stack, sp); len(e.blocks) < minOverlapBlocks {
		return dst
	}
	e.size -= t.size()
	for i := minOverlapBlocks; i < len(e.blocks) && !isRepeat; i++ {
		t.observe(e.blocks[:i], continuation{e.words[e.blockEnds[i-1]:e.blockEnds[i]], e.blocks[i]})
	}
	t.shrink(maxRememberedThreadBytes)
	e.size += t.size()

	e.above, e.blocks = t.appendAbove(e.above[:0], e.blocks, maxEarlierWords)
	inCopy, _ := slices.BinarySearchFunc(e.above, end, func(w stackWord, address uint64) int { return cmp.Compare(w.address, address) })
	if inCopy == len(e.above) || !sameCalls(e.above[:inCopy], e.words[e.blockEnds[len(e.blockEnds)-1]:]) {
		return dst
	}
	return e.encode(dst, pending, e.above[inCopy:], end)
}

func (e *earlierStacks) thread(s *perfevent.Sample, end uint64) *threadStack {
	t := e.threads[s.TID]
	if t == nil || t.pid != s.PID {
		if e.forget(s.TID); e.threads == nil {
			e.threads = map[uint32]*threadStack{}
		}
		t = &threadStack{pid: s.PID, lowestEnd: end, highestEnd: end}
		e.threads[s.TID], e.size = t, e.size+t.size()
	}
	return t
}

// evict forgets the threads that were sampled longest ago, once there are too many.
func (e *earlierStacks) evict() {
	if e.size <= maxRememberedBytes {
		return
	}
	oldestFirst := slices.SortedFunc(maps.Keys(e.threads), func(a, b uint32) int {
		return cmp.Or(cmp.Compare(e.threads[a].time, e.threads[b].time), cmp.Compare(a, b))
	})
	for _, tid := range oldestFirst {
		if e.forget(tid); e.size <= maxRememberedBytes*3/4 {
			return
		}
	}
}

// read fills e.words and e.blocks from a copy, from its first aligned block on.
func (e *earlierStacks) read(scrub *scrubber, pending *pendingBatch, stack []byte, sp uint64) {
	wordBytes := pending.arch.WordBytes()
	blockBytes := blockWords * wordBytes
	e.words, e.blocks, e.blockEnds = e.words[:0], e.blocks[:0], e.blockEnds[:0]
	afterCode := false
	for at := int(-sp & uint64(blockBytes-1)); at < len(stack); at += blockBytes {
		raw, address := stack[at:min(at+blockBytes, len(stack))], sp+uint64(at)
		if scrub.keepPointers(pending, raw, wordBytes); pending.arch == batch.Arch_ARCH_ARM {
			afterCode = scrub.keepThumbBits(raw, afterCode)
		}
		calls, hasCode := uint64(0), false
		for _, kept := range scrub.kept {
			word := stackWord{address: address + uint64(int(kept.Slot)*wordBytes), value: kept.Value}
			if word.isCode = scrub.dataOnly.bit(word.value) == 0 && pending.touchUser(word.value, true); word.isCode {
				calls, hasCode = mix(mix(calls, word.address), word.value), true
			}
			e.words = append(e.words, word)
		}
		if hasCode && len(raw) == blockBytes {
			e.blocks, e.blockEnds = append(e.blocks, fingerprint{mix(xxh3.Hash(raw), calls), calls}), append(e.blockEnds, len(e.words))
		}
	}
}

// mix adds a word to a hash.
func mix(hash, word uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	hash = (hash ^ word) * goldenRatio
	hash = (hash ^ hash>>32) * goldenRatio
	return hash ^ hash>>29
}

// sameCalls reports whether two lists have the same code addresses in the same places. It overwrites both.
func sameCalls(a, b []stackWord) bool {
	isData := func(w stackWord) bool { return !w.isCode }
	return slices.Equal(slices.DeleteFunc(a, isData), slices.DeleteFunc(b, isData))
}

// encode appends words that lie from start on, as Samples.EarlierWords holds them, and lists their code in the batch.
func (e *earlierStacks) encode(dst []byte, pending *pendingBatch, words []stackWord, start uint64) []byte {
	wordBytes := uint64(pending.arch.WordBytes())
	e.encoded = e.encoded[:0]
	for _, word := range words {
		if word.address < start || word.address-start >= statecode.MaxEarlierBytes || word.isCode && !pending.touchUser(word.value, true) {
			break
		}
		e.encoded = append(e.encoded, batch.Word{Slot: uint32((word.address - start) / wordBytes), Value: word.value})
	}
	if len(e.encoded) == 0 {
		return dst
	}
	extended := binary.AppendUvarint(dst, uint64(e.encoded[len(e.encoded)-1].Slot)+1)
	extended, _ = statecode.AppendWords(extended, e.encoded, start, wordBytes, statecode.Cursor{Next: start})
	if len(extended)-len(dst) > maxEarlierEncodedBytes {
		return dst
	}
	return extended
}
