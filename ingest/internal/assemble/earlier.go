package assemble

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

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
	above, rest []stackWord
	// prints stand for the whole, aligned blocks that hold a code address. ends counts the aligned blocks up to the end of each.
	prints  []fingerprint
	ends    []int
	encoded []batch.Word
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
	sp, copied := scrub.registers.Values[pending.arch.SP()], uint64(min(len(s.Stack), batch.MaxStackBytes)&^(wordBytes-1))
	end := sp + copied
	if sp%uint64(wordBytes) != 0 || end < sp {
		return dst
	}
	t := e.thread(s, end)
	// One sample comes once for each counter of its group.
	isRepeat := time != 0 && t.time == time
	t.time, t.lowestEnd, t.highestEnd = time, min(t.lowestEnd, end), max(t.highestEnd, end)
	// Most threads' copies all end at the top of the stack, or near each other. They cost no more than this.
	if t.highestEnd-t.lowestEnd <= copied/8 {
		return dst
	}
	if e.findCode(scrub, pending); len(e.prints) < minOverlapBlocks {
		return dst
	}
	e.size -= t.size()
	for i := minOverlapBlocks; i < len(e.prints) && !isRepeat; i++ {
		t.observe(e.prints[:i], sighting{scrub.aligned[e.ends[i-1]:e.ends[i]], wordBytes, e.prints[i]})
	}
	t.shrink(maxRememberedThreadBytes)
	e.size += t.size()

	e.above, e.prints = t.appendAbove(e.above[:0], e.prints, maxEarlierWords)
	inCopy, _ := slices.BinarySearchFunc(e.above, end, func(w stackWord, address uint64) int { return cmp.Compare(w.address(), address) })
	if inCopy == len(e.above) {
		return dst
	}
	if e.rest = appendStackWords(e.rest[:0], scrub.aligned[e.ends[len(e.ends)-1]:], wordBytes); !sameCalls(e.above[:inCopy], e.rest) {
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

// findCode fills e.prints and e.ends from the copy that was just scrubbed.
func (e *earlierStacks) findCode(scrub *scrubber, pending *pendingBatch) {
	e.prints, e.ends = e.prints[:0], e.ends[:0]
	for i, b := range scrub.aligned {
		if b.codeSlots != 0 && b != &scrub.tail {
			e.prints, e.ends = append(e.prints, b.fingerprint(pending.arch.WordBytes(), pending.signature)), append(e.ends, i+1)
		}
	}
}

// sameCalls reports whether two lists have the same code addresses in the same places. It overwrites both.
func sameCalls(a, b []stackWord) bool {
	isData := func(w stackWord) bool { return !w.isCode() }
	return slices.Equal(slices.DeleteFunc(a, isData), slices.DeleteFunc(b, isData))
}

// encode appends words that lie from start on, as Samples.EarlierWords holds them, and lists their code in the batch.
func (e *earlierStacks) encode(dst []byte, pending *pendingBatch, words []stackWord, start uint64) []byte {
	wordBytes := uint64(pending.arch.WordBytes())
	e.encoded = e.encoded[:0]
	for _, word := range words {
		if word.address() < start || word.address()-start >= statecode.MaxEarlierBytes || word.isCode() && !pending.touchUser(word.value, true) {
			break
		}
		e.encoded = append(e.encoded, batch.Word{Slot: uint32((word.address() - start) / wordBytes), Value: word.value})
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
