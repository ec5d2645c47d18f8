package detect

import (
	"math"
	"slices"
)

const (
	// unbounded is the variance of a term that may have any size, beside a bin's noise of about 1.
	unbounded = 1e6
	// wanderHours is how long a function's random excursions last.
	wanderHours = 2
)

// cycle is a daily wave with overtones, whose power falls with the exponent falloff.
// Its terms are variances beside a bin's noise of about 1, as are those of an [unrest].
type cycle struct{ wave, overtones, falloff float64 }

// unrest is slow change that does not repeat. A drift is straight, wandering comes back, and a walk does not.
type unrest struct{ drift, wander, walk float64 }

// A habit is what a share may do when nothing has changed: any cycle with any unrest.
type habit struct {
	cycle
	unrest
}

var (
	cycles = []cycle{{}, {wave: 1}, {30, 0.5, 4}, {300, 10, 4}, {wave: 100}, {1e4, 300, 4}, {unbounded, 3e4, 6}}
	// Only a cycle that has come round again can have sharp edges, and still be told from a step.
	sharpCycles = []cycle{{1e3, 100, 2}}
	unrests     = []unrest{{}, {5, 0.05, 1.5}, {100, 0.3, 15}, {1e5, 6, 100}}
)

// So many of the first cycles and unrests also serve for what is left of a share once it has followed its siblings.
const followingCycles, followingUnrests = 4, 3

// covariance is that of two times, apart from the drift.
func (h habit) covariance(lag float64, t *timeline) float64 {
	covariance := h.wave*math.Cos(2*math.Pi*lag/24) + h.wander*math.Exp(-lag/max(wanderHours, 8*t.width)) - h.walk*lag/t.span()/2
	for k := 2.0; k <= 24 && h.overtones > 0; k++ {
		covariance += h.overtones * math.Pow(2/k, h.falloff) * math.Cos(2*math.Pi*k*lag/24)
	}
	return covariance
}

// process is a habit with its noise: a Gaussian process, up to its scale.
type process struct {
	// number tells it from the timeline's others.
	number         int
	precision      matrix
	logDeterminant float64
	// tails[a][b] is the product, through precision, of the steps at a and at b. It makes the test of any box one look-up.
	tails matrix
	// rampNorms is filled on demand, for the ramps of the timeline.
	rampNorms []float64
	// noise is the variance of each bin that its neighbours do not share.
	noise []float64
}

// smooth returns roots less what the process takes for their noise.
func (p *process) smooth(roots []float64) []float64 {
	smooth := p.precision.times(roots)
	for bin, whitened := range smooth {
		smooth[bin] = roots[bin] - p.noise[bin]*whitened
	}
	return smooth
}

// background is one account of a share that has not changed.
type background struct {
	*process
	// follows is set if the process is added to what the siblings did.
	follows bool
	// cycle and unrest are its places among the rarities.
	cycle, unrest int
}

// Noise comes from sampling, which falls with traffic, or from the work itself, which does not. These are the latter's parts.
var noiseFromWork = [2]float64{0.15, 0.7}

// timeline has the bins with samples, and the backgrounds that a function may have in them.
type timeline struct {
	// hours holds the start of each bin, and width the usual time from one to the next.
	hours, samples []float64
	width          float64
	// leastScale is the noise of sampling alone, in a bin of the usual size.
	leastScale float64
	ramps      []*shape
	cycles     []cycle
	// byNoise has the backgrounds for each of noiseFromWork, once a function needs them. Those that follow come last.
	byNoise [len(noiseFromWork)][]background
	// These are what a background adds to a deviance, for being rare among the service's functions.
	cycleRarities, unrestRarities []float64
	// latest is kept because most functions have no change, and are tested with the same roots at each release.
	latest *series
}

func newTimeline(hours, samples []float64, width float64) *timeline {
	t := &timeline{hours: hours, samples: samples, width: width, leastScale: 1 / median(samples), cycles: cycles}
	if t.span() > 30 {
		t.cycles = slices.Concat(cycles, sharpCycles)
	}
	t.ramps, t.cycleRarities, t.unrestRarities = t.newRamps(), make([]float64, len(t.cycles)+followingCycles), make([]float64, len(unrests))
	return t
}

