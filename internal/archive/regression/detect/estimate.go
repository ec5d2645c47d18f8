package detect

import (
	"math"
	"slices"
)

const (
	// priorFreedom is how many hosts' worth of belief the other functions' differences between hosts get.
	priorFreedom = 4
	// leastPeers is how many functions it takes to tell their common noise from the changes of a few.
	leastPeers = 8
	// leastPeerShare keeps interrupts and the like from those peers. They scatter so widely that they would hide any step.
	leastPeerShare = 0.02
	// stretches divides the range, to see the noise that outlasts a bin.
	stretches = 8
)

// estimate is the change in the share of some stacks across a contrast.
type estimate struct {
	before, change, variance float64
	// swing is the variance of the change over the times of day, relative to it. It widens the interval, and is no part of any test.
	swing float64
	// z is the change as a normal score, and evidence the same against the background that suits "no change" best.
	z, evidence float64
	// was and is are the plain shares of the two sides.
	was, is float64
	// hostVariance is that between hosts, relative to the share, with hostFreedom degrees of freedom.
	hostVariance, hostFreedom float64
}

func (e estimate) after() float64 { return e.before + e.change }

// standardError also allows for the yardstick's part of the total, which is known only for the hours around the step.
func (e estimate) standardError(overTime bool) float64 {
	const yardstickError = 0.03
	if !overTime {
		return math.Sqrt(e.variance)
	}
	return math.Sqrt(e.variance + square(e.change)*(e.swing+square(yardstickError)))
}

func (e estimate) level() float64 { return e.before + e.change/2 }

// A function is new, or gone, if one side has next to nothing of it.
func (e estimate) isNew() bool  { return e.was < e.is/8 }
func (e estimate) isGone() bool { return e.is < e.was/8 }

// estimate measures some stacks, and allows for the differences between hosts that do not cancel.
func (c *contrast) estimate(stacks stackSet) estimate {
	e := c.measure(stacks)
	if c.hostLoading == 0 || e.variance == 0 {
		return e
	}
	relative := (e.hostFreedom*e.hostVariance + priorFreedom*c.usualHostVariance()) / (e.hostFreedom + priorFreedom)
	fromHosts := c.hostLoading * relative * square(e.level()*max(1-e.level(), 0.5))
	if fromHosts == 0 {
		return e
	}
	// Satterthwaite's degrees of freedom.
	freedom := (e.hostFreedom + priorFreedom) * square((e.variance+fromHosts)/fromHosts)
	e.variance += fromHosts
	z := normalScore(e.change/math.Sqrt(e.variance), freedom)
	e.z, e.evidence = math.Copysign(min(math.Abs(z), math.Abs(e.z)), z), min(e.evidence, math.Abs(z))
	return e
}

// usualHostVariance returns the median of the functions' relative variance between hosts.
// With one host on each side, it is how far the functions' changes scatter beyond their sampling noise.
func (c *contrast) usualHostVariance() float64 {
	if c.hostPrior != nil {
		return *c.hostPrior
	}
	var variances, changes, noises []float64
	for _, function := range c.leaves {
		// Smaller ones show only sampling noise.
		if e := c.measure(c.self[function]); !e.isNew() && !e.isGone() && e.variance > 0 && e.variance < square(e.level()/4) {
			variances = append(variances, e.hostVariance)
			if e.level() >= leastPeerShare {
				changes, noises = append(changes, e.change/e.level()), append(noises, e.variance/square(e.level()))
			}
		}
	}
	usual := median(variances)
	if c.units <= 2 && len(changes) >= leastPeers {
		centre := median(changes)
		variances = variances[:len(changes)]
		for i, change := range changes {
			variances[i] = (square(change-centre)/medianOfChiSquare - noises[i]) / c.hostLoading
		}
		usual = max(median(variances), 0)
	}
	c.hostPrior = &usual
	return usual
}

