package detect

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"
)

const (
	// leastChange is the smallest rise that is reported, as a share of the service.
	leastChange = 0.0005
	// leastDuration tells a step from a spike that has not passed yet. A short range asks for a quarter of itself.
	leastDuration = 45 * time.Minute
	// plausible is the score for a choice among a few explanations, once a step is certain.
	plausible = 3
)

// candidate is a function whose share rose across a contrast.
type candidate struct {
	function int32
	contrast *contrast
	estimate estimate
	// bar is the score that allows for the number of functions.
	bar float64
}

// OverTime returns the steps that last until the end of the counts. Without any, it returns one with the chance falseAlarm at most.
func OverTime(ctx context.Context, counts *Counts, falseAlarm float64) ([]Step, error) {
	a := newAnalysis(counts, func(Cell) bool { return true })
	if len(a.tested) == 0 {
		return nil, nil
	}
	if a.timeline == nil {
		return Between(ctx, counts, falseAlarm, -1)
	}
	// Half of the chance goes to the releases, and half to all times.
	chance := falseAlarm / 2 / float64(len(a.tested))
	var releases []*contrast
	for value := 1; value < len(a.Values); value++ {
		c := a.atValue(value-1, value, func(other int) bool { return other >= value })
		if c != nil && c.at.After(a.Values[0].First) && !c.shape.passes && a.lasts(c.shape.first) {
			releases = append(releases, c)
		}
	}
	var candidates []candidate
	atTimes := map[[2]int]*contrast{}
	for _, function := range a.tested {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		consider := func(c *contrast, tries int) {
			found, ok := c.test(function, chance, tries)
			if ok && !c.traceOf(a.total[function]).undone(c.shape) {
				candidates = append(candidates, found)
			}
		}
		for _, c := range releases {
			consider(c, len(releases))
		}
		for _, rise := range a.rises(function) {
			key := [2]int{rise.first, rise.full}
			if atTimes[key] == nil {
				atTimes[key] = a.atTime(rise)
			}
			consider(atTimes[key], 2*len(a.binSamples)) // Ramps add about as many tries as steps do.
		}
	}
	return a.blame(ctx, candidates)
}

// Between compares each value of the label with the one before it, or with base unless that is negative.
func Between(ctx context.Context, counts *Counts, falseAlarm float64, base int) (steps []Step, _ error) {
	var pairs [][2]int
	for value := range counts.Values {
		if base < 0 && value > 0 {
			pairs = append(pairs, [2]int{value - 1, value})
		} else if base >= 0 && value != base {
			pairs = append(pairs, [2]int{base, value})
		}
	}
	for _, pair := range pairs {
		a := newAnalysis(counts, func(cell Cell) bool { return cell.Value == pair[0] || cell.Value == pair[1] })
		c := a.atValue(pair[0], pair[1], func(value int) bool { return value == pair[1] })
		var candidates []candidate
		for i := 0; i < len(a.tested) && c != nil && ctx.Err() == nil; i++ {
			if found, ok := c.test(a.tested[i], falseAlarm/float64(len(a.tested)*len(pairs)), 1); ok {
				candidates = append(candidates, found)
			}
		}
		found, err := a.blame(ctx, candidates)
		if err != nil {
			return nil, err
		}
		steps = append(steps, found...)
	}
	return steps, nil
}

func (c *contrast) test(function int32, chance float64, tries int) (candidate, bool) {
	e, bar := c.estimate(c.total[function]), criticalZ(chance/float64(tries))
	// Judged within its own background, a stretch of wandering or the flank of a cycle would pass too often.
	passes := e.z >= bar && e.evidence >= bar+c.handicap(e, bar)
	return candidate{function, c, e, criticalZ(chance)}, passes && e.change >= leastChange && !e.isGone()
}

// handicap is what a rise's evidence must have beyond the bar. Backgrounds that fit a little badly leave steps of a few percent
// of a function, and slow ramps, so those need more. Any other that is very clear in its own background needs less.
// The values are from simulation.
func (c *contrast) handicap(e estimate, bar float64) float64 {
	const slight, slowHours, veryClear = 0.05, 1.5, 1.5
	switch {
	case c.timeline == nil:
		return 0
	case e.change < slight*e.before, c.value < 0 && c.shape.isRamp() && c.timeline.hours[c.shape.full]-c.timeline.hours[c.shape.first] >= slowHours:
		return 0.5
	case e.z >= bar+veryClear:
		return -0.5
	}
	return 0
}

// rises returns the shapes with which a function went up for good.
func (a *analysis) rises(function int32) (rises []*shape) {
	t, changes := a.timeline, a.trace(a.total[function], true).changes
	for _, c := range changes {
		switch {
		case c.isLeftOver(changes):
		case !c.passes && c.size > 0:
			rises = append(rises, t.afterDip(c, changes))
		case c.passes && c.size < 0 && t.hours[c.end]-t.hours[c.first] >= 24: // A gain that was lost again.
			rises = append(rises, t.newShape(c.end, c.end, len(t.hours)))
		}
	}
	return slices.DeleteFunc(rises, func(s *shape) bool { return !a.lasts(s.first) || !a.lasts((s.first+s.full+1)/2) })
}

