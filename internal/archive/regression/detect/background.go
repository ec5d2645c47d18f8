package detect

import "math"

const (
	// unbounded is the variance of a term that may have any size, beside a bin's noise of about 1.
	unbounded = 1e6
	// freeTerms counts those: the level, the drift, and the sine and cosine of the day.
	freeTerms = 4
	// wanderHours is how long a function's random excursions last.
	wanderHours = 2
)

// background is one account of what a share does when nothing has changed: a Gaussian process, up to its scale.
type background struct {
	precision      matrix
	logDeterminant float64
	// tails[a][b] is the product, through precision, of the steps at a and at b. It makes the test of any box one look-up.
	tails matrix
}

// timeline has the bins with samples, and the backgrounds among which each function's likelihood chooses.
type timeline struct {
	// hours holds the start of each bin, and width the usual time from one to the next.
	hours       []float64
	width       float64
	backgrounds []background
	// leastScale is the noise of sampling alone, in a bin of the usual size.
	leastScale float64
	ramps      []*shape
}

func newTimeline(hours, samples []float64, width float64) *timeline {
	t := &timeline{hours: hours, width: width, leastScale: 1 / median(samples)}
	span := hours[len(hours)-1] - hours[0]
	cycles := []func(lag float64) float64{cycle(0, 4), cycle(1, 4), cycle(30, 4), cycle(1000, 4), cycle(1e5, 6)}
	if span > 30 { // Only a cycle that has come round again can have sharp edges, and still be told from a step.
		cycles = append(cycles, cycle(10, 2), cycle(1000, 2))
	}
	daily := 0.0
	if span >= 6 && width <= 6 {
		daily = unbounded
	}
	for _, cycle := range cycles {
		smooth := newMatrix(len(hours))
		byLag := map[float64]float64{}
		for i, a := range hours {
			for j, b := range hours {
				lag := math.Abs(a - b)
				if _, known := byLag[lag]; !known {
					byLag[lag] = cycle(lag) + daily*math.Cos(2*math.Pi*lag/24)
				}
				smooth[i][j] = byLag[lag] + unbounded*(1+(a-hours[0])*(b-hours[0])/square(span))
			}
		}
		for _, wander := range []float64{0, 0.5, 8} {
			// Noise comes from sampling, which falls with traffic, or from the work itself, which does not.
			for _, fromWork := range []float64{0, 0.8} {
				t.backgrounds = append(t.backgrounds, t.newBackground(smooth, samples, wander, fromWork))
			}
		}
	}
	t.ramps = t.newRamps()
	return t
}

// cycle returns the covariance of a daily cycle's overtones, whose power falls with the given exponent.
func cycle(variance, falloff float64) func(lag float64) float64 {
	return func(lag float64) (covariance float64) {
		for k := 2.0; k <= 24 && variance > 0; k++ {
			covariance += variance * math.Pow(2/k, falloff) * math.Cos(2*math.Pi*k*lag/24)
		}
		return covariance
	}
}

func (t *timeline) newBackground(smooth matrix, samples []float64, wander, fromWork float64) background {
	size := len(smooth)
	b := background{precision: newMatrix(size), tails: newMatrix(size + 1)}
	memory := max(wanderHours, 8*t.width)
	for i, row := range b.precision {
		copy(row, smooth[i])
		for j := 0; j < size && wander > 0; j++ {
			row[j] += wander * math.Exp(-math.Abs(t.hours[i]-t.hours[j])/memory)
		}
		row[i] += fromWork + (1-fromWork)/(samples[i]*t.leastScale)
	}
	b.logDeterminant = b.precision.invert()
	for i := size - 1; i >= 0; i-- {
		for j := size - 1; j >= 0; j-- {
			b.tails[i][j] = b.precision[i][j] + b.tails[i+1][j] + b.tails[i][j+1] - b.tails[i+1][j+1]
		}
	}
	return b
}

func (t *timeline) freedom() float64 { return float64(len(t.hours) - freeTerms) }

// scale returns the variance that a sum of squares implies. It is never less than that of sampling.
func (t *timeline) scale(squares float64) float64 { return max(squares/t.freedom(), t.leastScale) }

// deviance is minus twice the log likelihood of a background that leaves a sum of squares.
func (t *timeline) deviance(b *background, squares float64) float64 {
	scale := t.scale(squares)
	return b.logDeterminant + t.freedom()*math.Log(scale) + squares/scale
}

// series is a function's share in each bin, as roots, seen through each background.
type series struct {
	// whitened holds the precision times the roots.
	whitened [][]float64
	squares  []float64
	// background is the one that fits best, with this deviance.
	background int
	deviance   float64
}

func (t *timeline) newSeries(roots []float64) *series {
	centred, centre := make([]float64, len(roots)), median(roots)
	for i, root := range roots {
		centred[i] = root - centre
	}
	s := &series{deviance: math.Inf(1)}
	for i := range t.backgrounds {
		whitened := t.backgrounds[i].precision.times(centred)
		s.whitened, s.squares = append(s.whitened, whitened), append(s.squares, dot(whitened, centred))
		if deviance := t.deviance(&t.backgrounds[i], s.squares[i]); deviance < s.deviance {
			s.background, s.deviance = i, deviance
		}
	}
	return s
}

// fit is how well a shape, added to the background that suits it best, explains a series.
type fit struct {
	size, variance float64
	background     int
	// z tests the size within that background. evidence lets "no change" choose its own background too, and so is smaller.
	z, evidence float64
}

// bestFit chooses the background. project gives a shape's product with the series, and with itself.
func (t *timeline) bestFit(s *series, project func(background int) (product, norm float64)) (best fit) {
	least := math.Inf(1)
	for i := range t.backgrounds {
		product, norm := project(i)
		if norm < 1e-4 { // The free terms explain the shape.
			continue
		}
		b, left := &t.backgrounds[i], s.squares[i]-product*product/norm
		if deviance := t.deviance(b, left); deviance < least {
			least = deviance
			best = fit{
				size: product / norm, variance: t.scale(left) / norm, background: i,
				z:        math.Copysign(math.Sqrt(max(t.deviance(b, s.squares[i])-deviance, 0)), product),
				evidence: math.Sqrt(max(s.deviance-deviance, 0)),
			}
		}
	}
	return best
}

func (t *timeline) fit(s *series, of *shape) fit {
	if of.norms == nil {
		of.norms = t.normsOf(of.levels)
	}
	return t.bestFit(s, func(i int) (float64, float64) { return dot(s.whitened[i], of.levels), of.norms[i] })
}

// normsOf takes a shape as a sum of steps, of which most shapes have few.
func (t *timeline) normsOf(levels []float64) []float64 {
	var bins []int
	var sizes []float64
	last := 0.0
	for bin, level := range levels {
		if level != last {
			bins, sizes, last = append(bins, bin), append(sizes, level-last), level
		}
	}
	norms := make([]float64, len(t.backgrounds))
	for b := range norms {
		for i, bin := range bins {
			row := t.backgrounds[b].tails[bin]
			for j, other := range bins {
				norms[b] += sizes[i] * sizes[j] * row[other]
			}
		}
	}
	return norms
}
