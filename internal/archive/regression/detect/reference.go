package detect

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const (
	// maxMovers is how many of the largest functions are looked at. A smaller one moves the others' shares too little.
	maxMovers = 96
	// These are relative to the function. A change below leastMove is mostly the median's own, and one above sureMove is not.
	leastMove, sureMove = 0.1, 0.25
	// leastQuiet is the smallest part of a service that can stand for it.
	leastQuiet = 0.2
)

// findReference makes the functions that did not change the yardstick for all. A spike or a gain in one then moves no other.
func (a *analysis) findReference() {
	leaves := a.largestLeaves()
	// The median function is a rough yardstick, but good enough to tell which ones moved far.
	moves, sure := map[int32]float64{}, map[int32]float64{}
	for i, roots := range a.againstMedian(leaves) {
		size, usual := a.timeline.newModel(roots, nil).newSeries(roots).move()
		if size > leastMove*usual {
			moves[leaves[i]] = size
		}
		if size > sureMove*usual {
			sure[leaves[i]] = size
		}
	}
	// Beside their siblings, smaller moves show too, and those that were only the median's do not.
	a.setAside(moves)
	known := len(sure)
	moves, unchanged := a.findMoves(leaves, sure)
	if len(sure) > known { // That yardstick was not sound.
		a.setAside(sure)
		moves, unchanged = a.findMoves(leaves, sure)
	}
	a.setAside(moves)
	if len(moves) > len(leaves)/2 { // As when all hosts were replaced. Those that are left seem quiet only by chance.
		a.families = nil
	}
	a.timeline.learnRarities(unchanged)
}

// largestLeaves ranks them by their peaks, so that the two names of a renamed one come together. It also damps the first quarter:
// their noise is mostly that of their work, which size does not lessen, so in the yardstick and among siblings they weigh no more than the next.
func (a *analysis) largestLeaves() []int32 {
	var totals [stretches]float64
	for bin, samples := range a.binSamples {
		totals[a.stretchOf(bin)] += samples
	}
	peaks := make([]float64, len(a.Functions))
	for _, leaf := range a.leaves {
		var shares [stretches]float64
		for _, stack := range a.self[leaf] {
			for _, entry := range a.Stacks[stack].Entries {
				stretch := a.stretchOf(a.bins[entry.Cell])
				shares[stretch] += a.samplesOf(entry) / totals[stretch]
			}
		}
		peaks[leaf] = slices.Max(shares[:])
	}
	leaves := slices.SortedStableFunc(slices.Values(a.leaves), func(x, y int32) int { return cmp.Compare(peaks[y], peaks[x]) })
	leaves, a.damping = leaves[:min(len(leaves), maxMovers)], map[int32]float64{}
	for _, leaf := range leaves[:len(leaves)/4] {
		a.damping[leaf] = peaks[leaves[len(leaves)/4]] / peaks[leaf]
	}
	return leaves
}

// findMoves judges the leaves that are not yet sure to have moved, and adds to sure those that now are.
func (a *analysis) findMoves(leaves []int32, sure map[int32]float64) (moves map[int32]float64, unchanged []*series) {
	moves = maps.Clone(sure)
	for _, leaf := range leaves {
		if sure[leaf] > 0 {
			continue
		}
		m, roots := a.modelOf(a.self[leaf], true)
		s := m.newSeries(roots)
		if size, usual := s.move(); size == 0 {
			unchanged = append(unchanged, s)
		} else if moves[leaf] = size; size > sureMove*usual {
			sure[leaf] = size
		}
	}
	return moves, unchanged
}

// againstMedian returns the roots of each leaf, with the factor by which the median leaf moved taken out of each bin.
func (a *analysis) againstMedian(leaves []int32) [][]float64 {
	shares, usual := make([][]float64, len(leaves)), make([]float64, len(leaves))
	for i, leaf := range leaves {
		shares[i] = a.shares(a.self[leaf], true)
		usual[i] = median(shares[i])
	}
	factors := make([]weighted, len(leaves))
	for bin, samples := range a.binSamples {
		for i := range leaves {
			factors[i] = weighted{shares[i][bin] / usual[i], min(math.Sqrt(usual[i]*samples), 10)}
		}
		common := weightedMedian(factors)
		for i := range leaves {
			shares[i][bin] = toRoot(shares[i][bin] / common)
		}
	}
	return shares
}

// move returns the share by which a series changed, or 0, and its usual share. It asks for no evidence against
// other backgrounds: a mover that stays in the yardstick does harm, and a quiet function that leaves it does none.
func (s *series) move() (size, usual float64) {
	root := median(s.roots)
	if c := s.bestChange(); math.Abs(c.z) >= noticeable {
		size = toShare(root+math.Abs(c.size)) - toShare(root)
	}
	return size, toShare(root)
}

// setAside takes the leaves that moved out of the yardstick, the largest moves first, and out of their families.
func (a *analysis) setAside(moves map[int32]float64) {
	a.movers = slices.SortedFunc(maps.Keys(moves), func(x, y int32) int { return cmp.Or(cmp.Compare(moves[y], moves[x]), cmp.Compare(x, y)) })
	a.stretch, a.families, a.moved = slices.Repeat([]float64{1}, len(a.Cells)), map[int32]*family{}, nil
	all := sum(a.samples)
	var unmoved stackSet
	for _, stacks := range a.self {
		unmoved = append(unmoved, stacks...)
	}
	slices.Sort(unmoved)
	for i, leaf := range a.movers {
		if a.moved = a.moved.with(a.self[leaf]); i < len(a.leaves)-2 && a.samplesIn(unmoved)-a.samplesIn(a.self[leaf]) >= leastQuiet*all {
			unmoved = unmoved.without(a.self[leaf])
		}
	}
	a.unmovedSamples = all - a.samplesIn(a.moved)
	quiet := a.countWith(unmoved, a.damping)
	part := sum(quiet) / all
	for i, samples := range a.samples {
		// A cell with few samples says little of its own yardstick.
		const priorSamples = 10
		a.stretch[i] = part * (samples + priorSamples) / (quiet[i] + part*priorSamples)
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
