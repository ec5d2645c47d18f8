package afdo

import "github.com/fleetprof/fleetprof/internal/limit/saturate"

// withOneCalleePerLocation returns the profile with one inlined instance at each location. Several come from
// a devirtualized call, or from releases that differ. GCC 16 would warn and keep the first by name.
// Here the hottest stays; the others become call targets, and their counts go to their own functions.
func (p *Profile) withOneCalleePerLocation() *Profile {
	shared := false
	for _, function := range p.Functions {
		function.walk(func(in *Instance) { shared = shared || len(in.colderCallsites()) > 0 })
	}
	if !shared {
		return p
	}
	add := merger{rename: sameSymbol, combine: saturate.AddUnsigned}
	kept, moved := add.profile(&Profile{}, p), &Profile{}
	for _, function := range kept.Functions {
		function.walk(func(in *Instance) {
			for _, site := range in.colderCallsites() {
				callee := in.Inlined[site]
				delete(in.Inlined, site)
				in.Position(site.Location).AddTarget(site.Callee, callee.firstCount())
				add.instance(&moved.Function(site.Callee).Instance, callee)
			}
		})
	}
	// What was moved may again share a location. The recursion ends, since each round makes it less deeply inlined.
	return add.profile(kept, moved).withOneCalleePerLocation()
}

// colderCallsites returns the inlined instances that share their location with a hotter one.
func (in *Instance) colderCallsites() (colder []Callsite) {
	if len(in.Inlined) < 2 {
		return nil
	}
	var best Callsite
	for i, site := range sortedKeys(in.Inlined, Callsite.compare) {
		if i == 0 || site.Location != best.Location {
			best = site
			continue
		}
		if in.Inlined[site].Total() > in.Inlined[best].Total() {
			best, site = site, best
		}
		colder = append(colder, site)
	}
	return colder
}

// firstCount estimates how often an instance was entered.
func (in *Instance) firstCount() uint64 {
	if locations := sortedKeys(in.Positions, Location.compare); len(locations) > 0 {
		return in.Positions[locations[0]].Count
	}
	return 0
}
