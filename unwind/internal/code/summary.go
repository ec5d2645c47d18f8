package code

import (
	"slices"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	// A search that fails in fewer steps is not worth remembering.
	longSearch = 500
	// These two hold a binary's summaries to 16 MiB.
	maxSummaries = 32
	maxArrivals  = 1 << 15
)

// summary is what a search from a function's entry found before it ran out of paths. An interpreter has
// thousands of sampled addresses that no such search reaches, and one cached summary answers for them all.
type summary struct {
	// cost is how much of the budget the search used.
	cost int
	// arrivals lists the points that it reached.
	arrivals []Point
	// dispatch is the rule at the first jump whose target is unknown.
	dispatch         *rule.Rule
	dispatches       bool
	returnsAsEntered bool
}

// summarize sums up a search that has not reached its goal.
func (s *search) summarize(cost int) *summary {
	v := &summary{cost: cost, arrivals: slices.Clone(s.arrivals), dispatches: s.dispatch != nil, returnsAsEntered: s.returnsAsEntered()}
	if v.dispatches {
		s.path = *s.dispatch
		v.dispatch = s.ruleFromEntry()
	}
	return v
}

// reachesNear reports whether some path runs just beyond an address.
func (v *summary) reachesNear(address uint64) bool {
	const near = 1024
	return slices.ContainsFunc(v.arrivals, func(p Point) bool { return p.Address-address < near })
}

// tryEntry follows the code from an entry to a point, and judges what it finds there.
// If no path gets there, it returns a summary instead.
func (r *Reader) tryEntry(entry, at Point, ahead *search, makesFrame bool, budget *int) (*rule.Rule, *summary) {
	if v, known := r.summaries.lookUp(entry); known && v.cost <= *budget && !slices.Contains(v.arrivals, at) {
		*budget -= v.cost
		return nil, v
	}
	before := *budget
	s := r.reach(entry, at, budget)
	defer s.release()
	if s.reached != nil {
		return s.confirmEntry(ahead, makesFrame), nil
	}
	v := s.summarize(before - *budget)
	if v.cost >= longSearch && len(v.arrivals) <= maxArrivals && *budget >= 0 {
		r.summaries.put(entry, v, maxSummaries)
	}
	return nil, v
}
