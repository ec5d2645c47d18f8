package sinks

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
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
		var kept []aggregate.Stack
		for _, event := range p.events {
			for _, set := range event.labelSets {
				for stack := range maps.Values(set.stacks) {
					kept = append(kept, stack.Stack)
				}
			}
		}
		p.decoder.Retain(kept)
		p.samples = int64(len(kept))
		if clear(p.series); !changed {
			return
		}
	}
}

// trim cuts the lighter half of an event's samples, and reports whether any had detail to lose.
func (e *mergedEvent) trim() bool {
	type sample struct {
		set *labelSet
		*mergedStack
	}
	var whole, leaves []sample
	for _, set := range e.labelSets {
		for _, stack := range set.stacks {
			switch depth := len(stack.Locations); {
			case depth == 0 || stack.Locations[depth-1] != trimmed:
				whole = append(whole, sample{set, stack})
			case depth > 1:
				leaves = append(leaves, sample{set, stack})
			}
		}
	}
	samples, keptFrames := whole, 1
	if len(leaves) > 2*len(whole) {
		samples, keptFrames = leaves, 0
	}
	slices.SortFunc(samples, func(a, b sample) int {
		return cmp.Or(cmp.Compare(math.Abs(float64(a.Value)), math.Abs(float64(b.Value))), cmp.Compare(a.ID, b.ID))
	})
	unlabelled := e.labelSet(sampleLabels(new(batch.Series)))
	for _, s := range samples[:(len(samples)+1)/2] {
		delete(s.set.stacks, s.ID)
		unlabelled.sample(aggregate.NewStack(append(slices.Clone(s.Locations[:min(keptFrames, len(s.Locations))]), trimmed))).Add(s.Counts)
	}
	maps.DeleteFunc(e.labelSets, func(_ string, set *labelSet) bool { return len(set.stacks) == 0 })
	e.trimmed = e.trimmed || len(samples) > 0
	return len(samples) > 0
}
