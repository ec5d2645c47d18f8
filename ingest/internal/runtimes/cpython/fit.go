package cpython

import (
	"math"
	"slices"
	"time"
)

const (
	// loopFrameBytes is more than the C frame of an optimized evaluation loop takes.
	loopFrameBytes = 512
	// maxDelay is how old a sample may be to take frames as they are now. Later, the thread may well have gone on to wait.
	maxDelay = time.Millisecond
)

// fit returns the frames that go with a sample, root first, with their anchors.
//
// The thread has run on since. A loop whose record is in the stack copy as it is now was running then, and vouches for
// the loops outside it. What is left open is which frames the innermost such loop had. In order of preference, they are:
//
//  1. Those of this read or a recent one, if the copy shows that their leaf was running.
//  2. Those of now, for a fresh sample in the interpreter's own code with no further loop on its stack. They are a true
//     stack of the thread, and cutting them would move the time of every short function to its callers.
//  3. Only those that are known to have been there, so that a library never stands under a function that did not call it.
//
// Loops further in have returned since, so their frames can only come from recent reads.
func (r *reader) fit(t *thread, state threadState, stack *stackCopy) []frame {
	chain := r.chain
	fitting, proven := r.match(chain, state, stack)
	if !proven {
		// Native frames may fill the whole copy.
		if t.proven != state.pthread && state.tid != uint64(stack.TID) {
			return nil
		}
		return chain[:min(fitting, t.unchanged(chain, stack.Age))]
	}
	t.proven = state.pthread

	last := chain[fitting-1]
	inner := r.loopInside(last, stack)
	innermost := inner == 0
	known, shown := chain[:fitting], false
	if r.Minor >= firstWithInlinedCalls {
		var recalled []frame
		if !innermost {
			callers, _ := r.knownFrames(t, known, stack.above(inner))
			recalled = r.recallLoops(callers, last.anchor, stack)
		}
		if recalled != nil {
			known = recalled
		} else { // The inner record may be a leftover, so all of the copy counts.
			known, shown = r.knownFrames(t, known, stack)
		}
		known = r.withLiveCode(known, sharedFrames(known, chain))
	} else if !innermost {
		known = r.recall(known, state, stack)
	}
	if shown || !innermost || stack.Age > maxDelay || !r.interpreter.contain(stack.pc) {
		return known
	}
	r.copied = append(r.copied[:0], chain...)
	for i := fitting; i < len(chain); i++ {
		r.copied[i].anchor = last.anchor
	}
	return r.copied
}

// match anchors a chain. It returns how many frames belong to loops that the copy agrees with or does not reach, and whether it agrees with any.
func (r *reader) match(chain []frame, state threadState, stack *stackCopy) (fitting int, proven bool) {
	if r.Minor < firstWithCFrames {
		return r.anchorWhereHeld(chain, state, stack)
	}
	return r.matchRecords(chain, stack)
}

// recall adds the frames that have returned since the sample, from the recent chain that fits furthest.
// It is for versions with a loop for each frame. Those keep a function's frame for its next call, at the same address.
func (r *reader) recall(known []frame, state threadState, stack *stackCopy) []frame {
	best, certain := known, len(known)
	for _, earlier := range slices.Backward(r.recent.at(loopPlace{})) {
		if len(earlier) < len(best) || len(earlier) == len(known) || sharedFrames(known, earlier) < len(known) ||
			!stack.holds(only(earlier[len(known)].address), stack.end()) {
			continue
		}
		switch fitting, _ := r.match(earlier, state, stack); {
		case fitting > len(best):
			best, certain = earlier[:fitting], fitting
		case fitting == len(best):
			certain = min(certain, sharedFrames(best, earlier))
		}
	}
	return best[:certain]
}

// recallLoops adds the loops inside an anchor that have returned since the sample, as those of generators and properties soon do.
// It takes the innermost place where the copy agrees with recent chains, and what those chains have in common, or returns nil.
func (r *reader) recallLoops(known []frame, anchor uint64, stack *stackCopy) []frame {
	for _, place := range r.recent.between(stack.sp, anchor) {
		if !stack.covers(place.anchor, r.recordBytes()) || stack.at(place.anchor+r.linkField()) != place.link {
			continue
		}
		var best []frame
		certain := math.MaxInt
		for _, earlier := range slices.Backward(place.chains) {
			earlier = r.shownPart(earlier, known, stack)
			switch shared := sharedFrames(best, earlier); {
			case shared == len(earlier):
			case shared == len(best):
				best = earlier
			default:
				certain = min(certain, shared)
			}
		}
		if best != nil {
			return best[:min(certain, len(best))]
		}
	}
	return nil
}

// shownPart returns a recent chain up to the frame that its last loop was running at the sample.
// It returns nil unless the chain goes on from the known frames, and the copy shows each further loop with its caller running.
func (r *reader) shownPart(earlier, known []frame, stack *stackCopy) []frame {
	if sharedFrames(known, earlier) < len(known) {
		return nil
	}
	if fitting, _ := r.matchRecords(earlier, stack); fitting < len(earlier) {
		return nil
	}
	for i := max(len(known), 1); i < len(earlier); i++ {
		if earlier[i].first && stack.covers(earlier[i].anchor, r.Word) && !r.wasRunning(earlier[i-1], stack.above(earlier[i].anchor)) {
			return nil
		}
	}
	for anchor := earlier[len(earlier)-1].anchor; len(earlier) > len(known) && earlier[len(earlier)-1].anchor == anchor; {
		if r.wasRunning(earlier[len(earlier)-1], stack) {
			return earlier
		}
		earlier = earlier[:len(earlier)-1]
	}
	return nil
}

