package derive

import (
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

const (
	// tolerance is the factor by which a count may differ between a plain and an optimized build of one workload.
	tolerance = 4
	// A function runs differently if such a share of its counts has risen or fallen beyond the tolerance,
	// or is on lines that it did not have. Inlining alone takes counts from lines, and brings in new ones.
	minRisen   = 0.125
	minFallen  = 0.4
	minUnknown = 0.6
	// minEvidence is the samples that any change must be worth.
	minEvidence = 30
	// A change is made if it moves minShareAlone of all counts, or if all changes move minShareTogether.
	minShareAlone    = 0.02
	minShareTogether = 0.15
)

// unit is a function that the basis has a record of, with the helpers that are inlined into it and have none.
// Builds inline differently, so each count belongs to the innermost unit, whatever that is inlined into.
type unit struct {
	copies    []*unitCopy
	positions []*afdo.Position
	head      uint64
	lines     map[unitLine]float64
	targets   map[unitTarget]float64
	total     float64
}

type unitCopy struct {
	*afdo.Instance
	total float64
}

type unitLine struct {
	function string
	line     uint16
}

type unitTarget struct {
	unitLine
	callee string
}

// reviser compares a basis with fresh counts, unit by unit.
type reviser struct {
	basis    *afdo.Profile
	recorded symbolSet
	names    plainNames
}

// revise changes a basis where fresh counts, made from so many samples, show another workload.
// The basis once added up to total. It returns the number of functions that it changed.
func revise(basis *afdo.Profile, total float64, fresh *afdo.Profile, samples float64) (revised int) {
	r := &reviser{basis: basis, names: plainNames{}}
	for symbol := range basis.Functions {
		r.recorded.add(symbol)
	}
	scaled := &afdo.Profile{}
	addScaled(scaled, fresh, total/max(totalOf(fresh), 1))
	before, after := r.units(basis), r.units(scaled)

	var changes []change
	for symbol, old := range before {
		now := after[symbol]
		if now == nil {
			changes = append(changes, change{old.total, func() { delete(basis.Functions, symbol) }})
			continue
		}
		var grown float64
		if beyondTolerance(old.total, now.total) {
			grown = math.Abs(now.total - old.total)
		}
		if shifted := old.shifted(now); shifted*samples >= minEvidence*total {
			changes = append(changes, change{max(shifted, grown), func() { r.replace(symbol, old, now) }})
		} else {
			changes = append(changes, change{grown, func() { r.rescale(symbol, old, now.total/max(old.total, 1)) }})
		}
	}
	known := map[unitLine]float64{}
	for _, old := range before {
		for line, count := range old.lines {
			known[line] += count
		}
	}
	for symbol, now := range after {
		if before[symbol] == nil && now.isNew(known) {
			changes = append(changes, change{now.total, func() { *basis.Function(symbol) = afdo.Function{Head: now.head, Instance: *now.sum()} }})
		}
	}
	return applyLarge(slices.DeleteFunc(changes, func(c change) bool { return c.moved*samples < minEvidence*total }), total)
}

// change is a revision of one unit. Changes may be applied in any order.
type change struct {
	moved float64 // in counts
	apply func()
}

func applyLarge(changes []change, total float64) (applied int) {
	var together float64
	for _, c := range changes {
		together += c.moved
	}
	for _, c := range changes {
		if c.moved >= minShareAlone*total || together >= minShareTogether*total {
			c.apply()
			applied++
		}
	}
	return applied
}

func beyondTolerance(a, b float64) bool { return a > tolerance*b || b > tolerance*a }

func (r *reviser) units(profile *afdo.Profile) map[afdo.Symbol]*unit {
	units := map[afdo.Symbol]*unit{}
	open := func(symbol afdo.Symbol, in *afdo.Instance) (*unit, *unitCopy) {
		if units[symbol] == nil {
			units[symbol] = &unit{lines: map[unitLine]float64{}, targets: map[unitTarget]float64{}}
		}
		u, c := units[symbol], &unitCopy{Instance: in}
		u.copies = append(u.copies, c)
		return u, c
	}
	var walk func(*unit, *unitCopy, afdo.Symbol, *afdo.Instance)
	walk = func(u *unit, c *unitCopy, symbol afdo.Symbol, in *afdo.Instance) {
		name, largest := r.names.of(symbol.Name), map[uint16]uint64{}
		for at, position := range in.Positions {
			if position.Count == 0 { // It is unknown, not cold.
				continue
			}
			u.positions, largest[at.Line] = append(u.positions, position), max(largest[at.Line], position.Count)
			for target, count := range position.Targets {
				u.targets[unitTarget{unitLine{name, at.Line}, r.names.of(target.Name)}] += float64(count)
			}
		}
		for line, count := range largest {
			u.lines[unitLine{name, line}] += float64(count)
			u.total, c.total = u.total+float64(count), c.total+float64(count)
		}
		for site, nested := range in.Inlined {
			owner, ownerCopy := u, c
			if recorded, found := r.recorded.find(site.Callee); found {
				owner, ownerCopy = open(recorded, nested)
			}
			walk(owner, ownerCopy, site.Callee, nested)
		}
	}
	for symbol, function := range profile.Functions {
		recorded, _ := r.recorded.find(symbol)
		u, c := open(recorded, &function.Instance)
		u.head += function.Head
		walk(u, c, symbol, &function.Instance)
	}
	return units
}

// shifted returns the counts that have gone to other lines of the unit, or to other targets of its calls.
// It returns 0 for as little as optimization alone shifts.
func (u *unit) shifted(now *unit) (shifted float64) {
	scale := now.total / max(u.total, 1)
	var risen, fallen, unknown float64
	for line, count := range now.lines {
		before, known := u.lines[line]
		switch expected := before * scale; {
		case !known:
			unknown += count
		case count > tolerance*expected:
			risen += count - expected
		case expected > tolerance*count:
			fallen += expected - count
		}
	}
	if risen >= minRisen*now.total || fallen >= minFallen*now.total || unknown >= minUnknown*now.total {
		shifted = max(risen+unknown, fallen)
	}
	// A target that the compiler made a direct call is no longer counted, so only a rise says anything.
	for target, count := range now.targets {
		if calls, known := u.lines[target.unitLine]; known && count > calls*scale/2 && count > tolerance*u.targets[target]*scale {
			shifted = max(shifted, count)
		}
	}
	return shifted
}

// isNew reports whether most of the unit's counts are on lines that were not known as hot, inlined or not.
func (u *unit) isNew(known map[unitLine]float64) bool {
	var unknown float64
	for line, count := range u.lines {
		if count > tolerance*known[line] {
			unknown += count
		}
	}
	return unknown > u.total/2
}

func (u *unit) sum() *afdo.Instance {
	sum := &afdo.Instance{}
	for _, c := range u.copies {
		addShare(sum, c.Instance, 1)
	}
	return sum
}

// replace gives each copy of a unit in the basis its share of the fresh counts.
func (r *reviser) replace(symbol afdo.Symbol, old, now *unit) {
	sum, function := now.sum(), r.basis.Functions[symbol]
	for _, c := range old.copies {
		share := 1.0
		if c.Instance != &function.Instance {
			share = c.total / max(old.total, 1)
		}
		*c.Instance = afdo.Instance{}
		addShare(c.Instance, sum, share)
	}
	function.Head = 0 // The compiler infers it, as it must if some copies were inlined.
	if len(now.copies) == 1 {
		function.Head = now.head
	}
}

// rescale makes a unit hotter or colder as a whole.
func (r *reviser) rescale(symbol afdo.Symbol, u *unit, factor float64) {
	scale := func(count uint64) uint64 { return roundCount(math.Ceil(float64(count) * factor)) }
	for _, position := range u.positions {
		position.Count = scale(position.Count)
		for target, count := range position.Targets {
			position.Targets[target] = scale(count)
		}
	}
	r.basis.Functions[symbol].Head = scale(r.basis.Functions[symbol].Head)
}
