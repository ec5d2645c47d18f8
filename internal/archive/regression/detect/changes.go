package detect

import (
	"cmp"
	"math"
	"slices"
)

const (
	// maxChanges bounds the steps and spikes of one function.
	maxChanges = 6
	// A change is taken out of a series from this score on, so that it hides no other. An alarm needs more.
	noticeable = 4.5
	// secondEdge is the score at which a fall is believed, given the rise that it takes back.
	secondEdge = 3.5
	// slack is how many bins apart two changes may be, and count as at the same time.
	slack = 3
	// spikeBins is the longest change that may have any outline.
	spikeBins = 8
	// simplicity is the deviance by which a spike or a ramp must beat a plain step, since it has one more thing to choose.
	simplicity = 4
)

// shape is a change of size 1, in each bin.
type shape struct {
	levels []float64
	// It begins in the bin first, and is complete in the bin full. One that passes is over in the bin end.
	first, full, end int
	passes, fades    bool
	// outlined is set if the levels are those of one series' spike.
	outlined bool
	// norms remembers the shape's product with itself in each process, and edges its steps.
	norms []float64
	edges []edge
}

type edge struct {
	bin  int
	rise float64
}

// change is a shape that a series has.
type change struct {
	*shape
	fit
}

func (t *timeline) newShape(first, full, end int) *shape {
	s := &shape{levels: make([]float64, len(t.hours)), first: first, full: full, end: end, passes: end < len(t.hours)}
	for i := first; i < end; i++ {
		s.levels[i] = min(float64(i-first+1)/float64(full-first+1), 1)
	}
	return s
}

// newRamps returns the rollouts that no label shows: those of up to three hours, and steps inside a bin.
func (t *timeline) newRamps() (ramps []*shape) {
	for bins := 1; bins == 1 || float64(bins)*t.width <= 3; bins += (bins + 2) / 3 {
		for first := 1; first+bins < len(t.hours); first += (bins + 3) / 4 {
			ramps = append(ramps, t.newShape(first, first+bins, len(t.hours)))
		}
	}
	return ramps
}

// tailSums returns the product of a series with the step at each bin.
func tailSums(whitened []float64) []float64 {
	sums := make([]float64, len(whitened)+1)
	for i := len(whitened) - 1; i >= 0; i-- {
		sums[i] = sums[i+1] + whitened[i]
	}
	return sums
}

// bestStep returns the best sudden step, over all bins and backgrounds.
func (s *series) bestStep() change {
	firsts := make([]int, len(s.backgrounds))
	best := s.bestOf(s.fitsOf(func(i int) (product, norm float64) {
		tail, gain := 0.0, 0.0
		for first := len(s.hours) - 1; first > 0; first-- {
			tail += s.whitened[i][first]
			if n := s.backgrounds[i].tails[first][first]; tail*tail > gain*n && n > leastNorm {
				gain, product, norm, firsts[i] = tail*tail/n, tail, n, first
			}
		}
		return product, norm
	}))
	first := firsts[best.background]
	return change{s.newShape(first, first, len(s.hours)), best}
}

// bestRamp returns the best ramp, over all times and backgrounds. A ramp is the mean of the steps along it.
func (s *series) bestRamp() change {
	ramps := make([]*shape, len(s.backgrounds))
	best := s.bestOf(s.fitsOf(func(i int) (product, norm float64) {
		sums, norms, gain := tailSums(tailSums(s.whitened[i])), s.rampNorms(i), 0.0
		for j, ramp := range s.ramps {
			if p, n := (sums[ramp.first]-sums[ramp.full+1])/float64(ramp.full-ramp.first+1), norms[j]; p*p > gain*n && n > leastNorm {
				gain, product, norm, ramps[i] = p*p/n, p, n, ramp
			}
		}
		return product, norm
	}))
	return change{cmp.Or(ramps[best.background], s.ramps[0]), best}
}

func (m *model) rampNorms(background int) []float64 {
	p := m.backgrounds[background].process
	if p.rampNorms == nil {
		for _, ramp := range m.ramps {
			p.rampNorms = append(p.rampNorms, m.norm(ramp, background))
		}
	}
	return p.rampNorms
}

// bestBox returns the best of the shapes that rise in one bin and fall in a later one, as one background sees them.
func (s *series) bestBox(background int) change {
	sums, tails, gain := tailSums(s.whitened[background]), s.backgrounds[background].tails, 0.0
	from, to := 1, 2
	for end := 2; end < len(s.hours); end++ {
		for first := 1; first < end; first++ {
			product, norm := sums[first]-sums[end], tails[first][first]-2*tails[end][first]+tails[end][end]
			if product*product > gain*norm && norm > leastNorm {
				gain, from, to = product*product/norm, first, end
			}
		}
	}
	box := s.newShape(from, from, to)
	return change{box, s.fit(box)}
}

