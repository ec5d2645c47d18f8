package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// FollowChain goes on where [Walker.Walk] has stopped, along the chain that the kernel made from the same
// sample's frame pointers: a pc, then return addresses. dst and stop are the walk's results, space and
// state its arguments, and chain is [batch.Sample.UserChain]. Call it after each walk of a sample that has both a
// state and a chain, or stacks that are deeper than their copy stay cut. It does nothing except on x86-64 and arm64.
//
// It appends frames only if the chain agrees with the walk in every frame record up to the last frame, and
// only while each function keeps a frame record, since the chain skips the caller of one that does not.
func (w *Walker) FollowChain(dst []Frame, stop Stop, space *Space, state *batch.State, chain []uint64) ([]Frame, Stop) {
	abi := machine.Of(space.Arch)
	if stop == Complete || stop == TooDeep || len(chain) < 2 || abi != &machine.AMD64 && abi != &machine.ARM64 || !state.Has(int(abi.PC)) {
		return dst, stop
	}
	j := joint{rest: chain[1:]}
	if w.offers.needStackAddresses() || !w.findJoint(&j, space, state, abi) {
		return dst, stop
	}
	walked := len(dst)
	here, next := &j.last, &locatedFrame{}
	for linked := j.linked; !here.isRoot(); linked = j.keepsRecord(space, abi, here) {
		var address uint64
		if linked && len(j.rest) > 0 {
			address, j.rest = j.rest[0], j.rest[1:]
		} else if len(dst) == walked {
			address = j.lr
		}
		w.locate(next, space, address, here.isSignal(), here.Mapping)
		if next.Mapping < 0 || next.noCall {
			break
		}
		here, next = next, here
		dst = w.offers.placeByAddress(dst, here.Frame)
	}
	switch {
	case len(dst) == walked:
		return dst, stop
	case here.isRoot() || here.runsThread:
		return dst, Complete
	case here.rule == nil && stopWithoutRule(space, here.Mapping) == BinaryMissing:
		return dst, BinaryMissing
	case stop == StackRanOut: // A longer copy would still help.
		return dst, stop
	case len(j.rest) == 0 && len(chain) >= kernelChainLimit:
		return dst, TooDeep
	default:
		return dst, NoRule
	}
}

// joint is where a walk ends and a chain takes over.
type joint struct {
	last locatedFrame
	// rest is the chain from the record on that the frame pointer of the last frame points to.
	rest []uint64
	// linked says that this record is the last frame's own. If not, lr may be its return address, or else is 0.
	linked bool
	lr     uint64
	// framelessJIT says that the walk met JIT code without a frame record.
	framelessJIT bool
}

// findJoint walks the copy again, and takes an entry off the chain for each frame record that it passes.
// Counting from the leaf leaves no doubt in a recursion, and needs no frame pointer that was scrubbed.
func (w *Walker) findJoint(j *joint, space *Space, state *batch.State, abi *machine.Arch) bool {
	c, here, next := &w.cursor, &j.last, &locatedFrame{}
	c.reset(abi, state)
	w.locate(here, space, state.Values[abi.PC], true, -1)
	var climbed progress
	for range maxFrames {
		var r *rule.Rule
		if w.offers.any {
			r = w.enter(w.offers.fit(c, here.Address))
		}
		offered := r != nil
		if !offered {
			r = w.ruleOf(space, here)
		}
		if r == nil || r.Kind == rule.Root || offered && !climbed.allows(c, r) {
			return false
		}
		linked, intact := c.framePointerUse(r, here)
		if r.Source == rule.JITTrampoline || offered && !linked {
			j.framelessJIT = true
		}
		if !intact {
			return false
		}
		if !w.follow(space, r, here, next) {
			if j.linked = linked; here.returnOnlyInLR {
				j.lr, _ = c.Register(abi.LR)
			}
			return true
		}
		// arm64's kernel adds a record of the interrupted lr to a signal frame.
		if linked || abi == &machine.ARM64 && isKernelSignal(r) {
			if len(j.rest) == 0 || linked && !sameAddress(j.rest[0], next.pc) {
				return false
			}
			j.rest = j.rest[1:]
		}
		*here = *next
	}
	return false
}

func isKernelSignal(r *rule.Rule) bool { return r.Signal && r.Source != rule.GoTable }

// framePointerUse says what the cursor's frame has done with the frame pointer. It is linked if it points to
// the frame's own record, and intact if it is that or still the caller's. Otherwise the chain has gone astray here.
func (c *cursor) framePointerUse(r *rule.Rule, frame *locatedFrame) (linked, intact bool) {
	saved := r.Find(c.abi.FP)
	if isKernelSignal(r) || saved == rule.In(c.abi.FP) {
		return false, true
	}
	fp, haveFP := c.Register(c.abi.FP)
	cfa, haveCFA := c.cfa(r)
	if hasRecord(c.abi, r) {
		switch slot, _ := c.address(&r.Return, cfa); {
		case r.CFA.Base == c.abi.FP:
			return true, true
		case haveFP && haveCFA:
			linked = slot == fp+uint64(c.abi.WordBytes)
		default:
			// A frame pointer that was scrubbed is not in this frame, unless the stack pointer was scrubbed too.
			linked = !haveCFA && isLinked(c.abi, frame) || !frame.exact && r.Source == rule.GoTable
		}
	}
	if linked || !haveCFA || !saved.Load {
		return linked, linked || frame.inGoPrologue || frame.returnOnlyInLR
	}
	sp := c.values[c.abi.SP]
	slot, ok := c.address(&saved, cfa)
	callers, haveCallers := c.Word(slot)
	popped, justPushed := slot < sp, slot == sp && !haveFP && !haveCallers
	return false, ok && (haveFP && haveCallers && fp == callers || frame.exact && (popped || justPushed))
}

// hasRecord reports whether a rule has the saved frame pointer and the return address side by side.
func hasRecord(abi *machine.Arch, r *rule.Rule) bool {
	saved := r.Find(abi.FP)
	switch {
	case isKernelSignal(r) || r.Kind == rule.Root || !r.Return.Load:
		return false
	case r.Source == rule.GoTable:
		return saved != rule.In(abi.FP)
	case saved == rule.At(abi.FP, 0): // A realigned frame has a copy of the return address there.
		return true
	default:
		return saved.Load && r.Return == rule.At(saved.Base, saved.Offset+abi.WordBytes)
	}
}

// keepsRecord reports whether the next entry of a chain is the return address of a frame beyond the copy.
func (j *joint) keepsRecord(space *Space, abi *machine.Arch, frame *locatedFrame) bool {
	if frame.rule == nil {
		m := &space.Mappings[frame.Mapping]
		return m.Origin == batch.Origin_ORIGIN_ANONYMOUS && !j.framelessJIT || m.Origin == batch.Origin_ORIGIN_VDSO && !space.hasCode(m)
	}
	return isLinked(abi, frame)
}

// isLinked reports whether the code at a frame shows that the frame pointer points to its record.
func isLinked(abi *machine.Arch, frame *locatedFrame) bool {
	r := frame.rule
	// x86-64 code without a frame pointer often pushes rbp first, like any other register.
	return r != nil && hasRecord(abi, r) && !frame.returnOnlyInLR && !frame.inGoPrologue &&
		(r.CFA.Base == abi.FP || r.Source == rule.GoTable || abi == &machine.ARM64)
}
