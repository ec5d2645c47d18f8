package detect

import (
	"math"
	"slices"
)

// ownRise is the score that a change must have without the siblings.
const ownRise = 2

// series is a function's share in each bin, as roots, seen through each background.
type series struct {
	*model
	roots []float64
	// whitened holds the precision times the roots.
	whitened [][]float64
	squares  []float64
	// background is the one that fits best, with this deviance.
	background int
	deviance   float64
}

func (m *model) newSeries(roots []float64) *series {
	if m.latest != nil && m.latest.model == m && slices.Equal(m.latest.roots, roots) {
		return m.latest
	}
	s, residuals := &series{model: m, roots: slices.Clone(roots), deviance: math.Inf(1)}, m.residuals(roots, false)
	for i, b := range m.backgrounds {
		if i == m.habits() {
			residuals = m.residuals(roots, true)
		}
		whitened := b.precision.times(residuals)
		s.whitened, s.squares = append(s.whitened, whitened), append(s.squares, dot(whitened, residuals))
		if deviance := m.devianceOf(i, s.squares[i]); deviance < s.deviance {
			s.background, s.deviance = i, deviance
		}
	}
	m.latest = s
	return s
}

// residuals returns what a background's process must explain.
func (m *model) residuals(roots []float64, follows bool) []float64 {
	residuals := slices.Clone(roots)
	if follows {
		addScaled(residuals, -1, m.siblings)
	}
	mean := sum(residuals) / float64(len(residuals))
	for i := range residuals {
		residuals[i] -= mean
	}
	return residuals
}

func (t *timeline) freedom() float64 { return float64(len(t.hours) - 2) }

// scale returns the variance that a sum of squares implies. It is never less than that of sampling.
func (t *timeline) scale(squares float64) float64 { return max(squares/t.freedom(), t.leastScale) }

// devianceOf is minus twice the log likelihood of a background that leaves a sum of squares.
func (m *model) devianceOf(background int, squares float64) float64 {
	scale, b := m.scale(squares), &m.backgrounds[background]
	return m.cycleRarities[b.cycle] + m.unrestRarities[b.unrest] + b.logDeterminant + m.freedom()*math.Log(scale) + squares/scale
}

// fit is how well a shape, added to a background, explains a series.
type fit struct {
	size, variance, deviance float64
	background               int
	// z tests the size within that background. evidence lets "no change" choose its own background too, and so is smaller.
	z, evidence float64
}

// projection gives a shape's product with a series, and with itself, in a background.
type projection func(background int) (product, norm float64)

// fitsOf fits a shape in each background. Only their sizes, variances and deviances are set.
func (s *series) fitsOf(project projection) []fit {
	fits := make([]fit, len(s.backgrounds))
	for i := range fits {
		fits[i] = fit{background: i, deviance: math.Inf(1)}
		if product, norm := project(i); norm >= leastNorm {
			left := s.squares[i] - product*product/norm
			fits[i].size, fits[i].variance, fits[i].deviance = product/norm, s.scale(left)/norm, s.devianceOf(i, left)
		}
	}
	return fits
}

// leastNorm is that below which a background explains a shape by itself.
const leastNorm = 1e-4

// bestOf chooses the background.
func (s *series) bestOf(fits []fit) fit {
	var best, alone fit
	best.deviance = math.Inf(1)
	for _, f := range fits {
		if f.deviance < best.deviance {
			if best = f; !s.backgrounds[f.background].follows {
				alone = f
			}
		}
	}
	// The siblings may be the ones that changed. So they only make a change clearer that shows without them, at much the same size.
	bearsOut := func(f fit) bool {
		doubt := math.Sqrt(f.variance)
		return f.deviance <= alone.deviance+simplicity && f.size*math.Copysign(1, best.size) >= ownRise*doubt && math.Abs(best.size-f.size) <= plausible*doubt
	}
	if !slices.ContainsFunc(fits[:s.habits()], bearsOut) {
		best = alone
	}
	if best.variance > 0 {
		best.z = math.Copysign(math.Sqrt(max(s.devianceOf(best.background, s.squares[best.background])-best.deviance, 0)), best.size)
		best.evidence = math.Sqrt(max(s.deviance-best.deviance, 0))
	}
	return best
}

func (s *series) onto(of *shape) projection {
	return func(i int) (float64, float64) { return dot(s.whitened[i], of.levels), s.norm(of, i) }
}

func (s *series) fit(of *shape) fit { return s.bestOf(s.fitsOf(s.onto(of))) }

// measure is fit with a variance that also allows for the doubt about the background.
func (s *series) measure(of *shape) fit {
	fits := s.fitsOf(s.onto(of))
	best, deviances := s.bestOf(fits), make([]float64, len(fits))
	if best.variance == 0 {
		return best
	}
	for i, f := range fits {
		deviances[i] = max(f.deviance, best.deviance)
	}
	best.variance = 0
	for i, likelihood := range likelihoods(deviances) {
		best.variance += likelihood * (fits[i].variance + square(fits[i].size-best.size))
	}
	return best
}

// levelUnder returns the root, less the shape, in the bins by which a fit measured it.
func (s *series) levelUnder(of *shape, f fit) float64 {
	var level weighted
	for bin, influence := range s.backgrounds[f.background].precision.times(of.levels) {
		weight := max(influence, 0) * of.levels[bin]
		level.value, level.weight = level.value+weight*(s.roots[bin]-f.size*of.levels[bin]), level.weight+weight
	}
	return ratio(level.value, level.weight)
}

// norm returns a shape's product with itself. It takes the shape as a sum of steps, of which most shapes have few.
func (m *model) norm(of *shape, background int) float64 {
	if of.norms == nil {
		of.norms = make([]float64, len(m.byNoise)*m.habits())
		for bin := 1; bin < len(of.levels); bin++ {
			if rise := of.levels[bin] - of.levels[bin-1]; math.Abs(rise) > 1e-9 {
				of.edges = append(of.edges, edge{bin, rise})
			}
		}
	}
	p := m.backgrounds[background].process
	if of.norms[p.number] == 0 {
		norm := 0.0
		for _, a := range of.edges {
			row := p.tails[a.bin]
			for _, b := range of.edges {
				norm += a.rise * b.rise * row[b.bin]
			}
		}
		of.norms[p.number] = norm
	}
	return of.norms[p.number]
}