// lasts reports whether there is enough time on both sides of a bin's start.
func (a *analysis) lasts(bin int) bool {
	bins := len(a.binSamples)
	least := max(3, min(int(math.Ceil(leastDuration.Hours()/a.timeline.width-0.01)), bins/4))
	return bin >= least && bins-bin >= least
}

// blame gives each step to one function. The clearest candidate goes first, and the others must still rise without its stacks.
func (a *analysis) blame(ctx context.Context, candidates []candidate) (steps []Step, _ error) {
	slices.SortStableFunc(candidates, func(x, y candidate) int { return cmp.Compare(y.priority(), x.priority()) })
	candidates = withoutOldCode(candidates)
	var blamed []candidate
	for _, next := range candidates {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		c, taken := next.contrast, next.takenBy(blamed)
		if next.estimate = c.estimate(a.total[next.function].without(taken)); c.excess(next.estimate) < next.bar || !c.showsInTotal(next.function, next.estimate) {
			continue
		}
		if rest := c.withoutOtherMoves(next.function, taken); rest != nil && c.excess(c.estimate(rest)) < next.bar {
			continue
		}
		net, rose := c.netOfMoves(next.function, next.estimate, taken, next.bar)
		if !rose {
			continue
		}
		if inner := next.innermost(taken); inner.function != next.function {
			if innerNet, rose := c.netOfMoves(inner.function, inner.estimate, taken, plausible); rose {
				next, net = inner, innerNet
			}
		}
		standardError := net.standardError(a.timeline != nil)
		if net.change < ownRise*standardError { // Other backgrounds fit nearly as well, and leave no rise.
			continue
		}
		blamed = append(blamed, next)
		before, after := c.ofTotal(net)
		step := Step{
			Function: a.Functions[next.function], At: c.at, Sudden: c.value < 0, Before: before, After: after,
			StandardError: standardError, Sources: c.sourcesShowing(a.total[next.function], next.estimate),
		}
		if step.Sudden {
			step.Value = a.Values[c.commonestValueAfter()].Name
		} else {
			step.Value, step.Base = a.Values[c.value].Name, a.Values[c.base].Name
		}
		steps = append(steps, step)
	}
	return steps, ctx.Err()
}

// priority puts a release before a time that fits no better, and new names, which may be old code, last.
func (c candidate) priority() float64 {
	priority := square(c.estimate.evidence)
	if c.contrast.value >= 0 {
		priority = 1.1*priority + 3*simplicity
	}
	if c.estimate.isNew() {
		return -1 / priority
	}
	return priority
}

// takenBy returns the stacks whose rise is explained already. Only a change that a function has beside its blamed one is a second step.
func (c candidate) takenBy(blamed []candidate) (taken stackSet) {
	a := c.contrast.analysis
	for _, other := range blamed {
		if !c.isApartFrom(other) {
			taken = taken.with(a.total[other.function])
		}
	}
	return taken
}

func (c candidate) isApartFrom(other candidate) bool {
	a := c.contrast.analysis
	if a.timeline == nil || c.contrast == other.contrast {
		return false
	}
	return slices.ContainsFunc(a.trace(a.total[other.function], true).changes, func(own change) bool {
		return own.size > 0 && own.isPartOf(c.contrast.shape) && !own.isPartOf(other.contrast.shape)
	})
}

// innermost follows a rise down the stacks, for as long as one callee explains it.
func (c candidate) innermost(taken stackSet) candidate {
	for visited := []int32{c.function}; ; visited = append(visited, c.function) {
		stacks, best := c.contrast.total[c.function].without(taken), c
		for _, callee := range c.contrast.mainCallees(c.function, stacks, c.estimate) {
			if slices.Contains(visited, callee) {
				continue
			}
			e := c.contrast.estimate(c.contrast.total[callee].without(taken))
			if c.contrast.excess(e) < plausible || e.change < c.estimate.change/2 || best.function != c.function && e.z <= best.estimate.z {
				continue
			}
			// If the rest of the caller grew in proportion, the caller is run more often, and the callee is no dearer.
			rest := c.contrast.estimate(stacks.without(c.contrast.total[callee]))
			inProportion := c.estimate.change * ratio(rest.after(), c.estimate.after())
			if rest.change < c.estimate.change/10 || rest.change < inProportion/2 && rest.z < plausible || rest.z < ownRise && e.change > c.estimate.change*2/3 {
				best.function, best.estimate = callee, e
			}
		}
		if best.function == c.function {
			return c
		}
		c = best
	}
}

// mainCallees returns the functions below one that are large enough there to hold half of its rise.
func (c *contrast) mainCallees(function int32, stacks stackSet, e estimate) (callees []int32) {
	below, all := map[int32]float64{}, 0.0
	for _, stack := range stacks {
		after := 0.0
		for _, entry := range c.Stacks[stack].Entries {
			after += c.sides[entry.Cell] * c.samplesOf(entry)
		}
		all += after
		frames := c.Stacks[stack].Frames
		for _, callee := range frames[slices.Index(frames, function)+1:] {
			below[callee] += after
		}
	}
	for callee, after := range below {
		if after*e.after() >= all*e.change/2 {
			callees = append(callees, callee)
		}
	}
	slices.Sort(callees)
	return callees
}
