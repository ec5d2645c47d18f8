package simfleet

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
)

// recorder draws the samples of a service, one cell after another.
type recorder struct {
	*Service
	random *rand.Rand
	places map[string]int
}

func newRecorder(seed, stream uint64) recorder {
	service := &Service{Counts: detect.Counts{Start: Start, Values: []detect.Value{{Name: "r0", First: Start}}}}
	return recorder{service, rand.New(rand.NewPCG(seed, stream)), map[string]int{}}
}

func (r *recorder) between(low, high float64) float64 { return low + (high-low)*r.random.Float64() }

// sample adds to the last cell a count of a folded stack.
func (r *recorder) sample(folded string, mean float64) {
	if count := r.poisson(mean); count > 0 {
		stack, cell := r.stack(folded), &r.Cells[len(r.Cells)-1]
		stack.Entries = append(stack.Entries, detect.Entry{Cell: int32(len(r.Cells) - 1), Weight: float32(count)})
		cell.Samples, cell.Weight = cell.Samples+count, cell.Weight+count
	}
}

func (r *recorder) stack(folded string) *detect.Stack {
	place, known := r.places[folded]
	if !known {
		var frames []int32
		for _, name := range strings.FieldsFunc(folded, func(r rune) bool { return r == ';' }) {
			if !slices.Contains(r.Functions, name) {
				r.Functions = append(r.Functions, name)
			}
			frames = append(frames, int32(slices.Index(r.Functions, name)))
		}
		place, r.Stacks = len(r.Stacks), append(r.Stacks, detect.Stack{Frames: frames})
		r.places[folded] = place
	}
	return &r.Stacks[place]
}

func (r *recorder) poisson(mean float64) (count float64) {
	if mean > 30 {
		z := r.random.NormFloat64()
		return max(math.Round(mean+math.Sqrt(mean)*z+(z*z-1)/6), 0)
	}
	for at := r.random.ExpFloat64(); at < mean; at += r.random.ExpFloat64() {
		count++
	}
	return count
}
