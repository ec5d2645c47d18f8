package derive

import (
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// carrier takes counts from the lines of one release to those of another.
type carrier struct {
	from, to *outline
	matches  map[afdo.Symbol]*match
}

// match is what became of one function.
type match struct {
	// stale is why none of its counts can be used, if that is so.
	stale Staleness
	// lines is nil if the function cannot be compared. Its counts then stay where they are.
	lines lineMap
	old   []int16 // the lines that were compared, in order
}

func newCarrier(from, to *outline) *carrier { return &carrier{from, to, map[afdo.Symbol]*match{}} }

func (c *carrier) match(symbol afdo.Symbol) *match {
	m := c.matches[symbol]
	if m != nil {
		return m
	}
	m = &match{}
	c.matches[symbol] = m
	before, wasThere := c.from.find(symbol)
	after, isThere := c.to.find(symbol)
	switch {
	case len(c.to.candidates(symbol)) == 0:
		m.stale = Missing
	case wasThere && isThere:
		old := c.from.bodies[before]
		m.old = slices.Sorted(maps.Keys(old))
		if m.lines = align(old, c.to.bodies[after], c.from.fromCode && c.to.fromCode, c.to.whole[after]); m.lines == nil {
			m.stale = Rewritten
		}
	}
	return m
}

// move returns where a location is now. A line that the old build has no code for moves with the line before it.
func (m *match) move(at afdo.Location) (_ afdo.Location, kept bool) {
	if m.lines == nil {
		return at, m.stale != Rewritten
	}
	i, compared := slices.BinarySearch(m.old, int16(at.Line))
	if !compared {
		if i--; i < 0 {
			return at, true
		}
	}
	to, kept := m.lines[m.old[i]]
	at.Line += uint16(to - m.old[i])
	return at, kept
}

// carry returns the counts that have a place in the new release, and notes the others as lost.
// A function that is missing there keeps the counts of its inlined copies: it may just have left no instruction.
func (c *carrier) carry(profile *afdo.Profile, lost *losses) *afdo.Profile {
	carried := &afdo.Profile{}
	for symbol, function := range profile.Functions {
		lost.total += float64(function.Total())
		if stale := c.match(symbol).stale; stale != "" {
			lost.add(symbol, stale, function.Total())
			continue
		}
		into := carried.Function(symbol)
		into.Head, into.Timestamp = function.Head, function.Timestamp
		c.carryInstance(&into.Instance, &function.Instance, symbol, lost)
	}
	return carried
}

func (c *carrier) carryInstance(into, from *afdo.Instance, symbol afdo.Symbol, lost *losses) {
	m := c.match(symbol)
	place := func(at afdo.Location, count func() uint64) (afdo.Location, bool) {
		to, kept := m.move(at)
		if !kept {
			lost.add(symbol, Edited, count())
		} else if to != at && lost.moving {
			lost.add(symbol, Moved, count())
			return at, false
		}
		return to, kept
	}
	for at, position := range from.Positions {
		if to, kept := place(at, func() uint64 { return position.Count }); kept {
			sum := into.Position(to)
			sum.Count = saturate.AddUnsigned(sum.Count, position.Count)
			for target, count := range position.Targets {
				sum.AddTarget(target, count)
			}
		}
	}
	for site, nested := range from.Inlined {
		to, kept := place(site.Location, nested.Total)
		if kept && c.match(site.Callee).stale == Rewritten {
			lost.add(site.Callee, Rewritten, nested.Total())
		} else if kept {
			c.carryInstance(into.Inline(afdo.Callsite{Location: to, Callee: site.Callee}), nested, site.Callee, lost)
		}
	}
}

// unknownTo returns the counts of the new release's profile that are on code which the old release lacks.
func (c *carrier) unknownTo(current *afdo.Profile) *afdo.Profile {
	back := newCarrier(c.to, c.from)
	var filter func(from *afdo.Instance, symbol afdo.Symbol) *afdo.Instance
	filter = func(from *afdo.Instance, symbol afdo.Symbol) *afdo.Instance {
		m, unknown := back.match(symbol), &afdo.Instance{Positions: map[afdo.Location]*afdo.Position{}, Inlined: map[afdo.Callsite]*afdo.Instance{}}
		for at, position := range from.Positions {
			if _, known := m.move(at); !known {
				unknown.Positions[at] = position
			}
		}
		for site, nested := range from.Inlined {
			if _, known := m.move(site.Location); !known {
				unknown.Inlined[site] = nested
			} else if part := filter(nested, site.Callee); len(part.Positions)+len(part.Inlined) > 0 {
				unknown.Inlined[site] = part
			}
		}
		return unknown
	}
	unknown := &afdo.Profile{}
	for symbol, function := range current.Functions {
		if back.match(symbol).stale != "" {
			*unknown.Function(symbol) = *function
		} else if part := filter(&function.Instance, symbol); len(part.Positions)+len(part.Inlined) > 0 {
			unknown.Function(symbol).Instance = *part
		}
	}
	return unknown
}

// addScaled adds a multiple of one profile's counts to another.
func addScaled(into, from *afdo.Profile, factor float64) {
	for symbol, function := range from.Functions {
		sum := into.Function(symbol)
		sum.Head = saturate.AddUnsigned(sum.Head, roundCount(float64(function.Head)*factor))
		addShare(&sum.Instance, &function.Instance, factor)
	}
}
