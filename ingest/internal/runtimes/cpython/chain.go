package cpython

import "slices"

const (
	// maxChain bounds the frames that are followed. Python's own limit is 1,000, unless a program raises it.
	maxChain = 4096
	// readAttempts is how often a chain that changed while it was read is read again.
	readAttempts = 4
	// unitBytes is the size of an instruction, and of a cache entry.
	unitBytes = 2
)

// position tells a frame from others, and from itself at another instruction.
type position struct{ address, codeAddress, instruction uint64 }

// frame is a Python frame.
type frame struct {
	position
	// marked is what the layout's StateMark says.
	marked bool
	// first says that C code called it, so that it is the outermost frame of an evaluation loop.
	first bool
	// anchor is the address of its loop's CFrame or entry frame, and link is that record's pointer to the one before.
	anchor, link uint64

	code *code
	// unit is the index of its instruction in the bytecode, or -1 before the first.
	unit int
}

// readChain leaves in r.chain the frames of a thread, as far from the root as each can have called the next.
func (r *reader) readChain(t *thread, state threadState) {
	for attempt := 1; ; attempt++ {
		r.snapshot.take(t.blocks)
		whole := r.walk(state)
		t.blocks = r.snapshot.used(t.blocks[:0])
		last := attempt == readAttempts
		if !whole {
			r.chain = r.chain[:0]
		}
		if !last && (!whole || r.snapshot.late) {
			continue
		}
		r.codes.resolve(r.chain)
		sound := r.soundFrames()
		if last || sound == len(r.chain) {
			r.chain = r.chain[:sound]
			return
		}
	}
}

// walk follows the chain in the snapshot, and reports whether it came to the root.
func (r *reader) walk(state threadState) bool {
	r.chain, r.cframes = r.chain[:0], r.cframes[:0]
	if r.pointer(state.address+r.ThreadPthread) != state.pthread {
		return true // The state was freed, so it has no frames.
	}
	var address uint64
	if r.Minor < firstWithInlinedCalls || r.Minor >= firstDescribed {
		address = r.pointer(state.address + r.ThreadFrame)
	} else {
		address = r.pointer(r.pointer(state.address+r.ThreadCFrame) + r.CFrameFrame)
	}
	for ; address != 0 && len(r.chain) < maxChain; address = r.pointer(address + r.FramePrevious) {
		r.chain = append(r.chain, r.frameAt(address))
	}
	slices.Reverse(r.chain)

	whole := address == 0
	switch {
	case r.Minor >= firstWithEntryFrames:
		whole = whole && r.anchorAtEntryFrames()
	case r.Minor >= firstWithInlinedCalls:
		whole = whole && r.listCFrames(state) && r.anchorAtCurrentFrames()
	case r.Minor >= firstWithCFrames:
		whole = whole && r.listCFrames(state) && r.anchorInOrder()
	}
	if r.Minor < firstWithInlinedCalls && len(r.chain) > 0 {
		// A generator that has yielded has no caller, so it looks like the root.
		whole = whole && r.chain[0].marked
	}
	return whole && !r.snapshot.failed
}

func (r *reader) pointer(address uint64) uint64 { return r.snapshot.uint(address, r.Word) }

func (r *reader) frameAt(address uint64) frame {
	instructionBytes := r.Word
	if r.Minor < firstWithInlinedCalls {
		instructionBytes = 4
	}
	f := frame{marked: r.snapshot.uint(address+r.FrameState, 1) == r.StateMark}
	f.position = position{address, r.pointer(address+r.FrameCode) &^ r.ReferenceTags, r.snapshot.uint(address+r.FrameInstruction, instructionBytes)}
	return f
}

// anchorAtEntryFrames takes the entry frames out of the chain, and anchors the frames after each at it.
func (r *reader) anchorAtEntryFrames() bool {
	var anchor, link, previous, entryCode uint64
	frames := r.chain[:0]
	for _, f := range r.chain {
		switch {
		case f.marked:
			anchor, link, entryCode = f.address, previous, f.codeAddress
		case anchor == 0, f.codeAddress == entryCode: // The latter is what is left of a loop that has returned.
			return false
		default:
			f.anchor, f.link, f.first = anchor, link, previous == anchor
			frames = append(frames, f)
		}
		previous = f.address
	}
	r.chain = frames
	return true
}

// listCFrames lists the thread's CFrames, root first. The root is part of the thread's state, and belongs to no loop.
func (r *reader) listCFrames(state threadState) bool {
	address := r.pointer(state.address + r.ThreadCFrame)
	for ; address != 0 && len(r.cframes) < maxChain; address = r.pointer(address + r.CFramePrevious) {
		r.cframes = append(r.cframes, address)
		// 3.10 leaves the root's pointer uninitialized.
		if r.ThreadRootCFrame != 0 && address == state.address+r.ThreadRootCFrame {
			address = 0
			break
		}
	}
	slices.Reverse(r.cframes)
	return address == 0 && len(r.cframes) > 0
}

// anchorAtCurrentFrames gives each CFrame the frames up to the one that it is running.
func (r *reader) anchorAtCurrentFrames() bool {
	next := 0
	for i, cframe := range r.cframes[1:] {
		current := r.pointer(cframe + r.CFrameFrame)
		// The CFrame at the root of a greenlet runs nothing.
		for done := current == 0; !done; next++ {
			if next == len(r.chain) {
				return false
			}
			f := &r.chain[next]
			f.anchor, f.link, f.first = cframe, r.cframes[i], f.marked
			done = f.address == current
		}
	}
	return next == len(r.chain)
}

// anchorInOrder gives each CFrame one frame. Frames that have no loop yet share the last.
func (r *reader) anchorInOrder() bool {
	if len(r.cframes) == 1 {
		return len(r.chain) == 0
	}
	loop, loops := 0, len(r.cframes)-1
	for i := range r.chain {
		f := &r.chain[i]
		// A generator that passes an exception on has no loop either. A loop sets its frame's depth to -1.
		passesOn := i > 0 && len(r.chain)-i > loops-loop && int32(r.snapshot.uint(f.address+r.FrameStackDepth, 4)) >= 0
		if f.first = !passesOn && loop < loops; f.first {
			loop++
		}
		f.anchor, f.link = r.cframes[loop], r.cframes[loop-1]
	}
	return true
}

// soundFrames returns how many frames, from the root, are running and can have been called by the one before.
//
// Even one system call takes long enough for a frame to return, and for another to take its caller's place.
func (r *reader) soundFrames() int {
	for i := range r.chain {
		f := &r.chain[i]
		if f.code == nil {
			return i
		}
		f.unit = r.unitOf(f)
		if f.unit < -1 || f.unit >= f.code.units {
			return i
		}
		if r.Minor < firstWithInlinedCalls {
			if !f.marked {
				return i
			}
			continue
		}
		// Nearly any instruction can call C code that calls Python, but only a few push a frame themselves.
		if !f.first && (i == 0 || !r.chain[i-1].code.mayCall(r.chain[i-1].unit)) {
			return i
		}
		// A frame that has returned stays in memory, at its last instruction.
		if i == len(r.chain)-1 && f.code.returnsAt(f.unit) {
			return i
		}
	}
	return len(r.chain)
}

func (r *reader) unitOf(f *frame) int {
	offset := int64(int32(f.instruction))
	switch {
	case r.Minor >= firstWithInlinedCalls:
		offset = int64(f.instruction - (f.codeAddress + r.CodeBytecode))
	case r.Minor >= firstWithCFrames:
		offset *= unitBytes
	}
	return int(max(min(offset>>1, maxUnits), -2))
}
