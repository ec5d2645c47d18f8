package detect

import (
	"math"
	"slices"
)

// dilution is the factor by which the shares of unchanged functions moved, because others got cheaper or dearer.
type dilution struct{ factor, variance float64 }

// commonFactor takes what most functions did for no change. It pools those that agree with the median.
func (c *contrast) commonFactor() dilution {
	if c.dilution != nil {
		return *c.dilution
	}
	var peers []estimate
	var factors []weighted
	for _, function := range c.leaves {
		if e := c.estimate(c.self[function]); !e.isNew() && !e.isGone() && e.before > 0 && e.variance > 0 {
			// Precise functions count for more, but only up to a point: the largest may be the one that changed.
			peers, factors = append(peers, e), append(factors, weighted{e.after() / e.before, min(e.before/math.Sqrt(e.variance), 10)})
		}
	}
	centre := weightedMedian(factors)
	var agreeing, weightedSum, precision float64
	for _, e := range peers {
		if square(e.after()-centre*e.before) <= 9*e.variance {
			agreeing++
			weightedSum += e.after() * e.before / e.variance
			precision += square(e.before) / e.variance
		}
	}
	c.dilution = &dilution{factor: 1}
	switch {
	case agreeing >= 2 || len(peers) == 1:
		c.dilution = &dilution{weightedSum / precision, 1 / precision}
	case len(peers) > 1 && c.totalFell(): // No two agree, so shares cannot tell which function moved.
		c.dilution.factor = factors[len(factors)-1].value
	}
	return *c.dilution
}

// totalFell reports whether a host did less after than before: in a bin, or in all if the runs were short.
func (c *contrast) totalFell() bool {
	var weights, parts [2]float64
	seen := map[int]bool{}
	for i, cell := range c.Cells {
		if c.samples[i] > 0 {
			if weights[c.side(i)] += cell.Weight; c.timeline != nil || !seen[c.unit(i)] {
				parts[c.side(i)]++
			}
			seen[c.unit(i)] = true
		}
	}
	return weights[1]*parts[0] < weights[0]*parts[1]
}

// excess returns the score of the part of a rise that is not owed to other functions getting cheaper.
func (c *contrast) excess(e estimate) float64 {
	common := c.commonFactor()
	owed := max(common.factor-1, 0) * e.before
	if e.change-owed < leastChange || e.variance == 0 {
		return 0
	}
	if owed == 0 {
		return e.z
	}
	return e.z * (1 - owed/e.change) * math.Sqrt(e.variance/(e.variance+common.variance*square(e.before)))
}

// withoutOtherMoves returns a caller's stacks less those of the callees that changed, but did not rise here. It is nil if there are none.
// A callee's spike or gain is clear in the callee, but in the caller it can blend with the daily cycle into a step.
func (c *contrast) withoutOtherMoves(function int32, taken stackSet) stackSet {
	stacks := c.total[function].without(taken)
	all := len(stacks)
	for _, leaf := range c.movers {
		if leaf != function && slices.ContainsFunc(c.self[leaf], stacks.has) && c.estimate(c.self[leaf]).z < ownRise {
			stacks = stacks.without(c.self[leaf])
		}
	}
	if len(stacks) == all {
		return nil
	}
	return stacks
}

// callers returns the functions that call one directly. A root's caller is -1.
func (a *analysis) callers(function int32) (callers []int32) {
	for _, stack := range a.total[function] {
		caller, frames := int32(-1), a.Stacks[stack].Frames
		if depth := slices.Index(frames, function); depth > 0 {
			caller = frames[depth-1]
		}
		callers = append(callers, caller)
	}
	slices.Sort(callers)
	return slices.Compact(callers)
}

// netOfMoves measures a function together with the code that it may have taken over: that of a function that went away,
// or, if it is new, of its callers. It returns the rise that is left, and false if there is none.
func (c *contrast) netOfMoves(function int32, own estimate, taken stackSet, bar float64) (estimate, bool) {
	stacks, net := c.total[function].without(taken), own
	if twin := c.oldName(function, own); twin != nil {
		if net = c.estimate(stacks.with(twin)); c.excess(net) < bar {
			return net, false
		}
	}
	// What was blamed on others is left out on both sides.
	others := c.movedCode(function, own).without(taken).without(stacks)
	if len(others) == 0 {
		return net, true
	}
	together := c.estimate(stacks.with(others))
	score := c.excess(together)
	if together.change <= net.change/2 {
		together.before = own.after() - together.change
		return together, score >= bar
	}
	// If the others fell, code did move, and the function's own rise proves nothing.
	return net, score >= bar || (score >= plausible || !own.isNew()) && c.estimate(others).z > -plausible
}

// withoutOldCode drops a new name everywhere if it is old code in any contrast. A slow rollout brings it
// in several steps, and across one of those alone it may not match the old name.
func withoutOldCode(candidates []candidate) []candidate {
	old := map[int32]bool{}
	for _, c := range candidates {
		if c.estimate.isNew() && !old[c.function] {
			_, rose := c.contrast.netOfMoves(c.function, c.estimate, nil, c.bar)
			old[c.function] = !rose
		}
	}
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.estimate.isNew() && old[c.function] })
}

// sharesCaller returns a test for the functions that stand beside one. Under a caller with a new name, any may.
func (c *contrast) sharesCaller(function int32, own estimate) func(other int32) bool {
	callers := c.callers(function)
	underNewName := own.isNew() && slices.ContainsFunc(callers, func(caller int32) bool { return caller >= 0 && c.estimate(c.total[caller]).isNew() })
	return func(other int32) bool {
		return underNewName || slices.ContainsFunc(c.callers(other), func(caller int32) bool { return slices.Contains(callers, caller) })
	}
}

// oldName returns the stacks of the function that lost most nearly what a new one gained, or nil.
func (c *contrast) oldName(function int32, own estimate) (twin stackSet) {
	if !own.isNew() {
		return nil
	}
	isBeside, factor, mismatch := c.sharesCaller(function, own), c.commonFactor().factor, math.Inf(1)
	for _, other := range c.tested {
		e := c.estimate(c.total[other])
		gap := math.Abs(own.change + e.after() - factor*e.before)
		if other == function || gap >= min(mismatch, own.change/4+3*math.Sqrt(own.variance+e.variance)) {
			continue
		}
		// A rename on part of the fleet, with no label to show it, leaves some of the old name.
		if e.isGone() || e.after() < factor*e.before && e.z < -noticeable && isBeside(other) {
			twin, mismatch = c.total[other], gap
		}
	}
	return twin
}

// movedCode returns the stacks among which code may have moved beside a function: those of the functions
// that came or went, and their callers' own, from which they were split or into which they were inlined.
func (c *contrast) movedCode(function int32, own estimate) (stacks stackSet) {
	isBeside, anyGone := c.sharesCaller(function, own), false
	for _, other := range c.tested {
		if e := c.estimate(c.total[other]); other != function && (e.isGone() || e.isNew()) && isBeside(other) {
			stacks = stacks.with(c.total[other]).with(c.callersOwn(other))
			anyGone = anyGone || e.isGone() && (own.isNew() || -e.change > own.change/4)
		}
	}
	if !anyGone {
		stacks = nil
	}
	if own.isNew() || anyGone {
		stacks = stacks.with(c.callersOwn(function))
	}
	return stacks
}

// callersOwn returns the stacks that end in a function's callers.
func (a *analysis) callersOwn(function int32) (stacks stackSet) {
	for _, caller := range a.callers(function) {
		if caller >= 0 {
			stacks = stacks.with(a.self[caller])
		}
	}
	return stacks
}
