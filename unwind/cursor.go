package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/cfi"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// registers are those of one frame. A saved register is seldom needed, so we
// note its address and load it only on demand.
type registers struct {
	// The size lets a masked index stand in for a bounds check.
	values [64]uint64
	// A bit of inStack says that the entry of values is an address.
	known, inStack uint64
}

func (r *registers) set(n uint8, value uint64) {
	r.values[n&63] = value
	r.known |= 1 << (n & 63)
	r.inStack &^= 1 << (n & 63)
}

// cursor stands at one frame of a stack, and applies rules to it.
type cursor struct {
	registers
	abi   *machine.Arch
	state *batch.State
	// inexactSP says that the stack pointer is only a lower bound.
	inexactSP bool
	// failure is why the last read failed.
	failure Stop
}

func (c *cursor) reset(abi *machine.Arch, state *batch.State) {
	c.abi, c.state, c.inexactSP = abi, state, false
	copy(c.values[:], state.Values[:])
	c.known, c.inStack = state.Known, 0
}

func (c *cursor) fail(why Stop) (uint64, bool) {
	c.failure = why
	return 0, false
}

// Word returns the stack word at an address.
func (c *cursor) Word(address uint64) (uint64, bool) {
	value, status := c.state.Word(address)
	if status != batch.WordKnown {
		c.failure = [...]Stop{batch.WordDropped: WordScrubbed, batch.WordPastCopy: StackRanOut, batch.WordInvalid: BadFrame}[status&3]
	}
	return value, status == batch.WordKnown
}

// Register returns the value of register n in this frame.
func (c *cursor) Register(n uint8) (uint64, bool) {
	switch bit := uint64(1) << n; {
	case n >= rule.Registers:
		return c.fail(NoRule)
	case c.inStack&bit != 0:
		return c.Word(c.values[n])
	case c.known&bit == 0:
		return c.fail(WordScrubbed)
	}
	return c.values[n], true
}

// address returns the base of a place plus its offset.
func (c *cursor) address(place *rule.Place, cfa uint64) (base uint64, ok bool) {
	switch place.Base {
	case rule.CFA:
		base, ok = cfa, true
	case rule.Expression:
		c.failure = BadFrame
		base, ok = cfi.Evaluate(c.abi, place.Code, cfa, c)
	default:
		base, ok = c.Register(place.Base)
	}
	return base + uint64(place.Offset), ok
}

func (c *cursor) value(place *rule.Place, cfa uint64) (uint64, bool) {
	value, ok := c.address(place, cfa)
	if ok && place.Load {
		value, ok = c.Word(value)
		value += uint64(place.After)
	}
	return value, ok
}

// cfa returns the caller's stack pointer.
func (c *cursor) cfa(r *rule.Rule) (uint64, bool) {
	if !c.inexactSP || r.CFA.Base != c.abi.SP {
		return c.value(&r.CFA, 0)
	}
	// A frame pointer led here, and left the stack pointer open. If this
	// function keeps a frame record, the frame pointer tells where its frame is.
	record := r.Find(c.abi.FP)
	if record != rule.At(rule.CFA, record.Offset) || r.Return != rule.At(rule.CFA, record.Offset+c.abi.WordBytes) {
		return c.fail(NoRule)
	}
	fp, ok := c.Register(c.abi.FP)
	return fp - uint64(record.Offset), ok
}

// untouched reports whether the frame of a [rule.Rule.RegisterSet] still describes its own caller.
func (c *cursor) untouched(cfa, lr uint64) bool {
	sp, haveSP := c.Word(cfa - 12)
	pc, havePC := c.Word(cfa - 4)
	return haveSP && havePC && sp == cfa && pc == lr
}

// restore moves the cursor to the caller.
func (c *cursor) restore(r *rule.Rule, cfa, pc uint64) {
	sp := c.values[c.abi.SP&63]
	switch {
	case r.Plain:
		c.noteSaved(r, cfa, sp)
		c.set(c.abi.SP, cfa)
	case r.Context && r.CFA.Base == c.abi.SP:
		c.noteSaved(r, sp, sp)
		c.set(c.abi.SP, cfa)
	default:
		c.restoreAny(r, cfa, sp)
	}
	c.values[c.abi.PC&63] = pc
	c.inexactSP = r.InexactCFA
}

// noteSaved notes where the registers of a rule are, given that all are words at offsets from base.
func (c *cursor) noteSaved(r *rule.Rule, base, sp uint64) {
	inStack := c.inStack
	for i := range r.Saved {
		slot := &r.Saved[i]
		// Tables go on listing a register after the epilogue has popped it.
		if address := base + uint64(slot.Offset); address >= sp {
			c.values[slot.Register&63] = address
			inStack |= 1 << (slot.Register & 63)
		}
	}
	c.inStack, c.known = inStack&^r.Loses, c.known&^r.Loses
}

func (c *cursor) restoreAny(r *rule.Rule, cfa, sp uint64) {
	caller := c.registers
	caller.set(c.abi.SP, cfa)
	for i := range r.Saved {
		saved := &r.Saved[i]
		bit := uint64(1) << saved.Register
		address, ok := c.address(&saved.Place, cfa)
		switch {
		case ok && saved.Load && address < sp: // The epilogue has popped it already.
		case ok && saved.Load && saved.After == 0 && saved.Register != c.abi.SP:
			caller.values[saved.Register], caller.inStack = address, caller.inStack|bit
		default:
			value, ok := c.value(&saved.Place, cfa)
			if caller.set(saved.Register, value); !ok {
				caller.known &^= bit
			}
		}
	}
	c.registers = caller
}
