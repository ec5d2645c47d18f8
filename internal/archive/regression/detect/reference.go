package detect

import (
	"cmp"
	"math"
	"slices"
)

const (
	// maxMovers is how many of the largest functions are looked at. A smaller one moves the others' shares too little.
	maxMovers = 64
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
	quiet, movers := slices.Clone(a.samples), 0
	for i, leaf := range leaves {
		for bin, share := range shares[i] {
			shares[i][bin] = toRoot(share / common[bin])
		}
		if _, moved := a.timeline.nextChange(shares[i]); moved {
			addScaled(quiet, -1, a.count(a.self[leaf]))
			movers++
		}
	}
	part := sum(quiet) / sum(a.samples)
	if movers == 0 || part < leastQuiet || len(a.leaves)-movers < 2 {
		return
	}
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