// measure joins two independent views: how cells of the same time differ, and how the whole service moved over time.
func (c *contrast) measure(stacks stackSet) estimate {
	key := stacks.hash()
	if e, known := c.estimates[key]; known {
		return e
	}
	e := c.amongCells(c.count(stacks))
	if c.shape != nil {
		if over := c.overTime(stacks); over.variance > 0 {
			e = e.join(over)
		}
	}
	c.estimates[key] = e
	return e
}

func (e estimate) join(other estimate) estimate {
	weight := 1.0
	if e.variance > 0 {
		weight = e.variance / (e.variance + other.variance)
	}
	e.before += weight * (other.before - e.before)
	e.change += weight * (other.change - e.change)
	e.variance, e.swing = weight*other.variance, other.swing
	e.evidence = math.Abs(math.Sqrt(1-weight)*e.z + math.Sqrt(weight)*math.Copysign(other.evidence, other.z))
	e.z = math.Sqrt(1-weight)*e.z + math.Sqrt(weight)*other.z
	return e
}

// traceOf leaves in the levels of new hosts that bring a new release. They would take its cost for their own.
func (c *contrast) traceOf(stacks stackSet) *trace { return c.trace(stacks, c.paired || c.value < 0) }

func (c *contrast) overTime(stacks stackSet) estimate {
	tr := c.traceOf(stacks)
	roots := tr.rootsAround(c.shape)
	s := tr.newSeries(roots)
	measure := func(of *shape) (e estimate) {
		f := s.measure(of)
		var level weighted
		for bin, samples := range c.binSamples {
			if c.isNearby(bin) {
				level.value, level.weight = level.value+samples*(roots[bin]-f.size*of.levels[bin]), level.weight+samples
			}
		}
		root := level.value / level.weight
		// What a rise in roots comes to depends on the level, and so on the time of day.
		measuredAt := s.levelUnder(of, f)
		e = estimate{before: toShare(root), change: toShare(measuredAt+f.size) - toShare(measuredAt), z: f.z, evidence: f.evidence}
		e.variance = f.variance * max(toShare(measuredAt+f.size/2), c.timeline.leastScale)
		for bin := of.full; bin < of.end; bin++ {
			e.swing += square(ratio(roots[bin]-f.size*of.levels[bin]-measuredAt, measuredAt+f.size)) / float64(of.end-of.full)
		}
		return e
	}
	e := measure(c.shape)
	if c.shape.first == c.shape.full || math.Abs(e.change) < e.level()/2 {
		return e
	}
	// A rollout is straight in shares, and so bent in roots if the change is large.
	bent := &shape{levels: slices.Clone(c.shape.levels)}
	for bin, level := range bent.levels {
		bent.levels[bin] = ratio(toRoot(e.before+level*e.change)-toRoot(e.before), toRoot(e.after())-toRoot(e.before))
	}
	if again := measure(bent); again.evidence > e.evidence {
		return again
	}
	return e
}

