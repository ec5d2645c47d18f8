package code

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	// A search that fails in fewer steps is not worth remembering.
	longSearch = 500
	// These two hold a binary's surveys to 16 MiB.
	maxSurveys  = 32
	maxArrivals = 1 << 15
)

// survey is what a search from an entry saw before it ran out of paths. An interpreter has
// thousands of sampled addresses that no such search gets to, and one survey says so for all.
type survey struct {
	cost int
	// arrivals is sorted by address.
	arrivals []Point
	// dispatch is the rule at the first jump that leads we know not where.
	dispatch         *rule.Rule
	dispatches       bool
	returnsAsEntered bool
}

// survey sums up a search that has not reached its goal.
func (s *search) survey(cost int) *survey {
	v := &survey{cost: cost, arrivals: slices.Clone(s.arrivals), dispatches: s.dispatch != nil, returnsAsEntered: s.returnsAsEntered()}
	slices.SortFunc(v.arrivals, func(a, b Point) int { return compareAddress(a, b.Address) })
	if v.dispatches {
		s.path = *s.dispatch
		v.dispatch = s.invert()
	}
	return v
}

func compareAddress(p Point, address uint64) int { return cmp.Compare(p.Address, address) }

// from returns the arrivals at an address or beyond it.
func (v *survey) from(address uint64) []Point {
	i, _ := slices.BinarySearchFunc(v.arrivals, address, compareAddress)
	return v.arrivals[i:]
}

func (v *survey) reaches(goal Point) bool {
	for _, arrival := range v.from(goal.Address) {
		if arrival == goal || arrival.Address != goal.Address {
			return arrival == goal
		}
	}
	return false
}

// passes reports whether some path runs just beyond an address.
func (v *survey) passes(address uint64) bool {
	const near = 1024
	beyond := v.from(address)
	return len(beyond) > 0 && beyond[0].Address-address < near
}

// tryEntry follows the code from an entry to a point, and judges what it finds there.
// If no path gets there, it returns a survey instead.
func (r *Reader) tryEntry(entry, at Point, ahead *search, makesFrame bool, budget *int) (*rule.Rule, *survey) {
	if v, known := r.surveys.lookUp(entry); known && v.cost <= *budget && !v.reaches(at) {
		*budget -= v.cost
		return nil, v
	}
	before := *budget
	s := r.reach(entry, at, budget)
	defer s.release()
	if s.reached != nil {
		return s.judge(ahead, makesFrame), nil
	}
	v := s.survey(before - *budget)
	if v.cost >= longSearch && len(v.arrivals) <= maxArrivals && *budget >= 0 {
		r.surveys.keep(entry, v, maxSurveys)
	}
	return nil, v
}
