package unwind

import (
	"bytes"
	"debug/elf"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// On 32-bit ARM, glibc's getcontext keeps its return address only in the context, which is seldom on the stack.
// But a program that switches fibers calls it from swapcontext, whose frame of four words is then the topmost.

var (
	lrInContext = rule.At(4, 88)
	// toSwapcontext restores what is left of the registers: getcontext has put r4 in the context too.
	toSwapcontext = (&rule.Rule{CFA: rule.In(machine.ARM.SP), Saved: []rule.Saved{{Register: 4, Place: rule.In(rule.Lost)}}}).Finish()
)

// leaveGetcontext moves from getcontext to swapcontext, if the topmost frame ends in the return address of a call of swapcontext.
func (w *Walker) leaveGetcontext(space *Space, r *rule.Rule, here, next *locatedFrame) bool {
	c := &w.cursor
	if c.abi != &machine.ARM || r.Return != lrInContext || r.CFA != rule.In(c.abi.SP) || !space.hasCode(&space.Mappings[here.Mapping]) {
		return false
	}
	failure := c.failure
	defer func() { c.failure = failure }()
	sp, haveSP := c.Register(c.abi.SP)
	savedLR, haveLR := c.Word(sp + 12)
	if !haveSP || !haveLR {
		return false
	}
	m := &space.Mappings[here.Mapping]
	if w.locate(next, space, savedLR, false, here.Mapping); !next.callsSwapcontext || m.Table.afterGetcontext() == 0 {
		return false
	}
	if w.locate(next, space, m.Table.afterGetcontext()-m.Offset+m.Start, false, here.Mapping); next.Mapping != here.Mapping || next.noCall {
		return false
	}
	c.restore(toSwapcontext, sp, next.pc)
	return true
}

// findAfterGetcontext returns the file offset, with its Thumb bit, at which getcontext returns to swapcontext, or 0.
func (t *Table) findAfterGetcontext() uint64 {
	for _, p := range t.binary.Progs {
		if p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 {
			continue
		}
		for thumbBit, instructions := range code.AfterGetcontext {
			if at := bytes.Index(t.binary.Range(p.Off, p.Filesz), []byte(instructions)); at >= 0 {
				return p.Off + uint64(at+thumbBit)
			}
		}
	}
	return 0
}
