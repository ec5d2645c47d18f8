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
	var thumbBit uint64
	if c.abi == &rule.ARM {
		thumbBit = 1
	}
	before, index, pc, sp := len(dst), here.Mapping, here.pc, c.values[spNumber]
	m := &space.Mappings[index]
	for r := at.rule; r != nil && r.Usual && len(dst) < maxLength; r = at.rule {
		cfa, ok := sp, true
		if r.CFA.Base != spNumber {
			cfa, ok = c.Register(r.CFA.Base)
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
		c.noteSaved(r, cfa, sp)
		at, index, pc, sp = &entry.site, nextIndex, next, cfa
		dst = append(dst, Frame{address, index})
	}
	if len(dst) > before {
		c.values[spNumber], c.values[c.abi.PC&63] = sp, pc
		here.Frame, here.site, here.pc, here.exact = dst[len(dst)-1], *at, pc, false
	}
	return dst
}
