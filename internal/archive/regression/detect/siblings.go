package detect

import (
	"cmp"
	"math"
	"slices"
)

// mostOf is the part of some stacks that a caller must hold to be theirs, and that of a service that makes a caller its root.
const mostOf = 0.9

// family is the stacks of a caller that did not change.
type family struct {
	samples float64
	stacks  stackSet
	// courses is filled on demand, with and without the hosts' levels.
	courses map[bool]*course
}

// course is a family's share in each bin, and the process that suits it.
type course struct {
	shares []float64
	*process
}

func (a *analysis) courseOf(f *family, levelled bool) *course {
	if f.courses[levelled] == nil {
		shares := a.dampedShares(f.stacks, levelled)
		roots := toRoots(shares)
		s := a.timeline.newModel(roots, nil).newSeries(roots)
		f.courses[levelled] = &course{shares, s.backgrounds[s.background].process}
	}
	return f.courses[levelled]
}

func (a *analysis) familyOf(caller int32) *family {
	if a.families[caller] == nil {
		stacks := a.total[caller].without(a.moved)
		a.families[caller] = &family{a.samplesIn(stacks), stacks, map[bool]*course{}}
	}
	return a.families[caller]
}

func (a *analysis) dampedShares(stacks stackSet, levelled bool) []float64 {
	return a.sharesOf(a.countWith(stacks, a.damping), levelled)
}

// siblings returns the roots that some stacks would have if they kept pace with the rest of a caller, or nil if they have none.
// A daily cycle is mostly one in the mix of requests, so all that a kind of request runs has the same.
func (a *analysis) siblings(stacks stackSet, shares []float64, levelled bool) (best []float64) {
	if a.families == nil || len(stacks) == 0 {
		return nil
	}
	heaviest := slices.MaxFunc(stacks, func(x, y int32) int { return cmp.Compare(a.stackSamples[x], a.stackSamples[y]) })
	samples, unmoved := a.samplesIn(stacks), stacks.without(a.moved)
	own, ownSamples := a.dampedShares(unmoved, levelled), a.samplesIn(unmoved)
	// Fewer siblings than this would bring more noise than they take, or be much the same as the last.
	least, leastGap := 1.5*samples, math.Inf(1)
	for _, caller := range slices.Backward(a.Stacks[heaviest].Frames) {
		f := a.familyOf(caller)
		if f.samples-ownSamples < least || f.samples > mostOf*a.unmovedSamples || a.samplesIn(stacks.without(a.total[caller])) > (1-mostOf)*samples {
			continue
		}
		least = 1.5 * (f.samples - ownSamples)
		whole := a.courseOf(f, levelled)
		paced := slices.Clone(whole.shares)
		addScaled(paced, -1, own)
		factor := ratio(median(shares), median(paced))
		for bin, share := range paced {
			paced[bin] = toRoot(factor * share)
		}
		paced = whole.smooth(paced)
		if gap := gapBetween(shares, paced); gap < leastGap {
			best, leastGap = paced, gap
		}
	}
	return best
}

// gapBetween says how differently two series move over a sixth of the range. A step or a spike in one adds much the same, whatever the other is.
func gapBetween(shares, roots []float64) (gap float64) {
	lag := len(shares) / 6
	for bin := lag; bin < len(shares); bin++ {
		gap += math.Abs(toRoot(shares[bin]) - roots[bin] - toRoot(shares[bin-lag]) + roots[bin-lag])
	}
	return gap
}
