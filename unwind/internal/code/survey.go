package code

import (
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
	cost     int
	arrivals []Point
	// dispatch is the rule at the first jump that leads we know not where.
	dispatch         *rule.Rule
	dispatches       bool
	returnsAsEntered bool
}

// survey sums up a search that has not reached its goal.
func (s *search) survey(cost int) *survey {
	v := &survey{cost: cost, arrivals: slices.Clone(s.arrivals), dispatches: s.dispatch != nil, returnsAsEntered: s.returnsAsEntered()}
	if v.dispatches {
		s.path = *s.dispatch
		v.dispatch = s.invert()
	}
	return v
}

// passes reports whether some path runs just beyond an address.
func (v *survey) passes(address uint64) bool {
	const near = 1024
	return slices.ContainsFunc(v.arrivals, func(p Point) bool { return p.Address-address < near })
}

// tryEntry follows the code from an entry to a point, and judges what it finds there.
// If no path gets there, it returns a survey instead.
func (r *Reader) tryEntry(entry, at Point, ahead *search, makesFrame bool, budget *int) (*rule.Rule, *survey) {
	if v, known := r.surveys.lookUp(entry); known && v.cost <= *budget && !slices.Contains(v.arrivals, at) {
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