// withLiveCode cuts a chain at the first recalled frame whose code object has been freed since. Those before some index are not recalled.
func (r *reader) withLiveCode(chain []frame, recalled int) []frame {
	if recalled == len(chain) {
		return chain
	}
	r.copied = append(r.copied[:0], chain[recalled:]...)
	r.codes.resolve(r.copied)
	return chain[:recalled+sharedFrames(r.copied, chain[recalled:])]
}

// knownFrames narrows the last loop's frames to those that it had at the sample, and reports whether the copy settles that.
func (r *reader) knownFrames(t *thread, chain []frame, stack *stackCopy) (known []frame, shown bool) {
	anchor := chain[len(chain)-1].anchor
	outer := slices.IndexFunc(chain, func(f frame) bool { return f.anchor == anchor })
	steady := max(outer, min(t.unchanged(chain, stack.Age), t.steady))
	known = chain
	for len(known) > steady && !r.wasRunning(known[len(known)-1], stack) {
		known = known[:len(known)-1]
	}
	shown = len(known) > outer && r.wasRunning(known[len(known)-1], stack)
	if shown && r.interpreter.contain(stack.pc) {
		return known, shown
	}
	// A frame that has returned may show too, even for long. Where two chains disagree, only what they share is certain.
	certain := math.MaxInt
	for _, earlier := range slices.Backward(r.recent.at(chain[len(chain)-1].place())) {
		leaf, shared := earlier[len(earlier)-1], sharedFrames(known, earlier)
		if shared < max(outer, 1) || !r.wasRunning(leaf, stack) ||
			slices.ContainsFunc(known, func(f frame) bool { return sameFrame(f, leaf) }) {
			continue
		}
		if shared == len(known) {
			known, shown = earlier, true
		} else {
			certain = min(certain, shared)
		}
	}
	return known[:min(certain, len(known))], shown
}

// matchRecords is match for the versions whose loops keep a record on the stack.
func (r *reader) matchRecords(chain []frame, stack *stackCopy) (fitting int, proven bool) {
	recordBytes := r.recordBytes()
	for i, f := range chain {
		switch {
		case i > 0 && f.anchor == chain[i-1].anchor:
		case f.anchor < stack.sp || i > 0 && f.anchor >= chain[i-1].anchor:
			return i, proven
		case !stack.covers(f.anchor, recordBytes):
		case r.recordMatches(chain, i, stack):
			proven = true
		default:
			return i, proven
		}
	}
	return len(chain), proven
}

// recordBytes returns how much of a loop's record is looked at.
func (l *layout) recordBytes() uint64 {
	if l.Minor >= firstWithEntryFrames {
		return l.extent(l.FramePrevious, l.FrameState)
	}
	return l.extent(l.CFramePrevious, l.CFrameFrame)
}

// linkField returns where a loop's record has its link.
func (l *layout) linkField() uint64 {
	if l.Minor >= firstWithEntryFrames {
		return l.FramePrevious
	}
	return l.CFramePrevious
}

// recordMatches reports whether the copy shows the loop that begins with a frame, called from the frame before.
func (r *reader) recordMatches(chain []frame, i int, stack *stackCopy) bool {
	f := chain[i]
	if stack.at(f.anchor+r.linkField()) != f.link {
		return false
	}
	if r.Minor >= firstWithEntryFrames {
		return r.isEntryFrame(f.anchor, stack)
	}
	if r.Minor < firstWithInlinedCalls {
		return r.wasRunning(f, stack)
	}
	return i == 0 || !stack.covers(f.link+r.CFrameFrame, r.Word) || stack.at(f.link+r.CFrameFrame) == chain[i-1].address
}

func (r *reader) isEntryFrame(address uint64, stack *stackCopy) bool {
	return uint64(stack.Stack[address-stack.sp+r.FrameState]) == r.StateMark
}

// loopInside returns where the copy shows another loop that was called from a frame's, or 0.
func (r *reader) loopInside(f frame, stack *stackCopy) uint64 {
	switch {
	case r.Minor < firstWithCFrames:
		// Its own return address is one.
		if slot, ok := stack.highest(r.loop, f.link); ok && (r.loop.contain(stack.pc) || stack.holdsBelow(r.loop, slot)) {
			return slot
		}
	case r.Minor < firstWithEntryFrames:
		if slot, ok := stack.highest(only(f.anchor), f.anchor-min(f.anchor, loopFrameBytes/4)); ok && slot >= stack.sp+r.CFramePrevious {
			return slot - r.CFramePrevious
		}
	case stack.covers(f.anchor+r.FrameCode, r.Word):
		// All entry frames have the same code.
		code := only(stack.at(f.anchor + r.FrameCode))
		for slot, ok := stack.highest(code, f.anchor); ok; slot, ok = stack.highest(code, slot) {
			if entry := slot - r.FrameCode; stack.covers(entry, r.FrameState+1) && r.isEntryFrame(entry, stack) {
				return entry
			}
		}
	}
	return 0
}

// wasRunning reports whether a frame's loop held both the frame and a place in its bytecode, as it does for the one that it runs.
func (r *reader) wasRunning(f frame, stack *stackCopy) bool {
	limit := f.anchor + loopFrameBytes
	if current := f.anchor + r.CFrameFrame; r.Minor == firstWithInlinedCalls && stack.covers(current, r.Word) && stack.at(current) != f.address {
		return false
	}
	return stack.holds(only(f.address), limit) && stack.holds(f.code.bytecode, limit)
}
