package unwind

import (
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// siteIndex finds the narrowest of some sites at an address. They may overlap in any way.
type siteIndex struct {
	sites []*batch.RuntimeSite
	// bounds cuts the addresses into stretches in which no site begins or ends. owners has the narrowest site of each, or nil.
	bounds []uint64
	owners []*batch.RuntimeSite
	// skip leads from a stretch towards the next one without an owner.
	skip []int
}

func (x *siteIndex) reset() {
	clear(x.sites)
	clear(x.owners)
	x.sites, x.bounds, x.owners, x.skip = x.sites[:0], x.bounds[:0], x.owners[:0], x.skip[:0]
}

func (x *siteIndex) add(site *batch.RuntimeSite) {
	first, last := span(site)
	if x.sites, x.bounds = append(x.sites, site), append(x.bounds, first); last != math.MaxUint64 {
		x.bounds = append(x.bounds, last+1)
	}
}

// finish lets each site, narrowest first, own those of its stretches that have no owner yet.
func (x *siteIndex) finish() {
	slices.Sort(x.bounds)
	x.bounds = slices.Compact(x.bounds)
	for i := range len(x.bounds) + 1 {
		x.owners, x.skip = append(x.owners, nil), append(x.skip, i)
	}
	slices.SortStableFunc(x.sites, narrowerFirst)
	for _, site := range x.sites {
		first, last := span(site)
		i, _ := slices.BinarySearch(x.bounds, first)
		for i = x.unowned(i); i < len(x.bounds) && x.bounds[i] <= last; i = x.unowned(i) {
			x.owners[i], x.skip[i] = site, i+1
		}
	}
}

// unowned returns the first stretch from i on that has no owner, and shortens the way there.
func (x *siteIndex) unowned(i int) int {
	for x.skip[i] != i {
		x.skip[i] = x.skip[x.skip[i]]
		i = x.skip[i]
	}
	return i
}

// narrowest returns nil if no site covers the address.
func (x *siteIndex) narrowest(address uint64) *batch.RuntimeSite {
	i, isBound := slices.BinarySearch(x.bounds, address)
	if !isBound {
		i--
	}
	if i < 0 {
		return nil
	}
	return x.owners[i]
}
