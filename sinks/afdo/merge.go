package afdo

import "math"

// Add merges other into p, with its counts multiplied by weight. Sums saturate,
// and a function keeps its earliest timestamp, so the order of merging never matters.
func (p *Profile) Add(other *Profile, weight uint64) {
	m := merger{
		rename:  func(symbol Symbol) Symbol { return Symbol{SourceName(symbol.Name), symbol.File} },
		combine: func(have, more uint64) uint64 { return Sum(have, product(more, weight)) },
	}
	m.profile(p, other)
}

// AddScaled merges a share of another instance into this one. No count shrinks to 0, which would mean "unknown".
func (in *Instance) AddScaled(other *Instance, share float64) {
	m := merger{
		rename: sameSymbol,
		combine: func(have, more uint64) uint64 {
			return Sum(have, uint64(math.Ceil(min(float64(more)*share, 1<<63))))
		},
	}
	m.instance(in, other)
}

func sameSymbol(symbol Symbol) Symbol { return symbol }

// WithoutDiscriminators returns the profile by whole lines, each with its largest count, as GCC 12 needs it.
func (p *Profile) WithoutDiscriminators() *Profile {
	m := merger{
		rename:     sameSymbol,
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
		merged.Seen(function.Timestamp)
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
