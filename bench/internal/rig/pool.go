package rig

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/google/pprof/profile"
)

// Pool is the stacks of a real profile, from which a simulated fleet draws its samples.
type Pool struct {
	*profile.Profile
	// totals is the running total of the stacks' weights.
	totals []int64
}

// ReadPool reads a pprof, whose first sample type gives the weights.
func ReadPool(path string) (*Pool, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := profile.ParseData(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	parsed.Sample = slices.DeleteFunc(parsed.Sample, func(sample *profile.Sample) bool { return sample.Value[0] <= 0 })
	if len(parsed.Sample) == 0 {
		return nil, fmt.Errorf("%s has no samples", path)
	}
	p := &Pool{Profile: parsed}
	var total int64
	for _, sample := range p.Sample {
		total += sample.Value[0]
		p.totals = append(p.totals, total)
	}
	return p, nil
}

// Drawn is a stack, and how often it was drawn.
type Drawn struct {
	Stack []*profile.Location
	Count int64
}

// Draw draws samples by weight until it has enough, and returns their distinct stacks in the order in which they came.
func (p *Pool) Draw(random *rand.Rand, enough func(samples, stacks int) bool) (drawn []Drawn) {
	places := map[int]int{}
	for samples := 0; !enough(samples, len(drawn)); samples++ {
		index, _ := slices.BinarySearch(p.totals, random.Int64N(p.totals[len(p.totals)-1])+1)
		if _, known := places[index]; !known {
			places[index], drawn = len(drawn), append(drawn, Drawn{Stack: p.Sample[index].Location})
		}
		drawn[places[index]].Count++
	}
	return drawn
}