// bestChange returns the step, ramp or spike that explains most of a series.
func (s *series) bestChange() change {
	step := s.bestStep()
	best, bar := step, square(step.evidence)+simplicity
	consider := func(c change) {
		// With a daily wave, a long spike passes for a step. Its second edge must earn its place, as in undone.
		doubtful := c.passes && step.evidence >= noticeable-1 && square(c.evidence) < square(step.evidence)+square(secondEdge)
		if square(c.evidence) > bar && !doubtful {
			best, bar = c, square(c.evidence)
		}
	}
	// Backgrounds mostly agree on where a box is. The plainest sees long ones best.
	for _, background := range slices.Compact([]int{0, step.background, s.background}) {
		consider(s.bestBox(background))
	}
	// A ramp shows as a step too, unless it is so large that it passes for great unrest.
	if step.evidence >= noticeable/2 || s.backgrounds[s.background].unrest > 1 {
		consider(s.bestRamp())
	}
	// A spike may also fade, as after a restart, or build up and then end at once.
	for halfLife := s.width; halfLife <= 2 && best.evidence >= noticeable-1; halfLife *= 2 {
		for _, direction := range []int{1, -1} {
			fading := s.newFading(step.first, direction, halfLife)
			if fading.end < len(s.hours) {
				consider(change{fading, s.fit(fading)})
			}
		}
	}
	return best
}

// newFading returns a spike that is greatest beside the start of a bin, and fades forwards or backwards from there.
func (t *timeline) newFading(edge, direction int, halfLife float64) *shape {
	s := &shape{levels: make([]float64, len(t.hours)), first: edge, full: edge, end: edge, passes: true, fades: true}
	peak := edge + min(direction, 0)
	for i := peak; i >= 0 && i < len(t.hours); i += direction {
		halvings := math.Abs(t.hours[i]-t.hours[peak]) / halfLife
		if halvings > 5 {
			break
		}
		if s.levels[i] = math.Exp2(-halvings); halvings < 2 {
			s.first, s.end = min(s.first, i), max(s.end, i+1)
		}
	}
	return s
}

// findChanges takes changes out of roots, the clearest first, until only background is left.
func (m *model) findChanges(roots []float64) (changes []change) {
	for len(changes) < maxChanges {
		next, found := m.newSeries(roots).nextChange()
		if !found {
			break
		}
		if next.passes && next.end-next.first <= spikeBins {
			next.shape = m.outline(next, roots)
		}
		addScaled(roots, -next.size, next.levels)
		changes = append(changes, next)
		// Each was measured with the later ones still in the series.
		for i := 0; i < len(changes) && len(changes) > 1; i++ {
			c := &changes[i]
			addScaled(roots, c.size, c.levels)
			if c.fit = m.newSeries(roots).fit(c.shape); c.outlined && c.size != 0 {
				c.shape = m.outline(*c, roots)
			}
			addScaled(roots, -c.size, c.levels)
		}
	}
	return joinEdges(changes, roots)
}

// outline gives a spike its own level in each of its bins and those beside it. A box would leave edges that look like steps.
func (m *model) outline(spike change, roots []float64) *shape {
	from, to := max(spike.first-1, 0), min(spike.end+1, len(roots))
	precision, block := m.backgrounds[spike.background].precision, newMatrix(to-from)
	pulls, centred := make([]float64, to-from), m.residuals(roots, m.backgrounds[spike.background].follows)
	for i := range block {
		copy(block[i], precision[from+i][from:to])
		pulls[i] = dot(precision[from+i], centred)
	}
	block.invert()
	s := &shape{levels: make([]float64, len(roots)), first: spike.first, full: spike.full, end: spike.end, passes: true, outlined: true}
	addScaled(s.levels[from:to], 1/spike.size, block.times(pulls))
	return s
}

// isLeftOver reports whether a change lies at the edge of a far larger one, whose shape may just have been a little off.
// A faint one counts wherever it lies, since a large step also changes the size of the daily wave.
func (c change) isLeftOver(changes []change) bool {
	return slices.ContainsFunc(changes, func(large change) bool {
		atEdge := c.isNear(large.first, large.full) || large.passes && c.isNear(large.end, large.end)
		return !large.outlined && (atEdge || c.evidence < 2*noticeable && !large.passes) && math.Abs(large.size) > 3*math.Abs(c.size)
	})
}

