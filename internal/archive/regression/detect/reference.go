package detect

import (
	"cmp"
	"math"
	"slices"
)

const (
	// maxMovers is how many of the largest functions are looked at. A smaller one moves the others' shares too little.
	maxMovers = 64
	// leastMove is relative to the function. A smaller change may be the median's own.
	leastMove = 0.1
	// leastQuiet is the smallest part of a service that can stand for it.
	leastQuiet = 0.2
)

// findReference makes the functions that did not change the yardstick for all. A spike or a gain in one then moves no other.
func (a *analysis) findReference() {
	leaves, counts := slices.Clone(a.leaves), map[int32]float64{}
	for _, leaf := range leaves {
		counts[leaf] = sum(a.count(a.self[leaf]))
	}
	slices.SortStableFunc(leaves, func(x, y int32) int { return cmp.Compare(counts[y], counts[x]) })
	leaves = leaves[:min(len(leaves), maxMovers)]
	shares, usual := make([][]float64, len(leaves)), make([]float64, len(leaves))
	for i, leaf := range leaves {
		shares[i] = a.shares(a.self[leaf], true)
		usual[i] = median(shares[i])
	}
	// The median function is a rough yardstick, but good enough to tell which ones moved.
	common := make([]float64, len(a.binSamples))
	for bin := range common {
		var factors []weighted
		for i := range leaves {
			factors = append(factors, weighted{shares[i][bin] / usual[i], min(math.Sqrt(usual[i]*a.binSamples[bin]), 10)})
		}
		common[bin] = weightedMedian(factors)
	}
	var movers []int32
	moved := map[int32]float64{}
	for i, leaf := range leaves {
		for bin, share := range shares[i] {
			shares[i][bin] = toRoot(share / common[bin])
		}
		if c, found := a.timeline.nextChange(shares[i]); found {
			if size := toShare(toRoot(usual[i])+math.Abs(c.size)) - usual[i]; size > leastMove*usual[i] {
				movers, moved[leaf] = append(movers, leaf), size
			}
		}
	}
	slices.SortStableFunc(movers, func(x, y int32) int { return cmp.Compare(moved[y], moved[x]) })
	quiet, all := slices.Clone(a.samples), sum(a.samples)
	for _, leaf := range movers[:min(len(movers), len(a.leaves)-2)] {
		if sum(quiet)-counts[leaf] >= leastQuiet*all {
			addScaled(quiet, -1, a.count(a.self[leaf]))
		}
	}
	part := sum(quiet) / all
	for i, samples := range a.samples {
		// A cell with few samples says little of its own yardstick.
		const priorSamples = 10
		a.stretch[i] = part * (samples + priorSamples) / (max(quiet[i], 0) + part*priorSamples)
	}
}

// ofTotal turns an estimate from shares of the yardstick into shares of the service's total. What another function saved is not added.
func (c *contrast) ofTotal(e estimate) (before, after float64) {
	inBins := make([][2]weighted, len(c.binSamples))
	for i, stretch := range c.stretch {
		mean := &inBins[c.bins[i]][c.side(i)]
		mean.value, mean.weight = mean.value+c.samples[i]*stretch, mean.weight+c.samples[i]
	}
	var stretches [2][]weighted
	for bin, sides := range inBins {
		for side, mean := range sides {
			if mean.weight > 0 && c.isNearby(bin) {
				stretches[side] = append(stretches[side], weighted{mean.value / mean.weight, mean.weight})
			}
		}
	}
	was, is := cmp.Or(weightedMedian(stretches[0]), 1), cmp.Or(weightedMedian(stretches[1]), 1)
	// Only the function's own growth enlarges the total here.
	growth := min(max(is/was, 1), 1+e.change/was)
	return max(e.before/was, 0), min(e.after()/was/growth, 1)
}

// showsInTotal checks a function that is most of its service by its plain share. It holds much of the yardstick, and rises whenever that shrinks.
func (c *contrast) showsInTotal(function int32, e estimate) bool {
	if c.timeline == nil || e.before < 0.5 {
		return true
	}
	var sides [2]weighted
	for i, count := range c.count(c.total[function]) {
		if side := &sides[c.side(i)]; c.isNearby(c.bins[i]) {
			side.value, side.weight = side.value+count/c.stretch[i], side.weight+c.samples[i]
		}
	}
	was, is := ratio(sides[0].value, sides[0].weight), ratio(sides[1].value, sides[1].weight)
	return is-was >= max(leastChange, e.change*(1-is)/2)
}
