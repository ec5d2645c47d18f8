package detect

import (
	"math"
	"slices"
	"time"
)

// contrast divides the cells into before and after, by time or by a label.
type contrast struct {
	*analysis
	// sides has 0 for each cell before, 1 for each after, and a fraction on a ramp.
	sides []float64
	// shape is the part of each bin that is after. It is nil without a timeline.
	shape *shape
	at    time.Time
	// value is the label's value after, and base that before. Both are -1 if time alone divides.
	value, base int
	// paired is set if the same hosts are on both sides, so that their differences cancel.
	paired bool
	// byBin is set if cells are compared only within their bin.
	byBin bool
	// within is what is left of sides once bins and hosts have explained what they can, and information its weighted squares.
	within      []float64
	information float64
	// hostLoading is how much of the variance between hosts enters the difference.
	hostLoading float64
	units       int

	estimates map[uint64]estimate
	hostPrior *float64
	dilution  *dilution
}

// newContrast takes the shape of a change that time alone dates, or nil.
func (a *analysis) newContrast(sides []float64, sudden *shape) *contrast {
	c := &contrast{analysis: a, sides: sides, value: -1, base: -1, estimates: map[uint64]estimate{}}
	bySource, totals := make([][2]float64, a.Sources), [2]float64{}
	for i, cell := range a.Cells {
		bySource[cell.Source][c.side(i)] += a.samples[i]
		totals[c.side(i)] += a.samples[i]
	}
	var staying [2]float64
	for _, samples := range bySource {
		for side := range samples {
			if samples[side] > 0 {
				c.units++
				c.hostLoading += square(samples[side] / totals[side])
			}
			if samples[1-side] > 0 {
				staying[side] += samples[side] / max(totals[side], 1)
			}
		}
	}
	c.shape, c.paired = sudden, max(staying[0], staying[1]) >= 0.5
	if sudden != nil {
		c.paired = c.hostsStayed()
	}
	if c.paired && (c.units > 2 || a.timeline != nil) {
		c.hostLoading = 0 // But two single runs differ as two hosts do.
	}
	return c
}

// hostsStayed reports whether most samples around the shape are from hosts that ran both a little before it and a little after.
func (c *contrast) hostsStayed() bool {
	const margin = 3
	early, late := max(c.shape.first-margin, 0), min(c.shape.full+margin, len(c.binSamples)-1)
	before, after := make([]float64, c.Sources), make([]float64, c.Sources)
	for i, cell := range c.Cells {
		if bin := c.bins[i]; bin <= early && c.isNearby(bin) {
			before[cell.Source] += c.samples[i]
		} else if bin >= late && c.isNearby(bin) {
			after[cell.Source] += c.samples[i]
		}
	}
	var stayedBefore, stayedAfter float64
	for source := range before {
		if before[source] > 0 && after[source] > 0 {
			stayedBefore, stayedAfter = stayedBefore+before[source], stayedAfter+after[source]
		}
	}
	return max(ratio(stayedBefore, sum(before)), ratio(stayedAfter, sum(after))) >= 0.5
}

func (c *contrast) isNearby(bin int) bool {
	const nearby = 8
	return c.shape == nil || bin >= c.shape.first-nearby && bin < c.shape.full+nearby
}

// isOuter reports whether a bin is in the outer half of its side, where even a slow rollout has not begun or is over.
func (c *contrast) isOuter(bin int) bool {
	if c.shape == nil || c.value >= 0 && (c.shape.first == 0 || c.shape.passes) {
		return true // The sides ran at the same time.
	}
	return bin <= c.shape.first/2 || bin >= (c.shape.full+len(c.binSamples))/2
}

func (c *contrast) side(cell int) int { return int(math.Round(c.sides[cell])) }

// atTime returns the contrast of a step or a ramp.
func (a *analysis) atTime(s *shape) *contrast {
	sides := make([]float64, len(a.Cells))
	for i := range sides {
		sides[i] = s.levels[a.bins[i]]
	}
	c := a.newContrast(sides, s)
	c.at = a.startOf(s.first)
	return c
}

