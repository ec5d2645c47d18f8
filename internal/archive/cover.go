package archive

import (
	"iter"
	"maps"
	"slices"

	"github.com/bits-and-blooms/bitset"
)

// Grid cuts a date into cells: one hour of a range of services, so narrow that no block of any coverage ends inside it.
// Within a cell, what a file holds is simply a set of commit files, and choosing files that hold each row once is set arithmetic.
type Grid struct {
	hours   Hours
	index   *Index
	numbers map[string]uint
	names   []string
	// having holds, for each hour, the commit files that may have rows in it.
	having map[Hours]*bitset.BitSet
	cuts   map[Hours]map[string]bool
}

// NewGrid returns a grid over some hours of the date that an index describes.
func NewGrid(index *Index, hours Hours) *Grid {
	g := &Grid{hours: hours, index: index, numbers: map[string]uint{}, having: map[Hours]*bitset.BitSet{}, cuts: map[Hours]map[string]bool{}}
	for hour := range hours.Each() {
		g.having[hour], g.cuts[hour] = new(bitset.BitSet), map[string]bool{"": true}
	}
	return g
}

// Layer is a coverage that is laid over a grid.
type Layer struct {
	grid   *Grid
	blocks []layerBlock
}

type layerBlock struct {
	Region
	sources *bitset.BitSet
}

// Lay adds a coverage to the grid. All layers must be laid before the cells are visited.
func (g *Grid) Lay(coverage Coverage) Layer {
	layer := Layer{grid: g}
	for _, block := range coverage {
		if block.Hours&g.hours == 0 {
			continue
		}
		for hour := range (block.Hours & g.hours).Each() {
			g.cuts[hour][block.From], g.cuts[hour][block.To] = true, true
		}
		sources := new(bitset.BitSet)
		for _, name := range block.Sources {
			if g.index.HoursOf(name)&g.hours != 0 {
				sources.Set(g.number(name))
			}
		}
		layer.blocks = append(layer.blocks, layerBlock{block.Region, sources})
	}
	return layer
}

// LayFiles adds whole commit files to the grid.
func (g *Grid) LayFiles(names []string) Layer {
	return g.Lay(Coverage{{Region{Hours: AllHours}, names}})
}

func (g *Grid) number(name string) uint {
	number, known := g.numbers[name]
	if !known {
		number = uint(len(g.names))
		g.numbers[name], g.names = number, append(g.names, name)
		for hour := range (g.index.HoursOf(name) & g.hours).Each() {
			g.having[hour].Set(number)
		}
	}
	return number
}

// Cells yields the cells, by hour and then by service.
func (g *Grid) Cells() iter.Seq[Region] {
	return func(yield func(Region) bool) {
		for hour := range g.hours.Each() {
			cuts := append(slices.Sorted(maps.Keys(g.cuts[hour])), "")
			for i, from := range cuts[:len(cuts)-1] {
				if !yield(Region{Services{from, cuts[i+1]}, hour}) {
					return
				}
			}
		}
	}
}

// Names returns the commit files of a set.
func (g *Grid) Names(sources *bitset.BitSet) (names []string) {
	for number := range sources.EachSet() {
		names = append(names, g.names[number])
	}
	return names
}

// Touches reports whether any block of the layer spans a cell.
func (l Layer) Touches(cell Region) bool {
	return slices.ContainsFunc(l.blocks, func(block layerBlock) bool { return block.spans(cell) })
}

func (b layerBlock) spans(cell Region) bool { return b.Hours&cell.Hours != 0 && b.Has(cell.From) }

// In returns the commit files whose rows in a cell the layer holds. The caller may change the set.
func (l Layer) In(cell Region) *bitset.BitSet {
	sources := new(bitset.BitSet)
	for _, block := range l.blocks {
		if block.spans(cell) {
			sources.InPlaceUnion(block.sources)
		}
	}
	if sources.Any() {
		sources.InPlaceIntersection(l.grid.having[cell.Hours])
	}
	return sources
}

// offer is what one part, or all commit files together, can give in one cell.
type offer struct {
	// part is nil for the commit files, of which any may be taken. A part's rows are merged, so it gives all or nothing.
	part    *part
	sources *bitset.BitSet
}

// takeInOrder takes each offer that doubles nothing taken before it.
func takeInOrder(offers iter.Seq2[int, offer]) (taken []offer, all *bitset.BitSet) {
	all = new(bitset.BitSet)
	for _, next := range offers {
		if next.part == nil {
			next.sources = next.sources.Difference(all)
		}
		if next.sources.Any() && next.sources.IntersectionCardinality(all) == 0 {
			taken = append(taken, next)
			all.InPlaceUnion(next.sources)
		}
	}
	return taken, all
}

// choose returns offers that hold as many commit files as can be had, each once. It takes them in the order given if that
// leaves nothing out. It can, where a later part has rows that an earlier one has, and others whose commit file is gone.
func choose(offers []offer) (taken []offer, all *bitset.BitSet) {
	taken, all = takeInOrder(slices.All(offers))
	available := new(bitset.BitSet)
	for _, one := range offers {
		available.InPlaceUnion(one.sources)
	}
	// Each part that was passed over gets a try at going first, with the commit files last.
	for i := 0; i < len(offers) && all.Count() < available.Count(); i++ {
		if offers[i].part == nil || all.IsSuperSet(offers[i].sources) {
			continue
		}
		order := slices.Concat(offers[i:i+1], offers)
		slices.SortStableFunc(order, func(a, b offer) int { return a.rankBeside(offers[i]) - b.rankBeside(offers[i]) })
		if other, covered := takeInOrder(slices.All(order)); covered.Count() > all.Count() {
			taken, all = other, covered
		}
	}
	return taken, all
}

// rankBeside puts the parts of one table together, since they never overlap.
func (o offer) rankBeside(first offer) int {
	switch {
	case o.part == nil:
		return 2
	case o.part.table == first.part.table:
		return 0
	default:
		return 1
	}
}
