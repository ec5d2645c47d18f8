package derive

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
)

// executionEvent matches the events that tick as code runs. Cache misses, page faults
// and the like say little about how often a line ran, so they are used only when asked for.
var executionEvent = regexp.MustCompile(`(?i)^cpu$|clock|cycles|clk_unhalted|instructions|inst_retired|br_retired|branches|branch-brs|taken|^samples$|^branch-stacks$`)

// source is the one kind of evidence that a profile is made from. Events never mix: their units differ.
type source struct {
	event        string
	branchStacks bool
	// outcomes says that the branches were sampled one at a time, taken or not, and so give no ranges.
	outcomes bool
	// period is the mean value of one sample. A row weighs its value over this, so hosts may sample at any rate.
	period float64
}

// chooseSource takes the named event, or else the one with the most evidence.
func chooseSource(builds []*Build, event string) (source, error) {
	event, _ = eventname.Split(event)
	samples, ranges := map[string]aggregate.Counts{}, map[string]aggregate.Counts{}
	hasOutcomes := map[string]bool{}
	for _, build := range builds {
		for name, counts := range build.events {
			samples[name] = plus(samples[name], counts.total(aggregate.CodeSample))
			ranges[name] = plus(ranges[name], counts.total(aggregate.CodeRange))
			hasOutcomes[name] = hasOutcomes[name] || counts.total(aggregate.CodeNotTaken).Samples > 0
		}
	}
	var best source
	var most int64
	names := slices.Sorted(maps.Keys(samples))
	for _, name := range names {
		evidence, branchStacks := samples[name], hasOutcomes[name]
		// One branch stack holds many ranges, so a few hosts with that hardware outweigh the rest.
		if ranges[name].Samples > evidence.Samples {
			evidence, branchStacks = ranges[name], true
		}
		usable := name == event || event == "" && (branchStacks || executionEvent.MatchString(name))
		if usable && evidence.Samples > most {
			best, most = source{name, branchStacks, hasOutcomes[name], float64(evidence.Value) / float64(evidence.Samples)}, evidence.Samples
		}
	}
	if most > 0 {
		return best, nil
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return samples[name].Samples == 0 }); len(names) == 0 {
		return best, ErrNoSamples
	}
	return best, fmt.Errorf("it has no samples of %s, only of %s; 'afdo create --event' can use one of those",
		cmp.Or(event, "CPU time, cycles or instructions"), strings.Join(names, ", "))
}

func plus(a, b aggregate.Counts) aggregate.Counts {
	a.Add(b)
	return a
}

// uses reports whether rows of a kind are part of the evidence.
func (s source) uses(kind aggregate.CodeKind) bool {
	return s.branchStacks == (kind == aggregate.CodeRange || kind == aggregate.CodeBranch || kind == aggregate.CodeNotTaken)
}

// weight returns a row's counts in samples of the mean period.
func (s source) weight(counts aggregate.Counts) float64 {
	if s.period == 0 {
		return float64(counts.Samples)
	}
	return float64(counts.Value) / s.period
}