// atValue returns the contrast between the cells with some values of the label and the others, or nil if a side is empty.
func (a *analysis) atValue(base, value int, isAfter func(value int) bool) *contrast {
	sides, levels := make([]float64, len(a.Cells)), make([]float64, len(a.binSamples))
	var all, after, concurrent float64
	for i, cell := range a.Cells {
		if all += a.samples[i]; a.samples[i] > 0 && isAfter(cell.Value) {
			sides[i] = 1
			after += a.samples[i]
			levels[a.bins[i]] += a.samples[i] / a.binSamples[a.bins[i]]
		}
	}
	if after == 0 || after == all {
		return nil
	}
	c := a.newContrast(sides, nil)
	c.base, c.value, c.at = base, value, a.Values[value].First
	for bin, level := range levels {
		concurrent += a.binSamples[bin] * level * (1 - level)
	}
	c.byBin = a.timeline != nil || concurrent >= 0.8*after*(1-after/all)
	if a.timeline != nil {
		peak := slices.Max(levels)
		s := &shape{levels: levels, end: len(levels)}
		s.first = slices.IndexFunc(levels, func(level float64) bool { return level > 0 })
		s.full = slices.IndexFunc(levels, func(level float64) bool { return level >= 0.9*peak })
		for levels[s.end-1] == 0 {
			s.end, s.passes = s.end-1, true
		}
		c.shape = s
	}
	c.within = c.residuals(slices.Clone(sides))
	for i, x := range c.within {
		c.information += a.samples[i] * x * x
	}
	return c
}

// residuals takes out of a number for each cell what its bin explains, and what its host does if hosts are paired.
func (c *contrast) residuals(values []float64) []float64 {
	turns := 1
	if c.paired && c.byBin {
		turns = 8
	}
	for range turns {
		if c.paired {
			c.centre(values, c.Sources, func(cell int) int { return c.Cells[cell].Source })
		}
		if c.byBin {
			c.centre(values, len(c.binSamples), func(cell int) int { return c.bins[cell] })
		} else {
			c.centre(values, 1, func(int) int { return 0 })
		}
	}
	return values
}

// centre subtracts from each cell the mean of its group. It returns the groups' means, weighted by their samples.
func (c *contrast) centre(values []float64, groups int, groupOf func(cell int) int) []weighted {
	means := make([]weighted, groups)
	for i, value := range values {
		mean := &means[groupOf(i)]
		mean.value += c.samples[i] * value
		mean.weight += c.samples[i]
	}
	for i := range means {
		means[i].value = ratio(means[i].value, means[i].weight)
	}
	for i := range values {
		values[i] -= means[groupOf(i)].value
	}
	return slices.DeleteFunc(means, func(mean weighted) bool { return mean.weight == 0 })
}

// sourcesShowing returns the sources in which some stacks rose by a change. One is left out only if its own samples speak against that.
func (c *contrast) sourcesShowing(stacks stackSet, e estimate) (sources []int) {
	counts, samples := make([][2]float64, c.Sources), make([][2]float64, c.Sources)
	for i, count := range c.count(stacks) {
		counts[c.Cells[i].Source][c.side(i)] += count
		samples[c.Cells[i].Source][c.side(i)] += c.samples[i]
	}
	rises, errors := make([]float64, c.Sources), make([]float64, c.Sources)
	var common weighted
	for source, n := range samples {
		if n[0] > 0 && n[1] > 0 {
			rises[source] = counts[source][1]/n[1] - counts[source][0]/n[0]
			errors[source] = math.Sqrt(e.after() * (1/n[0] + 1/n[1]))
			common.value, common.weight = common.value+n[1]*rises[source], common.weight+n[1]
		}
	}
	// The hosts' plain differences include the time of day, which the estimate does not.
	cycle := ratio(common.value, common.weight) - e.change
	for source, n := range samples {
		rise := rises[source] - cycle
		if unmoved := n[0] > 0 && rise < e.change/2 && e.change-rise > 2*errors[source]; n[1] > 0 && !unmoved {
			sources = append(sources, source)
		}
	}
	return sources
}

// commonestValueAfter returns the value with most samples when the shape is complete.
func (c *contrast) commonestValueAfter() int {
	samples := make([]float64, len(c.Values))
	for i, cell := range c.Cells {
		if c.bins[i] == c.shape.full {
			samples[cell.Value] += c.samples[i]
		}
	}
	return slices.Index(samples, slices.Max(samples))
}
