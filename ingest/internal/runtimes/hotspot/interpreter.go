package hotspot

import (
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Where an interpreted frame keeps things on each architecture, in bytes below its frame pointer.
const (
	senderSPSlot = 1 * wordBytes
	methodSlot   = 3 * wordBytes
)

// maxLocalsBytes bounds what lies between an interpreted frame and its caller's stack pointer, on either side.
const maxLocalsBytes = (1<<16 + 16) * wordBytes

// mayBeInterpreted tests a frame pointer against the stack copy alone, which spares most reads.
func (r *reader) mayBeInterpreted(t thread, fp uint64) bool {
	return t.copied(fp-r.cpu.bcpSlot) && t.word(fp-senderSPSlot)-fp+maxLocalsBytes <= 2*maxLocalsBytes &&
		isPointer(t.word(fp-methodSlot)) && isPointer(t.word(fp-r.cpu.poolCacheSlot))
}

// interpretedMethod returns the method of the interpreted frame at a frame pointer, or nil if there is no such frame.
func (r *reader) interpretedMethod(t thread, fp uint64) *method {
	m := r.methodAt(t.word(fp - methodSlot))
	if m == nil || m.class.poolCache != t.word(fp-r.cpu.poolCacheSlot) {
		return nil
	}
	return m
}

func (r *reader) interpretedSite(t thread, fp uint64) *runtimes.Site {
	m := r.interpretedMethod(t, fp)
	if m == nil {
		return nil
	}
	bcp := t.word(fp - r.cpu.bcpSlot)
	// The frame's copy is updated only for calls.
	if live := t.register(r.cpu.bcp); fp == t.register(r.cpu.fp) &&
		r.code.interpreter.holds(t.register(r.cpu.pc)) && m.bytecodes.holds(live) {
		bcp = live
	}
	place := bytecodePlace{method: m, overlapsCaller: t.word(fp-senderSPSlot) < fp+linkBytes}
	if m.bytecodes.holds(bcp) {
		place.bci = int32(bcp - m.bytecodes.start)
	}
	site := r.cache.interpreted[place]
	if site == nil {
		site = &runtimes.Site{
			Start: r.code.interpreter.start, Limit: r.code.interpreter.limit, Anchor: batch.Anchor_ANCHOR_FRAME_POINTER,
			Lines: []runtimes.Line{m.line(place.bci)}, Rule: r.anyInterpreted.Rule,
		}
		if place.overlapsCaller {
			site.Rule = r.callStub.Rule
		}
		r.cache.interpreted[place] = site
		r.cache.bytes += siteBytes + lineBytes
	}
	return site
}

// enteringFrame returns the leaf's frame if the interpreter is still building it. The method is then in a register.
func (r *reader) enteringFrame(t thread) (runtimes.Frame, bool) {
	cpu := r.cpu
	pc, fp, callee := t.register(cpu.pc), t.register(cpu.fp), t.register(cpu.method)
	senderRegister := cpu.senderSP(r.layout.version)
	senderSP := t.register(senderRegister)
	hasSender := senderSP-t.sp() <= maxLocalsBytes
	inFrame := r.mayBeInterpreted(t, fp)

	var rule *batch.FrameRule
	switch {
	case inFrame && t.word(fp-methodSlot) == callee:
		return runtimes.Frame{}, false // Or the method calls itself, and the sample goes to the caller.
	case hasSender && t.copied(fp) && fp < senderSP:
		rule = cpu.framePointerRule()
		rule.StackPointer = at(senderRegister, 0)
	case hasSender:
		if rule = r.unlinkedRule(t); rule != nil {
			rule.StackPointer = at(senderRegister, 0)
		}
	case t.copied(fp-senderSPSlot) && !t.copied(fp-cpu.bcpSlot):
		rule = r.anyInterpreted.Rule
	}
	if rule == nil {
		return runtimes.Frame{}, false
	}
	m := r.methodAt(callee)
	if m == nil {
		return runtimes.Frame{}, false
	}
	site := &runtimes.Site{Start: pc, Limit: pc + 1, Lines: []runtimes.Line{m.line(0)}, Rule: rule}
	if !inFrame {
		return runtimes.Frame{Site: site}, true
	}
	// The frame pointer is still a caller's, whose anchored site would win over one with no anchor.
	site.Anchor = batch.Anchor_ANCHOR_FRAME_POINTER
	return runtimes.Frame{Site: site, Anchor: fp}, true
}

// unlinkedRule finds the return address of code that has not saved the frame pointer, and may have moved that address.
func (r *reader) unlinkedRule(t thread) *batch.FrameRule {
	cpu := r.cpu
	switch {
	case cpu.pushesReturn && r.code.holds(t.word(t.sp())):
		return cpu.framelessRule()
	case r.code.holds(cpu.codeAddress(t.register(cpu.returnRegister))):
		return &batch.FrameRule{StackPointer: at(cpu.sp, 0), ReturnAddress: at(cpu.returnRegister, 0)}
	}
	return nil
}
