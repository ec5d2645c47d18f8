package afdo

import (
	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// Merge adds the counts of other, multiplied by weight, to p. It keeps no reference to other.
//
// Clones and split-off parts, such as f.isra.0 and f.cold, count for the function that they
// came from. Sums saturate and a function keeps its earliest timestamp, so the order
// of merging never matters. To merge the profiles of different compilers, see
// [Profile.WithoutDiscriminators].
func (p *Profile) Merge(other *Profile, weight uint64) {
	m := merger{
		rename: func(symbol Symbol) Symbol { return Symbol{clones.SourceName(symbol.Name), symbol.File} },
		combine: func(have, more uint64) uint64 {
			return saturate.AddUnsigned(have, saturate.MultiplyUnsigned(more, weight))
		},
	}
	m.profile(p, other)
}

// WithoutDiscriminators returns a copy of the profile with one position for each line, which has the
// line's largest count. That suits GCC 12, which ignores discriminators, and any compiler
// that numbers them differently from the one that built the sampled program.
func (p *Profile) WithoutDiscriminators() *Profile {
	m := merger{
		rename:     func(symbol Symbol) Symbol { return symbol },
		combine:    func(have, more uint64) uint64 { return max(have, more) },
		wholeLines: true,
	}
	return m.profile(&Profile{}, p)
}

// merger copies one profile into another.
type merger struct {
	rename     func(Symbol) Symbol
	combine    func(have, more uint64) uint64
	wholeLines bool
}

func (m merger) profile(into, from *Profile) *Profile {
	for symbol, function := range from.Functions {
		merged := into.Function(m.rename(symbol))
		merged.Head = m.combine(merged.Head, function.Head)
		merged.Timestamp = earliest(merged.Timestamp, function.Timestamp)
		m.instance(&merged.Instance, &function.Instance)
	}
	return into
}

func (m merger) instance(into, from *Instance) {
	for location, position := range from.Positions {
		merged := into.Position(m.location(location))
		merged.Count = m.combine(merged.Count, position.Count)
		for target, count := range position.Targets {
			merged.AddTarget(m.rename(target), m.combine(0, count))
		}
	}
	for site, nested := range from.Inlined {
		m.instance(into.Inline(Callsite{m.location(site.Location), m.rename(site.Callee)}), nested)
	}
}

func (m merger) location(location Location) Location {
	if m.wholeLines {
		location.Discriminator = 0
	}
	return location
}