// afterDip dates a rise that soon dips back by the dip's end. What came first was a spike.
func (t *timeline) afterDip(rise change, changes []change) *shape {
	for _, dip := range changes {
		if dip.passes && -dip.size > rise.size/3 && dip.first >= rise.first && dip.first <= rise.full+spikeBins && dip.end < len(t.hours) {
			return t.newShape(dip.end, dip.end, len(t.hours))
		}
	}
	return rise.shape
}

// isRamp tells a slow rise from a step inside a bin.
func (s *shape) isRamp() bool { return s.full > s.first+1 }

// isNear allows more for a faint step, whose time is less sure.
func (c change) isNear(from, to int) bool {
	bins := slack
	if !c.passes && math.Abs(c.z) < 1.5*noticeable {
		bins = spikeBins
	}
	return c.first <= to+bins && c.full >= from-bins
}

func (s *series) nextChange() (change, bool) {
	next := s.bestChange()
	if next.passes && next.end-next.first > spikeBins {
		// There are so many long boxes that one fits any cycle a little better. What is left would pass for a step.
		return next, next.evidence >= noticeable+1
	}
	return next, math.Abs(next.z) >= noticeable && next.evidence >= noticeable-1
}

// joinEdges makes one passing change of a step and a later one that takes it back. What they differ by returns to roots.
func joinEdges(changes []change, roots []float64) []change {
	slices.SortStableFunc(changes, func(a, b change) int { return a.first - b.first })
	for i := 0; i < len(changes); i++ {
		out := changes[i]
		j := slices.IndexFunc(changes, func(back change) bool {
			return !out.passes && !back.passes && back.first > out.first && math.Abs(out.size+back.size) < math.Abs(out.size)/3
		})
		if j < 0 {
			continue
		}
		back := changes[j]
		joined := &shape{levels: slices.Clone(out.levels), first: out.first, full: out.full, end: back.full, passes: true}
		addScaled(joined.levels, -1, back.levels)
		addScaled(roots, out.size+back.size, back.levels)
		changes[i].shape = joined
		changes = slices.Delete(changes, j, j+1)
	}
	return changes
}

// undone reports whether most of a rise fell away again later, or only made good a fall of the day before.
// It asks less of the fall than an alarm would: the two edges of a plateau are equally hard to see.
func (tr *trace) undone(rise *shape) bool {
	roots := tr.rootsAround(rise)
	up := tr.newSeries(roots).fit(rise)
	addScaled(roots, -up.size, rise.levels)
	counts := func(bin int) bool { return tr.hours[rise.first]-tr.hours[bin] < 24 }
	fallen := 0.0
	for _, c := range tr.changes {
		if !c.passes && (c.first > rise.full || !c.isPartOf(rise)) && counts(c.first) && c.size < 0 {
			// A fall of quite another size, before the rise, is a change of its own.
			if c.first > rise.first || -c.size < 2*up.size {
				fallen -= c.size
			}
		}
	}
	if fallen > up.size*2/3 {
		return true
	}
	s, b := tr.newSeries(roots), &tr.backgrounds[up.background]
	sums, crossed := tailSums(s.whitened[up.background]), tailSums(b.precision.times(rise.levels))
	for bin := 1; bin < len(tr.hours); bin++ {
		// The fall is fitted together with the rise.
		norm := b.tails[bin][bin] - square(crossed[bin])/tr.norm(rise, up.background)
		if norm < leastNorm || !counts(bin) || bin >= rise.first-1 && bin <= rise.full+1 {
			continue
		}
		fall := -sums[bin] / norm
		risen := up.size + fall*crossed[bin]/tr.norm(rise, up.background)
		if fall > risen*2/3 && fall*math.Sqrt(norm/tr.scale(s.squares[up.background]-fall*fall*norm)) > secondEdge {
			return true
		}
	}
	return false
}

// isPartOf reports whether a change may be another view of a shape: it is at the same time, and is no short spike.
func (c change) isPartOf(other *shape) bool {
	if c.passes {
		during := func(bin int) bool { return bin >= other.first-slack && bin <= other.full+slack }
		long := !c.outlined && !c.fades || 2*(c.end-c.first) >= other.end-other.first
		return long && (during(c.first) || during(c.end))
	}
	return c.isNear(other.first, other.full) || other.passes && c.isNear(other.end, other.end)
}

// rootsAround returns a trace's roots without the changes that have nothing to do with a shape.
// Doubtful ones stay: without them, the rest of a wave would pass for a step.
func (tr *trace) rootsAround(s *shape) []float64 {
	roots := slices.Clone(tr.rest)
	for _, c := range tr.changes {
		if c.isPartOf(s) || !c.outlined && c.evidence < noticeable {
			addScaled(roots, c.size, c.levels)
		}
	}
	return roots
}
