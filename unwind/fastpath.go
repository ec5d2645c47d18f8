package unwind

import (
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// walkFast is the inner loop of a walk. It takes the common steps, in which a cached
// [rule.Rule.FastPath] rule leads to a call in a binary that we have, and stops
// before any other. It finds what [Walker.step] would, in less time.
func (w *Walker) walkFast(dst []Frame, space *Space, here *locatedFrame, maxLength int) []Frame {
	c, at := &w.cursor, &here.site
	spNumber := c.abi.SP & 63
	haveSP := (c.known&^c.inStack)>>spNumber&1 != 0
	if at.rule == nil || !at.rule.FastPath || c.inexactSP || !haveSP {
		return dst
	}
	thumbBit := c.abi.ThumbBit
	index, pc, sp := here.Mapping, here.pc, c.values[spNumber]
	m, deferred := &space.Mappings[index], w.deferred[:0]
	for r := at.rule; r != nil && r.FastPath && len(dst) < maxLength; r = at.rule {
		cfa, ok := sp, true
		if r.CFA.Base != spNumber {
			cfa, ok = c.registerAfter(deferred, r.CFA.Base)
		}
		cfa += uint64(r.CFA.Offset)
		next, status := c.state.Word(cfa + uint64(r.Return.Offset))
		if !ok || status != batch.WordKnown || cfa <= sp {
			break
		}
		// A return address is stepped back by one, into its call.
		address, nextIndex := next&^thumbBit-1, index
		if address < m.Start || address >= m.Limit {
			if nextIndex = space.find(address); nextIndex < 0 || !space.hasCode(&space.Mappings[nextIndex]) {
				break
			}
			m = &space.Mappings[nextIndex]
		}
		position := positionOf(next-m.Start+m.Offset, false)
		pair := w.pair(m.Table, position)
		entry := &pair[0]
		if !entry.holds(m.Table, position) {
			if entry = &pair[1]; !entry.holds(m.Table, position) {
				break
			}
		}
		if entry.noCall || entry.trampoline {
			break
		}
		deferred = append(deferred, deferredFrame{r, cfa, sp})
		at, index, pc, sp = &entry.site, nextIndex, next, cfa
		dst = append(dst, Frame{address, index})
	}
	w.deferred = deferred
	if len(deferred) == 0 {
		return dst
	}
	// Bring the cursor up to date. Beyond the outermost frame no register is needed.
	if at.rule == nil || at.rule.Kind != rule.Root {
		for _, frame := range deferred {
			c.noteSaved(frame.rule, frame.cfa, frame.sp)
		}
	}
	c.values[spNumber], c.values[c.abi.PC&63] = sp, pc
	here.Frame, here.site, here.pc, here.exact = dst[len(dst)-1], *at, pc, false
	return dst
}

// deferredFrame is a frame whose saved registers the cursor has yet to note. Most are never needed.
type deferredFrame struct {
	rule    *rule.Rule
	cfa, sp uint64
}

// registerAfter returns the value that register n has in the caller of the last of the deferred frames.
func (c *cursor) registerAfter(deferred []deferredFrame, n uint8) (uint64, bool) {
	for i := len(deferred) - 1; i >= 0; i-- {
		switch frame := &deferred[i]; {
		case frame.rule.Loses>>(n&63)&1 != 0:
			return c.fail(WordScrubbed)
		case frame.rule.Saves>>(n&63)&1 != 0:
			if address := frame.cfa + uint64(frame.rule.Find(n).Offset); address >= frame.sp {
				return c.Word(address)
			}
		}
	}
	if n == c.abi.PC && len(deferred) > 0 {
		return c.fail(NoRule)
	}
	return c.Register(n)
}
