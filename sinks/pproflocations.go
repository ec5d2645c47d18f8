package sinks

import (
	"cmp"
	"hash/maphash"
	"path"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// locationTable fills the locations, functions and mappings of one profile.
//
// Addresses are ELF addresses, so every mapping starts at 0. That is what
// makes equal code merge across hosts and load addresses.
type locationTable struct {
	profile *profile.Profile
	// locations has nil for one that no stack has needed yet.
	locations dense.Table[*aggregate.Location, *profile.Location]
	// places holds all stacks end to end, as places in locations, and starts where each begins.
	places []int32
	starts []int
	// room is what the stacks have left of the memory that they share.
	room      []*profile.Location
	functions map[aggregate.Frame]*profile.Function
	mappings  map[[2]string]*profile.Mapping
	// weights has an entry for each program, as opposed to a library: the value of the stacks that start in it.
	weights map[*profile.Mapping]float64
}

func newLocationTable(p *profile.Profile, samples []mergedStack) *locationTable {
	t := &locationTable{
		profile: p, starts: make([]int, len(samples)+1), functions: map[aggregate.Frame]*profile.Function{},
		mappings: map[[2]string]*profile.Mapping{}, weights: map[*profile.Mapping]float64{},
	}
	for i := range samples {
		t.starts[i+1] = t.starts[i] + len(samples[i].Locations)
	}
	t.places, t.room = make([]int32, 0, t.starts[len(samples)]), make([]*profile.Location, t.starts[len(samples)])
	seed := maphash.MakeSeed()
	var previous []*aggregate.Location
	for i := range samples {
		stack := samples[i].Locations
		shared := columns.SharedCallers(stack, previous)
		for _, location := range stack[:len(stack)-shared] {
			place, _ := t.locations.Place(maphash.Comparable(seed, location), location)
			t.places = append(t.places, place)
		}
		t.places, previous = append(t.places, t.places[t.starts[i]-shared:t.starts[i]]...), stack
	}
	return t
}

// stack returns the locations of a sample, once. They get their IDs in the order in which they are asked for.
func (t *locationTable) stack(sample int32, weight int64) []*profile.Location {
	places := t.places[t.starts[sample]:t.starts[sample+1]]
	stack := t.room[:len(places):len(places)]
	t.room = t.room[len(places):]
	for i, place := range places {
		if t.locations.Values[place] == nil {
			t.locations.Values[place] = t.add(t.locations.Keys[place])
		}
		stack[i] = t.locations.Values[place]
	}
	for _, location := range slices.Backward(stack) {
		if _, isProgram := t.weights[location.Mapping]; isProgram {
			t.weights[location.Mapping] += float64(weight)
			break
		}
	}
	return stack
}

func (t *locationTable) add(l *aggregate.Location) *profile.Location {
	location := &profile.Location{ID: uint64(len(t.profile.Location) + 1), Address: l.Address, Mapping: t.mapping(l)}
	for _, frame := range l.Frames {
		location.Line = append(location.Line, profile.Line{Function: t.function(frame), Line: int64(frame.Line)})
	}
	t.profile.Location = append(t.profile.Location, location)
	return location
}

func (t *locationTable) function(frame aggregate.Frame) *profile.Function {
	frame.Line = 0
	function := t.functions[frame]
	if function == nil {
		function = &profile.Function{
			ID: uint64(len(t.profile.Function) + 1), Name: frame.Function, SystemName: frame.SystemName,
			Filename: frame.File, StartLine: int64(frame.StartLine),
		}
		t.functions[frame], t.profile.Function = function, append(t.profile.Function, function)
	}
	return function
}

func (t *locationTable) mapping(l *aggregate.Location) *profile.Mapping {
	if l.Binary == "" && l.BuildID == "" {
		return nil
	}
	key := [2]string{l.Binary, l.BuildID}
	mapping := t.mappings[key]
	if mapping == nil {
		// HasFunctions keeps pprof from looking for the binary to name frames again.
		mapping = &profile.Mapping{File: l.Binary, BuildID: l.BuildID, HasFunctions: true}
		t.mappings[key], t.profile.Mapping = mapping, append(t.profile.Mapping, mapping)
		if !strings.HasPrefix(l.Binary, "[") && !strings.Contains(path.Base(l.Binary), ".so") {
			t.weights[mapping] = 0
		}
	}
	mapping.Limit = max(mapping.Limit, l.Address+1)
	if l.Frames[0].Line != 0 {
		mapping.HasFilenames, mapping.HasLineNumbers, mapping.HasInlineFrames = true, true, true
	}
	return mapping
}

// finish puts the busiest program first, where pprof expects the main binary.
func (t *locationTable) finish() {
	slices.SortStableFunc(t.profile.Mapping, func(a, b *profile.Mapping) int { return cmp.Compare(t.weights[b], t.weights[a]) })
	for i, mapping := range t.profile.Mapping {
		mapping.ID = uint64(i + 1)
	}
}
