package unwind

import (
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// sprint is the inner loop of a walk. It takes the usual steps, in which a
// [rule.Rule.Usual] rule leads to a call in a binary that we have, and stops
// before any other. It finds what [Walker.step] would, in less time.
func (w *Walker) sprint(dst []Frame, space *Space, here *located, maxLength int) []Frame {
	c, at := &w.cursor, &here.site
	spNumber := c.abi.SP & 63
	if at.rule == nil || !at.rule.Usual || c.roughSP || (c.known&^c.inStack)>>spNumber&1 == 0 {
		return dst
	}
	thumbBit := c.abi.ThumbBit
	index, pc, sp := here.Mapping, here.pc, c.values[spNumber]
	m, trail := &space.Mappings[index], w.trail[:0]
	for r := at.rule; r != nil && r.Usual && len(dst) < maxLength; r = at.rule {
		cfa, ok := sp, true
		if r.CFA.Base != spNumber {
			cfa, ok = c.registerAfter(trail, r.CFA.Base)
		}
		cfa += uint64(r.CFA.Offset)
		next, status := c.state.Word(cfa + uint64(r.Return.Offset))
		if !ok || status != batch.WordKnown || cfa <= sp {
			break
		}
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
		if entry.noCall || entry.entered {
			break
		}
		trail = append(trail, passed{r, cfa, sp})
		at, index, pc, sp = &entry.site, nextIndex, next, cfa
		dst = append(dst, Frame{address, index})
	}
	if w.trail = trail; len(trail) == 0 {
		return dst
	}
	if at.rule == nil || at.rule.Kind != rule.Root {
		for _, frame := range trail {
			c.noteSaved(frame.rule, frame.cfa, frame.sp)
		}
	}
	c.values[spNumber], c.values[c.abi.PC&63] = sp, pc
	here.Frame, here.site, here.pc, here.exact = dst[len(dst)-1], *at, pc, false
	return dst
}

// passed is a frame whose saved registers the cursor has yet to note. Most are never needed.
type passed struct {
	rule    *rule.Rule
	cfa, sp uint64
}

// registerAfter returns the value that register n has in the caller of the trail's last frame.
func (c *cursor) registerAfter(trail []passed, n uint8) (uint64, bool) {
	for i := len(trail) - 1; i >= 0; i-- {
		switch frame := &trail[i]; {
		case frame.rule.Loses>>(n&63)&1 != 0:
			return c.fail(WordScrubbed)
		case frame.rule.Saves>>(n&63)&1 != 0:
			if address := frame.cfa + uint64(frame.rule.Find(n).Offset); address >= frame.sp {
				return c.Word(address)
			}
		}
	}
	if n == c.abi.PC && len(trail) > 0 {
		return c.fail(NoRule)
	}
	return c.Register(n)
}
