package sinks

import (
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const trimmedComment = "To bound memory, the lightest stacks lost their labels and their callers, and lie under [trimmed]. The total is exact."

var trimmed = aggregate.NewLocation(aggregate.Location{Binary: "[trimmed]"})

// Trim gives up detail until the profiles take at most maxBytes, or have none left. Totals do not change.
//
// The lightest stacks are cut to their leaf first, which keeps each function's own share exact.
// Only those that are still the lightest after that lose their leaf too.
func (p *Pprof) Trim(maxBytes int64) {
	for p.Bytes() > maxBytes {
		changed := false
		for _, event := range p.events {
			changed = event.trim() || changed
		}
		kept := make([]aggregate.Stack, 0, p.samples/2)
		for _, event := range p.events {
			for i := range event.samples.Values {
				kept = append(kept, event.samples.Values[i].Stack)
			}
		}
		p.decoder.Retain(kept)
		p.samples = int64(len(kept))
		if clear(p.series); !changed {
			return
		}
	}
}

// rank orders samples by weight, and then by stack. It is one number, since sorting is most of trimming.
func (s *mergedStack) rank() uint64 {
	return uint64(math.Float32bits(float32(math.Abs(float64(s.Value)))))<<32 | s.ID>>32
}

// detail is how much of a sample is left to lose.
type detail int

const (
	nothingLeft detail = iota
	onlyLeaf
	wholeStack
)

func (s *mergedStack) detail() detail {
	switch depth := len(s.Locations); {
	case !s.cut:
		return wholeStack
	case depth > 1:
		return onlyLeaf
	default:
		return nothingLeft
	}
}

// trim cuts the lighter half of an event's samples, and reports whether any had detail to lose.
func (e *mergedEvent) trim() bool {
	var ranks [wholeStack + 1][]uint64
	for i := range e.samples.Values {
		sample := &e.samples.Values[i]
		ranks[sample.detail()] = append(ranks[sample.detail()], sample.rank())
	}
	losing := wholeStack
	if len(ranks[onlyLeaf]) > 2*len(ranks[wholeStack]) {
		losing = onlyLeaf
	}
	if len(ranks[losing]) == 0 {
		return false
	}
	slices.Sort(ranks[losing])
	median := ranks[losing][(len(ranks[losing])-1)/2]

	// Samples that lose their leaf too are added up under nil.
	byLeaf := map[*aggregate.Location]aggregate.Counts{}
	before := e.samples
	e.samples, e.labelSets = dense.Table[sampleKey, mergedStack]{}, map[string]*labelSet{}
	for i, key := range before.Keys {
		sample := &before.Values[i]
		if sample.detail() != losing || sample.rank() > median {
			*key.set.sample(sample.Stack), e.labelSets[key.set.key] = *sample, key.set
			continue
		}
		var leaf *aggregate.Location
		if losing == wholeStack && len(sample.Locations) > 0 {
			leaf = sample.Locations[0]
		}
		sum := byLeaf[leaf]
		sum.Add(sample.Counts)
		byLeaf[leaf] = sum
	}
	unlabelled := e.labelSet(sampleLabels(new(batch.Series)))
	for leaf, counts := range byLeaf {
		locations := []*aggregate.Location{leaf, trimmed}
		if leaf == nil {
			locations = locations[1:]
		}
		sample := unlabelled.sample(aggregate.NewStack(locations))
		sample.cut = true
		sample.Add(counts)
	}
	e.trimmed = true
	return true
}
