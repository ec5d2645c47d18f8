package v8

import (
	"bytes"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxOuterBytes bounds the stack that is read beyond a sample's copy.
	maxOuterBytes = 128 << 10
	// overlapBytes holds a few frames, with their functions, arguments and places in the bytecode.
	overlapBytes = 512
	// maxOuterDelay is how old a sample may be to get outer frames. Frames that have returned stay in memory for a while.
	maxOuterDelay = 50 * time.Millisecond
)

// outerKey is a site at one call.
type outerKey struct {
	site *runtimes.Site
	pc   uint64
}

// outerRecords returns the frames beyond the copy, innermost first, and extends r.stack over them.
//
// They are read from the running thread. They cannot have changed unless it has returned from all frames in the copy,
// so they count only if the end of the copy is still the same afterwards.
func (r *reader) outerRecords(fp uint64, age time.Duration) (outer []record) {
	copied := r.stack
	limit := copied.limit()
	for fp >= copied.sp && fp+wordBytes <= limit && copied.word(fp) > fp && copied.word(fp) <= limit {
		fp = copied.word(fp)
	}
	// A copy that reaches the root has no such link.
	if age > maxOuterDelay || len(copied.data) < overlapBytes || fp < copied.sp || fp+wordBytes <= limit && copied.word(fp) <= limit {
		return nil
	}
	r.extended = append(r.extended[:0], copied.data...)
	for len(outer) < runtimes.MaxFrames && fp < limit+maxOuterBytes && r.extendStack(fp+2*wordBytes) {
		caller := record{r.stack.word(fp), r.stack.callAddress(r.stack.word(fp + wordBytes))}
		if caller.fp <= fp || caller.fp >= limit+maxOuterBytes || caller.fp%wordBytes != 0 {
			break
		}
		outer, fp = append(outer, caller), caller.fp
	}
	var now [overlapBytes]byte
	if len(outer) == 0 || !r.read(limit-overlapBytes, now[:]) || !bytes.HasSuffix(copied.data, now[:]) {
		r.stack = copied
		return nil
	}
	return outer
}

// extendStack reads the stack up to an address, and reports whether it could. It goes by pages, since the stack may end at any.
func (r *reader) extendStack(limit uint64) bool {
	start, had := r.stack.limit(), len(r.extended)
	if limit <= start {
		return true
	}
	size := int((limit+pageBytes-1)&^(pageBytes-1) - start)
	r.extended = slices.Grow(r.extended, size)[:had+size]
	if !r.read(start, r.extended[had:]) {
		return false
	}
	r.stack.data = r.extended
	return true
}

// offerOuter offers a frame beyond the copy. A worker may know only its return address, so the site fits that alone.
func (r *reader) offerOuter(frame record) {
	first := len(r.frames)
	r.offerCaller(frame)
	var site *runtimes.Site
	if len(r.frames) > first {
		site = r.frames[len(r.frames)-1].Site
	} else if b := r.builtinsAt(frame.pc); b != nil && r.stack.closure(frame.fp) != 0 {
		site = b.everyFrame // Interpreted frames share their return address, so one without an offer would take its caller's.
	} else {
		return
	}
	key := outerKey{site, frame.pc}
	if r.outerSites[key] == nil {
		r.outerSites[key] = &runtimes.Site{Start: frame.pc, Limit: frame.pc + 1, Anchor: batch.Anchor_ANCHOR_WITHIN, Lines: site.Lines, Rule: site.Rule}
		r.cachedBytes += entryBytes
	}
	r.frames = append(r.frames[:first], runtimes.Frame{Site: r.outerSites[key], Anchor: frame.fp})
}
