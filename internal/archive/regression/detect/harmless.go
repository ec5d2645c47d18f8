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
	if plain := c.plainFactor(); plain > max(c.dilution.factor, clearFactor) {
		c.dilution.factor = plain
	}
	return *c.dilution
}

// clearFactor is more than cycles move the median function from one bin to the next.
const clearFactor = 1.03

// plainFactor is how the median function moved across a step, with no fit in between that could take the move for something else.
func (c *contrast) plainFactor() float64 {
	if c.shape == nil || c.shape.first == 0 || c.value >= 0 && c.shape.isRamp() {
		return 1
	}
	var factors []weighted
	for _, function := range c.leaves {
		shares := c.shares(c.self[function], false)
		was, is := median(shares[max(c.shape.first-2, 0):c.shape.first]), median(shares[c.shape.full:min(c.shape.full+2, len(shares))])
		if samples := was * c.binSamples[c.shape.first-1]; samples >= 100 {
			factors = append(factors, weighted{is / was, 1})
		}
	}
	if len(factors) < leastPeers {
		return 1
	}
	return weightedMedian(factors)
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
	return min(e.z, (e.change-owed)/math.Sqrt(e.variance+common.variance*square(e.before)))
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
	stacks, callers := c.total[function].without(taken), c.callers(function)
	underNewName := own.isNew() && slices.ContainsFunc(callers, func(caller int32) bool { return caller >= 0 && c.estimate(c.total[caller]).isNew() })
	factor := c.commonFactor().factor
	var family, twin stackSet
	anyGone, mismatch := false, math.Inf(1)
	for _, other := range c.tested {
		e := c.estimate(c.total[other])
		// A rename on part of the fleet, with no label to show it, leaves some of the old name.
		gave := e.isGone() || own.isNew() && e.after() < factor*e.before && e.z < -noticeable
		if other == function || !gave && !e.isNew() {
			continue
		}
		related := underNewName || slices.ContainsFunc(c.callers(other), func(caller int32) bool { return slices.Contains(callers, caller) })
		if related && (e.isGone() || e.isNew()) {
			family, anyGone = family.with(c.total[other]), anyGone || e.isGone()
		}
		gap := math.Abs(own.change + e.after() - factor*e.before)
		if gave && (related || own.isNew() && e.isGone()) && gap < mismatch && gap < own.change/4+3*math.Sqrt(own.variance+e.variance) {
			twin, mismatch = c.total[other], gap
		}
	}
	net := own
	if twin != nil {
		if net = c.estimate(stacks.with(twin)); c.excess(net) < bar {
			return net, false
		}
	}
	if !anyGone {
		family = nil
	}
	for _, caller := range callers {
		if own.isNew() && caller >= 0 {
			family = family.with(c.self[caller])
		}
	}
	if family == nil {
		return net, true
	}
	// What was blamed on others is left out on both sides.
	together := c.estimate(stacks.with(family).without(taken))
	switch score := c.excess(together); {
	case together.change > net.change/2:
		// If the others fell, code did move, and the function's own rise proves nothing.
		return net, score >= bar || score >= plausible && c.estimate(family.without(stacks)).z > -plausible
	default:
		together.before = own.after() - together.change
		return together, score >= bar
	}
}
