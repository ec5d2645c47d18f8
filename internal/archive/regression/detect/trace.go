package detect

import (
	"cmp"
	"math"
	"slices"
)

const (
	// LeastBins is what it takes to learn a background. With fewer, only the values of a label are compared.
	LeastBins = 12
	// leastSamples is the fewest in which any test could find a step.
	leastSamples = 16
)

// stackSet is a sorted list of stacks.
type stackSet []int32

func (s stackSet) has(stack int32) bool {
	_, found := slices.BinarySearch(s, stack)
	return found
}

func (s stackSet) with(other stackSet) stackSet {
	union := slices.Concat(s, other)
	slices.Sort(union)
	return slices.Compact(union)
}

func (s stackSet) without(other stackSet) stackSet {
	return slices.DeleteFunc(slices.Clone(s), other.has)
}

// analysis is the search through some of a service's cells.
type analysis struct {
	*Counts
	// samples has those of each cell, or 0 if it is left out. bins has each cell's place among the bins with samples.
	samples    []float64
	bins       []int
	binNumbers []int
	binSamples []float64
	// stretch multiplies each cell's counts, so that the functions that did not change keep their shares.
	stretch []float64
	// timeline is nil if there are too few bins.
	timeline *timeline
	// total has the stacks that hold each function, and self those that end in it.
	total, self []stackSet
	// tested and leaves list the functions with enough samples in total and in self.
	tested, leaves []int32
	stackSamples   []float64
	// movers are the leaves that changed, and moved has their stacks.
	movers         []int32
	moved          stackSet
	unmovedSamples float64
	// families has the other stacks of each caller, on demand. It is nil if siblings are no guide.
	families map[int32]*family
	// damping has the weights of the largest leaves, where they stand for others.
	damping map[int32]float64
	traces  map[traceKey]*trace
}

func newAnalysis(counts *Counts, keep func(Cell) bool) *analysis {
	a := &analysis{Counts: counts, samples: make([]float64, len(counts.Cells)), bins: make([]int, len(counts.Cells)), traces: map[traceKey]*trace{}}
	for i, cell := range a.Cells {
		if keep(cell) && cell.Weight > 0 && cell.Samples > 0 {
			a.samples[i], a.binNumbers = cell.Samples, append(a.binNumbers, cell.Bin)
		}
	}
	slices.Sort(a.binNumbers)
	a.binNumbers = slices.Compact(a.binNumbers)
	a.binSamples = make([]float64, len(a.binNumbers))
	for i, cell := range a.Cells {
		if a.samples[i] > 0 {
			a.bins[i], _ = slices.BinarySearch(a.binNumbers, cell.Bin)
			a.binSamples[a.bins[i]] += a.samples[i]
		}
	}
	a.findTimeline()
	a.indexFunctions()
	if a.stretch = slices.Repeat([]float64{1}, len(a.Cells)); a.timeline != nil && len(a.leaves) > 2 {
		a.findReference()
	}
	return a
}

// findTimeline makes none for a few bins, or for short runs that lie far apart.
func (a *analysis) findTimeline() {
	if len(a.binNumbers) < LeastBins {
		return
	}
	hours, gaps := make([]float64, len(a.binNumbers)), make([]float64, len(a.binNumbers)-1)
	for i, bin := range a.binNumbers {
		if hours[i] = float64(bin-a.binNumbers[0]) * a.Width.Hours(); i > 0 {
			gaps[i-1] = hours[i] - hours[i-1]
		}
	}
	if span, gap := hours[len(hours)-1], slices.Max(gaps); gap < span/2 || span-gap > 2 {
		a.timeline = newTimeline(hours, a.binSamples, median(gaps))
	}
}

func (a *analysis) indexFunctions() {
	a.total, a.self = make([]stackSet, len(a.Functions)), make([]stackSet, len(a.Functions))
	inTotal, inSelf := make([]float64, len(a.Functions)), make([]float64, len(a.Functions))
	a.stackSamples = make([]float64, len(a.Stacks))
	for i, stack := range a.Stacks {
		samples := 0.0
		for _, entry := range stack.Entries {
			samples += a.samplesOf(entry)
		}
		if a.stackSamples[i] = samples; samples == 0 || len(stack.Frames) == 0 {
			continue
		}
		for _, function := range stack.Frames {
			if held := a.total[function]; len(held) == 0 || held[len(held)-1] != int32(i) {
				a.total[function] = append(held, int32(i))
				inTotal[function] += samples
			}
		}
		leaf := stack.Frames[len(stack.Frames)-1]
		a.self[leaf] = append(a.self[leaf], int32(i))
		inSelf[leaf] += samples
	}
	// A function this small cannot have held the least change for long enough.
	least := max(leastSamples, sum(a.binSamples)*leastChange/100)
	for function := range int32(len(a.Functions)) {
		if inTotal[function] >= least {
			a.tested = append(a.tested, function)
		}
		if inSelf[function] >= least {
			a.leaves = append(a.leaves, function)
		}
	}
}

