package unwind

import (
	"cmp"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// compile works out the site of a pc or a return address, given as a file offset.
func (t *Table) compile(offset uint64, exact bool) site {
	at := code.Point{Exact: exact}
	at.Thumb, offset = offset&t.abi.ThumbBit != 0, offset&^t.abi.ThumbBit
	var back uint64
	if !exact {
		back = 1
	}
	address, ok := t.layout.Address(elfimage.FileOffset(offset - back))
	if at.Address = uint64(address) + back; !ok {
		return site{noCall: true}
	}
	if t.code == nil {
		r := t.fromTables(uint64(address), !exact)
		return site{rule: r, trampoline: r != nil && r.Signal, returnOnlyInLR: r != nil && r.Return == rule.In(t.abi.LR)}
	}
	if r := t.code.SignalFrame(at); r != nil {
		return site{rule: r, trampoline: true}
	}
	if found, ok := t.compileGo(at); ok {
		return found
	}
	if starts := !exact && t.code.StartsFiber(at); starts || t.code.EndsFiber(at) {
		return site{rule: threadStart, trampoline: starts, endsAtCallee: starts && t.abi == &machine.ARM}
	}
	if exact {
		return t.compilePC(at)
	}
	return t.compileReturn(at)
}

func (t *Table) compileReturn(at code.Point) site {
	// Every kind of table is right at a call, unless an exception is on its way through.
	found := site{rule: cmp.Or(t.code.RegisterSetFrame(at), t.fromTables(at.Address-1, true))}
	if t.code.InstallsHandler(at, found.rule) {
		return site{}
	}
	if found.rule != nil && found.rule.Signal {
		found.trampoline = true
		return found
	}
	// Go preempts a goroutine by faking a call at any instruction, and JIT code calls out of its file.
	found.noCall = !t.mayBeGo() && !t.isJIT && !t.code.FollowsCall(at)
	found.callsSwapcontext = t.code.CallsSwapcontext(at, t.isSwapcontextSlot)
	found.runsThread = t.isLibc && t.code.RunsThread(at)
	if found.rule == nil && !found.noCall {
		proven, doubtful := t.code.Rule(at)
		found.rule = cmp.Or(proven, t.assumedFramePointer(), doubtful)
	}
	if found.rule == nil && !found.noCall && !t.isGo {
		found.rule = t.code.UnsavedReturn(at)
	}
	return found
}

func (t *Table) compilePC(at code.Point) site {
	r := t.fromTables(at.Address, false)
	var proven, doubtful *rule.Rule
	switch {
	case t.code.InstallsHandler(at, r):
		return site{}
	case t.code.HasSwitchedStack(at.Address):
		return site{rule: t.code.Straight(at)}
	case r != nil && (r.Kind == rule.Root || r.Signal || t.mayBeGo() || t.abi == &machine.AMD64):
		// These tables are right at every instruction.
	case r != nil && t.abi == &machine.ARM64:
		// Clang's CFI may describe only the body of a function.
		proven = t.code.Straight(at)
	default:
		// On 32-bit ARM no table can be trusted in an epilogue, and .ARM.exidx not in a prologue either.
		at.Thumb = t.abi == &machine.ARM && (at.Thumb || t.code.IsThumb(at.Address))
		proven, doubtful = t.code.Rule(at)
	}
	if proven == nil || r == nil || !equivalent(proven, r) {
		r = cmp.Or(proven, r, t.assumedFramePointer(), doubtful)
	}
	if r == nil && !t.isGo {
		r = t.code.UnsavedReturn(at)
	}
	returnOnlyInLR := t.abi == &machine.ARM64 && r != nil && (r.Return == rule.In(t.abi.LR) || t.code.LinksFrameSoon(at.Address))
	return site{rule: r, returnOnlyInLR: returnOnlyInLR}
}

// assumedFramePointer returns the frame pointer's rule for Go and JIT code, which keep one on 64-bit systems.
func (t *Table) assumedFramePointer() *rule.Rule {
	if !t.mayBeGo() && !t.isJIT || t.abi == &machine.ARM {
		return nil
	}
	return framePointerRule(t.abi)
}

// equivalent reports whether two rules find the same caller, with the same registers.
func equivalent(a, b *rule.Rule) bool {
	for _, saved := range a.Saved {
		if saved.Base != rule.Lost && b.Find(saved.Register) != saved.Place {
			return false
		}
	}
	return a.Kind == b.Kind && a.CFA == b.CFA && a.Return == b.Return
}
