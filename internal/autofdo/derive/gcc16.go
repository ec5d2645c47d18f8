package derive

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

const (
	// maxPadding bounds the empty instances that a profile gets, for each instance that it has.
	maxPadding = 8
	// Gaps are filled for this many blocks further on each line that ran, and this many lines below it.
	gapBlocks, gapLines = 2, 8
)

// Profile returns the counts as the compilers that read a format need them. It may share memory with r and within itself, so it is only to be read.
func (r *Result) Profile(format afdo.Format) *afdo.Profile {
	if format == afdo.Gcov3 {
		return forGCC16(r.byFamily.Profile(format))
	}
	return r.byFamily.Profile(format)
}

// forGCC16 returns a copy of a profile, written so as to avoid three ways in which GCC 16 misreads counts.
func forGCC16(counts *afdo.Profile) *afdo.Profile {
	profile := &afdo.Profile{}
	profile.Merge(counts, 1)
	gap := new(afdo.Position) // Gaps are most of the positions, so they share one.
	eachInstance(profile, func(_ afdo.Symbol, in *afdo.Instance) {
		dropRareTargets(in)
		fillGaps(in, gap)
	})
	padShapes(profile)
	return profile
}

// dropRareTargets leaves no call target beside a hotter inlined one. Any target at all, however rare,
// makes GCC 16 believe that the inlined one is no longer called.
func dropRareTargets(in *afdo.Instance) {
	for site, nested := range in.Inlined {
		if position := in.Positions[site.Location]; position != nil && len(position.Targets) > 0 &&
			entries(nested) >= slices.Max(slices.Collect(maps.Values(position.Targets))) {
			position.Targets = nil
		}
	}
}

// padShapes gives all instances of a function the same inlined calls, adding empty ones.
// GCC 16 merges an instance that it does not inline into the function's own record, and there keeps only
// the inlined calls that both have. So one cold instance could take the counts out of the hottest function.
func padShapes(profile *afdo.Profile) {
	p := padder{shapes: map[afdo.Symbol][]afdo.Callsite{}, open: map[afdo.Symbol]int{}}
	totals := map[afdo.Symbol]map[afdo.Callsite]uint64{}
	eachInstance(profile, func(owner afdo.Symbol, in *afdo.Instance) {
		p.room += maxPadding
		for site, nested := range in.Inlined {
			if totals[owner] == nil {
				totals[owner] = map[afdo.Callsite]uint64{}
			}
			totals[owner][site] = max(totals[owner][site], nested.Total())
		}
	})
	for symbol, sites := range totals {
		p.shapes[symbol] = slices.SortedFunc(maps.Keys(sites), func(x, y afdo.Callsite) int {
			return cmp.Or(cmp.Compare(sites[y], sites[x]), compareSites(x, y))
		})
	}
	for _, symbol := range slices.SortedFunc(maps.Keys(profile.Functions), compareNames) {
		p.pad(&profile.Functions[symbol].Instance, symbol, 0)
	}
}

type padder struct {
	shapes map[afdo.Symbol][]afdo.Callsite // what any instance of a function has inlined, the hottest first
	open   map[afdo.Symbol]int             // the functions around the instance at hand
	room   int
}

func (p *padder) pad(in *afdo.Instance, symbol afdo.Symbol, depth int) {
	shape := p.shapes[symbol]
	if len(shape) == 0 {
		return
	}
	taken := map[afdo.Location]bool{}
	for site := range in.Inlined {
		taken[site.Location] = true
	}
	p.open[symbol]++
	for _, site := range shape {
		position := in.Positions[site.Location]
		isFree := !taken[site.Location] && (position == nil || len(position.Targets) == 0)
		if isFree && p.room > 0 && p.open[site.Callee] == 0 && depth < afdo.MaxDepth {
			in.Inline(site)
			taken[site.Location] = true
			p.room--
		}
		if nested := in.Inlined[site]; nested != nil {
			p.pad(nested, site.Callee, depth+1)
		}
	}
	p.open[symbol]--
}

func compareNames(x, y afdo.Symbol) int {
	return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.File, y.File))
}

func compareSites(x, y afdo.Callsite) int {
	return cmp.Or(cmp.Compare(sourceOrder(x.Location), sourceOrder(y.Location)), compareNames(x.Callee, y.Callee))
}

// fillGaps writes a 0 where a statement may stand that left no instruction, such as a goto. GCC 16 then works its
// block out from the neighbours. With no entry at all it would take the count of whatever line set a variable on the way there.
func fillGaps(in *afdo.Instance, gap *afdo.Position) {
	highest := map[uint16]uint16{} // discriminator, by line
	note := func(at afdo.Location, count uint64) {
		if count > coldCount && at.Line < math.MaxInt16 && at.Discriminator <= math.MaxUint8 {
			highest[at.Line] = max(highest[at.Line], at.Discriminator+gapBlocks)
		}
	}
	for at, position := range in.Positions {
		note(at, position.Count)
	}
	for site, nested := range in.Inlined {
		note(site.Location, nested.Total())
	}
	if len(highest) == 0 {
		return
	}
	size := len(in.Positions)
	for _, last := range highest {
		size += int(last) + 1
	}
	filled := make(map[afdo.Location]*afdo.Position, size)
	for line, last := range highest {
		for discriminator := range last + 1 {
			filled[afdo.Location{Line: line, Discriminator: discriminator}] = gap
		}
		for below := range uint16(gapLines) {
			filled[afdo.Location{Line: line + 1 + below}] = gap
		}
	}
	maps.Copy(filled, in.Positions)
	in.Positions = filled
}