func (t *timeline) habits() int { return len(t.cycles) * len(unrests) }

func (t *timeline) span() float64 { return t.hours[len(t.hours)-1] - t.hours[0] }

func (t *timeline) backgroundsFor(noise int) []background {
	if t.byNoise[noise] == nil {
		var alone, following []background
		for i, c := range t.cycles {
			for j, u := range unrests {
				p := t.newProcess(noise*t.habits()+len(alone), habit{c, u}, noiseFromWork[noise])
				if alone = append(alone, background{p, false, i, j}); i < followingCycles && j < followingUnrests {
					following = append(following, background{p, true, len(t.cycles) + i, j})
				}
			}
		}
		t.byNoise[noise] = append(alone, following...)
	}
	return t.byNoise[noise]
}

func (t *timeline) newProcess(number int, h habit, fromWork float64) *process {
	size, middle := len(t.hours), t.hours[0]+t.span()/2
	p := &process{number: number, precision: newMatrix(size), tails: newMatrix(size + 1)}
	byLag := map[float64]float64{}
	for i, row := range p.precision {
		for j := range i + 1 {
			lag := t.hours[i] - t.hours[j]
			stationary, known := byLag[lag]
			if !known {
				stationary = unbounded + h.covariance(lag, t)
				byLag[lag] = stationary
			}
			row[j] = stationary + h.drift*(t.hours[i]-middle)*(t.hours[j]-middle)/square(t.span())
		}
		p.noise = append(p.noise, fromWork+(1-fromWork)/(t.samples[i]*t.leastScale))
		row[i] += p.noise[i]
	}
	p.logDeterminant = p.precision.invert()
	for i := size - 1; i >= 0; i-- {
		for j := size - 1; j >= 0; j-- {
			p.tails[i][j] = p.precision[i][j] + p.tails[i+1][j] + p.tails[i][j+1] - p.tails[i+1][j+1]
		}
	}
	return p
}

// model is the backgrounds among which one function's likelihood chooses.
type model struct {
	*timeline
	backgrounds []background
	// siblings has the roots that the function would have if it kept pace with them. It is nil if there are none.
	siblings []float64
}

// newModel tells the kind of noise by how far each bin lies from its two neighbours.
func (t *timeline) newModel(roots, siblings []float64) *model {
	const mostlyWork = 1.7
	var scatter []float64
	for i := 1; i+1 < len(roots); i++ {
		scatter = append(scatter, square(roots[i-1]-2*roots[i]+roots[i+1])/(1/t.samples[i-1]+4/t.samples[i]+1/t.samples[i+1]))
	}
	noise := 0
	if median(scatter) > mostlyWork*medianOfChiSquare {
		noise = 1
	}
	m := &model{t, t.backgroundsFor(noise), siblings}
	if siblings == nil {
		m.backgrounds = m.backgrounds[:t.habits()]
	}
	return m
}

// learnRarities finds the mixture of backgrounds that makes some unchanged series likeliest, by expectation and maximization.
// Where most functions wander, one that seems to be flat but for a step has more to prove.
func (t *timeline) learnRarities(unchanged []*series) {
	const turns, priorSeries = 10, 0.2
	for range turns {
		ofCycles, ofUnrests := slices.Repeat([]float64{priorSeries}, len(t.cycleRarities)), slices.Repeat([]float64{priorSeries}, len(unrests))
		for _, s := range unchanged {
			deviances := make([]float64, len(s.squares))
			for i, squares := range s.squares {
				deviances[i] = s.devianceOf(i, squares)
			}
			for i, likelihood := range likelihoods(deviances) {
				ofCycles[s.backgrounds[i].cycle] += likelihood
				ofUnrests[s.backgrounds[i].unrest] += likelihood
			}
		}
		t.cycleRarities, t.unrestRarities = rarities(ofCycles), rarities(ofUnrests)
	}
}

func rarities(counts []float64) []float64 {
	for i, count := range counts {
		counts[i] = -2 * math.Log(count)
	}
	return counts
}