// amongCells compares the sides by weighted least squares. The variance is 0 if bins and hosts leave nothing to compare.
func (c *contrast) amongCells(counts []float64) (e estimate) {
	var sums, samples [2]float64
	shares, cells := make([]float64, len(counts)), 0.0
	for i, count := range counts {
		if shares[i] = ratio(count, c.samples[i]); c.samples[i] > 0 {
			cells++
		}
		if c.isOuter(c.bins[i]) {
			sums[c.side(i)] += count
			samples[c.side(i)] += c.samples[i]
		}
	}
	e.was, e.is = ratio(sums[0], samples[0]), ratio(sums[1], samples[1])
	e.before = e.was
	pooled := (sums[0] + sums[1] + 0.5) / (samples[0] + samples[1] + 1)
	// The smaller side brings most of the noise, and a small count is skewed upwards.
	noisiest := max(pooled, (e.was+e.is)/2)
	binomial := max(pooled*(1-pooled), noisiest*(1-noisiest))
	if c.timeline != nil {
		binomial = noisiest // Shares of the yardstick have no upper bound.
	}
	if c.hostLoading > 0 {
		e.hostVariance, e.hostFreedom = c.betweenHosts(slices.Clone(shares), binomial)
	}
	if c.information < 1 {
		return e
	}
	// The share before is that of the cells that carry the comparison, at their time of day.
	var level, after float64
	for i, x := range c.within {
		weight := c.samples[i] * x * x / c.information
		level, after = level+weight*shares[i], after+weight*c.sides[i]
	}
	c.residuals(shares)
	for i, x := range c.within {
		e.change += c.samples[i] * x * shares[i] / c.information
	}
	if c.timeline != nil {
		e.before = level - after*e.change
	}
	addScaled(shares, -e.change, c.within)
	dispersion, freedom := c.dispersion(shares, cells, binomial)
	e.variance = dispersion * binomial / c.information
	if e.z = e.change / math.Sqrt(e.variance); dispersion > 1 {
		e.z = normalScore(e.z, freedom*square(dispersion/(dispersion-1)))
	}
	e.evidence = math.Abs(e.z)
	return e
}

// dispersion returns by how much the residuals' variance exceeds that of sampling: in single cells, or in longer stretches of a host.
func (c *contrast) dispersion(residuals []float64, cells, binomial float64) (dispersion, freedom float64) {
	fitted, timeTerms := 2.0, 0.0
	if c.hostLoading > 0 {
		fitted = float64(len(c.centre(residuals, 2*c.Sources, c.unit)))
	} else if c.paired {
		fitted = float64(c.units)/2 + 1
	}
	if c.byBin {
		timeTerms = float64(len(c.binSamples) - 1)
	}
	dispersion, freedom = 1, 1
	// Two recordings that run into another minute leave a degree of freedom or two, which could hide any step by chance.
	leastLeft := 3.0
	if c.timeline != nil {
		leastLeft = 1
	}
	consider := func(squares, left float64) {
		if left >= leastLeft && squares/binomial/left > dispersion {
			dispersion, freedom = squares/binomial/left, left
		}
	}
	squares := 0.0
	for i, residual := range residuals {
		squares += c.samples[i] * residual * residual
	}
	consider(squares, cells-fitted-timeTerms)
	if c.timeline != nil {
		means := c.centre(residuals, stretches*c.Sources, func(cell int) int {
			return c.Cells[cell].Source*stretches + c.stretchOf(c.bins[cell])
		})
		squares = 0
		for _, mean := range means {
			squares += mean.weight * square(mean.value)
		}
		consider(squares, float64(len(means))-fitted-stretches+1)
	}
	return dispersion, freedom
}

func (a *analysis) stretchOf(bin int) int { return bin * stretches / len(a.binSamples) }

// unit numbers each source on each side.
func (c *contrast) unit(cell int) int { return 2*c.Cells[cell].Source + c.side(cell) }

// betweenHosts returns the relative variance among the hosts of one side, beyond that of sampling.
func (c *contrast) betweenHosts(shares []float64, binomial float64) (variance, freedom float64) {
	if freedom = float64(c.units - 2); freedom < 1 {
		return 0, 0
	}
	level := 0.0
	for _, mean := range c.centre(shares, 2, c.side) {
		level += mean.value / 2
	}
	if len(c.binSamples) >= LeastBins && c.units > 4 { // Hosts that ran at other times of day differ for that reason too.
		c.centre(shares, 2*stretches, func(cell int) int { return 2*c.stretchOf(c.bins[cell]) + c.side(cell) })
	}
	for _, mean := range c.centre(shares, 2*c.Sources, c.unit) {
		variance += square(mean.value)/freedom - binomial/mean.weight/float64(c.units)
	}
	return ratio(max(variance, 0), square(level*max(1-level, 0.5))), freedom
}