func (a *analysis) samplesOf(entry Entry) float64 {
	return ratio(float64(entry.Weight)*a.samples[entry.Cell], a.Cells[entry.Cell].Weight)
}

func (a *analysis) samplesIn(stacks stackSet) (samples float64) {
	for _, stack := range stacks {
		samples += a.stackSamples[stack]
	}
	return samples
}

// count returns the samples of some stacks in each cell.
func (a *analysis) count(stacks stackSet) []float64 { return a.countWith(stacks, nil) }

// countWith multiplies the stacks of some leaves by a weight.
func (a *analysis) countWith(stacks stackSet, byLeaf map[int32]float64) []float64 {
	counts := make([]float64, len(a.Cells))
	for _, stack := range stacks {
		frames := a.Stacks[stack].Frames
		weight := cmp.Or(byLeaf[frames[len(frames)-1]], 1)
		for _, entry := range a.Stacks[stack].Entries {
			counts[entry.Cell] += weight * float64(entry.Weight)
		}
	}
	for i := range counts {
		counts[i] *= a.stretch[i] * ratio(a.samples[i], a.Cells[i].Weight)
	}
	return counts
}

// trace is the share of some stacks over time: its changes, and the roots that are left without them.
type trace struct {
	*model
	changes []change
	rest    []float64
}

type traceKey struct {
	stacks   uint64
	levelled bool
}

// trace follows some stacks. With levelled, each host's own level is taken out, so that it does not matter which hosts run when.
func (a *analysis) trace(stacks stackSet, levelled bool) *trace {
	key := traceKey{stacks.hash(), levelled}
	if a.traces[key] != nil {
		return a.traces[key]
	}
	tr := new(trace)
	tr.model, tr.rest = a.modelOf(stacks, levelled)
	tr.changes = tr.findChanges(tr.rest)
	a.traces[key] = tr
	return tr
}

func (a *analysis) modelOf(stacks stackSet, levelled bool) (_ *model, roots []float64) {
	shares := a.shares(stacks, levelled)
	roots = toRoots(shares)
	return a.timeline.newModel(roots, a.siblings(stacks, shares, levelled)), roots
}

// shares returns that of some stacks in each bin. None is 0.
func (a *analysis) shares(stacks stackSet, levelled bool) []float64 {
	return a.sharesOf(a.count(stacks), levelled)
}

func (a *analysis) sharesOf(counts []float64, levelled bool) []float64 {
	inBin, exposure := make([]float64, len(a.binSamples)), a.binSamples
	for i, count := range counts {
		inBin[a.bins[i]] += count
	}
	if levelled {
		exposure = a.levelHosts(counts, inBin)
	}
	for bin, count := range inBin {
		// The quarter takes the bias out of the square root of a small count.
		inBin[bin] = count/exposure[bin] + 0.25/a.binSamples[bin]
	}
	return inBin
}

// hash is FNV-1a, by whole numbers.
func (s stackSet) hash() uint64 {
	hash := uint64(14695981039346656037)
	for _, stack := range s {
		hash = (hash ^ uint64(stack)) * 1099511628211
	}
	return hash
}

// levelHosts fits count = samples * host's factor * bin's share by turns, and returns each bin's samples weighted by those factors.
func (a *analysis) levelHosts(counts, inBin []float64) []float64 {
	// Each host starts with a few samples at the common level, which steadies the factor of one that has few.
	const maxTurns, priorSamples, settled = 30, 5, 1e-4
	exposure, shares := slices.Clone(a.binSamples), make([]float64, len(inBin))
	observed, expected, factors := make([]float64, a.Sources), make([]float64, a.Sources), make([]float64, a.Sources)
	for i := range a.Cells {
		observed[a.Cells[i].Source] += counts[i]
	}
	for turn, moved := 0, 1.0; turn < maxTurns && moved > settled; turn++ {
		for bin, count := range inBin {
			shares[bin] = count / exposure[bin]
		}
		clear(expected)
		for i, bin := range a.bins {
			expected[a.Cells[i].Source] += a.samples[i] * shares[bin]
		}
		moved = 0
		for source, was := range factors {
			factors[source] = (observed[source] + priorSamples) / (expected[source] + priorSamples)
			moved = max(moved, math.Abs(factors[source]-was))
		}
		clear(exposure)
		for i, bin := range a.bins {
			exposure[bin] += a.samples[i] * factors[a.Cells[i].Source]
		}
	}
	return exposure
}
