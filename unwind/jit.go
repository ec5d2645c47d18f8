package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// trampolineRules[n] is the rule of x86-64 code that has n words below its return address, and saves no register.
var trampolineRules = func() (rules [8]*rule.Rule) {
	for n := range rules {
		rules[n] = leafRule(&machine.AMD64, int32(8*n+8), rule.At(rule.CFA, -8))
		rules[n].Source = rule.JITTrampoline
	}
	return rules
}()

// jitTrampoline returns the rule of JIT code that only aligns the stack and calls on, as Python's
// trampolines do, or nil for any other. We lack the code, so the stack must show it: a return address
// near the stack pointer, from which unwind tables lead on. arm64's trampolines must save lr, and keep a frame record.
func (w *Walker) jitTrampoline(space *Space, here *locatedFrame) *rule.Rule {
	c := &w.cursor
	if c.abi != &machine.AMD64 || here.Mapping < 0 || space.Mappings[here.Mapping].Origin != batch.Origin_ORIGIN_ANONYMOUS {
		return nil
	}
	sp, haveSP := c.Register(c.abi.SP)
	if !haveSP {
		return nil
	}
	candidates := trampolineRules[:]
	// A compiler's own frames hold stale return addresses, so where a frame pointer may lead on, it mostly wins.
	fp, haveFP := c.Register(c.abi.FP)
	if haveFP && fp >= sp {
		address, ok := c.Word(fp + 8)
		var caller locatedFrame
		w.locate(&caller, space, address, false, here.Mapping)
		switch {
		case !ok && c.failure == StackRanOut, caller.hasTableRule():
			candidates = candidates[:2]
		case caller.Mapping >= 0 && !caller.noCall:
			return nil
		}
	}
	for n, r := range candidates {
		slot := sp + 8*uint64(n)
		if haveFP && slot == fp+8 {
			break
		}
		// The ABI aligns the stack to 16 bytes at a call.
		if _, ok := c.Word(slot); ok && slot%16 == 8 && w.tablesLeadOn(space, r, *here) {
			return r
		}
	}
	return nil
}

// tablesLeadOn reports whether a rule gives a caller that unwind tables describe, and they in turn give
// callers. It leaves the cursor as it was.
func (w *Walker) tablesLeadOn(space *Space, r *rule.Rule, here locatedFrame) bool {
	const steps = 4
	defer func(before cursor) { w.cursor = before }(w.cursor)
	var next locatedFrame
	for step := range steps {
		switch {
		case !w.follow(space, r, &here, &next):
			return step > 1 && w.cursor.failure == StackRanOut
		case step > 0 && (next.isRoot() || space.Mappings[next.Mapping].Origin == batch.Origin_ORIGIN_ANONYMOUS):
			return true
		case !next.hasTableRule():
			return false
		}
		here, r = next, next.rule
	}
	return true
}

func (f *locatedFrame) hasTableRule() bool {
	return f.rule != nil && !f.noCall && (f.rule.Source == rule.EHFrame || f.rule.Source == rule.DebugFrame)
}
