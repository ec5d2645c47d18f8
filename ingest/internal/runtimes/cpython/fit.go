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
	innermost := !r.hasLoopInside(last, stack)
	known, shown := chain[:fitting], false
	if r.Minor >= firstWithInlinedCalls {
		known, shown = r.knownFrames(t, known, stack)
	} else if !innermost {
		known = r.recall(known, state, stack)
	}
	if shown || !innermost || stack.Age > maxDelay || !r.interpreter.contain(stack.pc) {
		return known
	}
	r.shifted = append(r.shifted[:0], chain...)
	for i := fitting; i < len(chain); i++ {
		r.shifted[i].anchor = last.anchor
	}
	return r.shifted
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
	for _, earlier := range slices.Backward(r.recent) {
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
	for _, earlier := range slices.Backward(r.recent) {
		leaf, shared := earlier[len(earlier)-1], sharedFrames(known, earlier)
		if leaf.anchor != anchor || shared < max(outer, 1) || !r.wasRunning(leaf, stack) ||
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
	recordBytes := r.extent(r.CFramePrevious, r.CFrameFrame)
	if r.Minor >= firstWithEntryFrames {
		recordBytes = r.extent(r.FramePrevious, r.FrameState)
	}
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

// recordMatches reports whether the copy shows the loop that begins with a frame, called from the frame before.
func (r *reader) recordMatches(chain []frame, i int, stack *stackCopy) bool {
	f := chain[i]
	if r.Minor >= firstWithEntryFrames {
		return r.isEntryFrame(f.anchor, stack) && stack.at(f.anchor+r.FramePrevious) == f.link
	}
	if stack.at(f.anchor+r.CFramePrevious) != f.link {
		return false
	}
	if r.Minor < firstWithInlinedCalls {
		return r.wasRunning(f, stack)
	}
	return i == 0 || !stack.covers(f.link+r.CFrameFrame, r.Word) || stack.at(f.link+r.CFrameFrame) == chain[i-1].address
}

func (r *reader) isEntryFrame(address uint64, stack *stackCopy) bool {
	return uint64(stack.Stack[address-stack.sp+r.FrameState]) == r.StateMark
}

// hasLoopInside reports whether the copy shows another loop that was called from a frame's.
func (r *reader) hasLoopInside(f frame, stack *stackCopy) bool {
	switch {
	case r.Minor < firstWithCFrames:
		// Its own return address is one.
		slot, ok := stack.highest(r.loop, f.link)
		return ok && (r.loop.contain(stack.pc) || stack.holdsBelow(r.loop, slot))
	case r.Minor < firstWithEntryFrames:
		slot, ok := stack.highest(only(f.anchor), f.anchor-min(f.anchor, loopFrameBytes/4))
		return ok && slot >= stack.sp+r.CFramePrevious
	}
	// All entry frames have the same code.
	if !stack.covers(f.anchor+r.FrameCode, r.Word) {
		return false
	}
	code := only(stack.at(f.anchor + r.FrameCode))
	for slot, ok := stack.highest(code, f.anchor); ok; slot, ok = stack.highest(code, slot) {
		if entry := slot - r.FrameCode; stack.covers(entry, r.FrameState+1) && r.isEntryFrame(entry, stack) {
			return true
		}
	}
	return false
}

// wasRunning reports whether a frame's loop held both the frame and a place in its bytecode, as it does for the one that it runs.
func (r *reader) wasRunning(f frame, stack *stackCopy) bool {
	limit := f.anchor + loopFrameBytes
	if current := f.anchor + r.CFrameFrame; r.Minor == firstWithInlinedCalls && stack.covers(current, r.Word) && stack.at(current) != f.address {
		return false
	}
	return stack.holds(only(f.address), limit) && stack.holds(f.code.bytecode, limit)
}
