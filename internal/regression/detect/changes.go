package detect

import (
	"math"
	"slices"
)

const (
	// maxChanges bounds the steps and spikes of one function.
	maxChanges = 6
	// A change is taken out of a series from this score on, so that it hides no other. An alarm needs more.
	noticeable = 4.5
	// simplicity is the deviance by which a spike or a ramp must beat a plain step, since it has one more thing to choose.
	simplicity = 4
)

// shape is a change of size 1, in each bin.
type shape struct {
	levels []float64
	// It begins in the bin first, and is complete in the bin full. One that passes is over in the bin end.
	first, full, end int
	passes           bool
	// norms remembers the shape's product with itself in each background.
	norms []float64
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
	for bins := 1; bins == 1 || float64(bins)*t.width <= 3; bins += (bins + 1) / 2 {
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

// bestBox returns the best of the shapes that rise in one bin and fall in a later one. With lasting, they never fall.
func (t *timeline) bestBox(s *series, lasting bool) change {
	size := len(t.hours)
	boxes := make([][2]int, len(t.backgrounds))
	best := t.bestFit(s, func(i int) (product, norm float64) {
		sums, tails, gain := tailSums(s.whitened[i]), t.backgrounds[i].tails, 0.0
		for first := 1; first < size; first++ {
			from, to := first+1, size
			if lasting {
				from, to = size, size+1
			}
			for end := from; end < to; end++ {
				p, n := sums[first]-sums[end], tails[first][first]-2*tails[first][end]+tails[end][end]
				if p*p > gain*n && n > 1e-4 {
					gain, product, norm, boxes[i] = p*p/n, p, n, [2]int{first, end}
				}
			}
		}
		return product, norm
	})
	box := boxes[best.background]
	return change{t.newShape(box[0], box[0], box[1]), best}
}

// bestChange returns the step, ramp or spike that explains most of a series.
func (t *timeline) bestChange(s *series) change {
	step := t.bestBox(s, true)
	best, bar := step, square(step.evidence)+simplicity
	consider := func(c change) {
		if square(c.evidence) > bar {
			best, bar = c, square(c.evidence)
		}
	}
	consider(t.bestBox(s, false))
	if step.evidence < noticeable/2 {
		return best
	}
	for _, ramp := range t.ramps {
		if ramp.first <= step.first+1 && step.first-1 <= ramp.full {
			consider(change{ramp, t.fit(s, ramp)})
		}
	}
	// A spike may also fade, as after a restart, or build up and then end at once.
	for halfLife := t.width; halfLife <= 2; halfLife *= 2 {
		for _, direction := range []int{1, -1} {
			fading := t.newFading(step.first, direction, halfLife)
			if fading.end < len(t.hours) {
				consider(change{fading, t.fit(s, fading)})
			}
		}
	}
	return best
}

// newFading returns a spike that is greatest beside the start of a bin, and fades forwards or backwards from there.
func (t *timeline) newFading(edge, direction int, halfLife float64) *shape {
	s := &shape{levels: make([]float64, len(t.hours)), first: edge, full: edge, end: edge, passes: true}
	peak := edge + min(direction, 0)
	for i := peak; i >= 0 && i < len(t.hours); i += direction {
		if s.levels[i] = math.Exp2(-math.Abs(t.hours[i]-t.hours[peak]) / halfLife); s.levels[i] > 0.25 {
			s.first, s.end = min(s.first, i), max(s.end, i+1)
		}
	}
	return s
}

// findChanges takes changes out of roots, the clearest first, until only background is left.
func (t *timeline) findChanges(roots []float64) (changes []change) {
	for len(changes) < maxChanges {
		next, found := t.nextChange(roots)
		if !found {
			break
		}
		addScaled(roots, -next.size, next.levels)
		changes = append(changes, next)
		// Each was measured with the later ones still in the series.
		for i := 0; i < len(changes) && len(changes) > 1; i++ {
			c := &changes[i]
			addScaled(roots, c.size, c.levels)
			c.fit = t.fit(t.newSeries(roots), c.shape)
			addScaled(roots, -c.size, c.levels)
		}
	}
	return joinEdges(changes, roots)
}

func (t *timeline) nextChange(roots []float64) (change, bool) {
	next := t.bestChange(t.newSeries(roots))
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
func (t *timeline) undone(tr *trace, rise *shape) bool {
	roots := tr.rootsAround(rise)
	up := t.fit(t.newSeries(roots), rise)
	addScaled(roots, -up.size, rise.levels)
	counts := func(bin int) bool { return t.hours[rise.first]-t.hours[bin] < 24 }
	fallen := 0.0
	for _, c := range tr.changes {
		if !c.passes && !c.isPartOf(rise) && counts(c.first) && c.size < 0 {
			// A fall of quite another size, before the rise, is a change of its own.
			if c.first > rise.first || -c.size < 2*up.size {
				fallen -= c.size
			}
		}
	}
	if fallen > up.size*2/3 {
		return true
	}
	s, b := t.newSeries(roots), &t.backgrounds[up.background]
	sums, crossed := tailSums(s.whitened[up.background]), tailSums(b.precision.times(rise.levels))
	for bin := 1; bin < len(t.hours); bin++ {
		// The fall is fitted together with the rise.
		norm := b.tails[bin][bin] - square(crossed[bin])/rise.norms[up.background]
		if norm < 1e-4 || !counts(bin) || bin >= rise.first-1 && bin <= rise.full+1 {
			continue
		}
		fall := -sums[bin] / norm
		risen := up.size + fall*crossed[bin]/rise.norms[up.background]
		if fall > risen*2/3 && fall*math.Sqrt(norm/t.scale(s.squares[up.background]-fall*fall*norm)) > 3.5 {
			return true
		}
	}
	return false
}

// isPartOf reports whether a change may be another view of a shape: it is at the same time, and is no short spike.
func (c change) isPartOf(other *shape) bool {
	const slack = 3
	if c.passes {
		long := 2*(c.end-c.first) >= other.end-other.first
		return long && c.first <= other.full+slack && c.first >= other.first-slack || long && c.end <= other.full+slack && c.end >= other.first-slack
	}
	near := func(from, to int) bool { return c.first <= to+slack && c.full >= from-slack }
	return near(other.first, other.full) || other.passes && near(other.end, other.end)
}

// rootsAround returns a trace's roots without the changes that have nothing to do with a shape.
func (tr *trace) rootsAround(s *shape) []float64 {
	roots := slices.Clone(tr.rest)
	for _, c := range tr.changes {
		if c.isPartOf(s) {
			addScaled(roots, c.size, c.levels)
		}
	}
	return roots
}
