package cpython

import "slices"

// startsTried is how many frames are tried as the outermost in the stack copy.
const startsTried = 4

// anchorWhereHeld is match for 3.9, whose loops keep no record. It goes by where the copy holds the frames' addresses.
//
// The copy may not reach the root, and may hold stale addresses. So the frames that it holds
// highest are each tried as its outermost, and the one that accounts for the most frames is taken.
func (r *reader) anchorWhereHeld(chain []frame, state threadState, stack *stackCopy) (fitting int, proven bool) {
	starts := []int{len(chain)}
	if stack.holds(only(state.address), stack.end()) {
		starts = r.heldHighest(chain, stack)
		slices.Sort(starts)
	}
	outside := 0
	for _, start := range starts {
		if reach := r.matchLoops(chain, start, stack); reach > fitting && (reach > start || start == len(chain)) {
			outside, fitting = start, reach
		}
	}
	r.matchLoops(chain, outside, stack)
	for i := range outside {
		chain[i].anchor = stack.end() + uint64(outside-i)
	}
	// A loop holds its frame, so the lowest copy of the address is in or below the loop's C frame.
	// Anchored there, in order, each frame takes the next loop that the worker comes to.
	outer := stack.end() + 1
	for i := outside; i < fitting; i++ {
		f := &chain[i]
		lowest, _ := stack.lowest(only(f.address), stack.end())
		outer = min(max(lowest, stack.sp+uint64(fitting-1-i)), outer-1)
		f.anchor = outer
	}
	return fitting, fitting > outside
}

// heldHighest returns the first few frames that the copy holds from its top down, and none after the root.
func (r *reader) heldHighest(chain []frame, stack *stackCopy) (frames []int) {
	index := make(map[uint64]int, len(chain))
	for i, f := range chain {
		index[f.address] = i
	}
	for slot := stack.slotsBelow(stack.end()); slot > 0 && len(frames) < startsTried && !slices.Contains(frames, 0); slot-- {
		if i, ok := index[r.word(stack.Stack, (slot-1)*r.Word)]; ok && !slices.Contains(frames, i) {
			frames = append(frames, i)
		}
	}
	return frames
}

// matchLoops returns the first frame, from some frame on, that the copy has no loop for.
//
// Going down the stack, a loop shows as its frame's address, which its caller holds, and then as a place in its
// bytecode, and as a return address or the sample's own address. The slot of the first becomes the frame's link.
func (r *reader) matchLoops(chain []frame, start int, stack *stackCopy) int {
	limit := stack.end()
	for i := start; i < len(chain); i++ {
		f := &chain[i]
		var ok bool
		if f.link, ok = stack.highest(only(f.address), limit); !ok || !stack.holds(f.code.bytecode, f.link) {
			return i
		}
		if limit, ok = stack.highest(r.loop, f.link); !ok {
			if limit = stack.sp; !r.loop.contain(stack.pc) {
				return i
			}
		}
	}
	return len(chain)
}
