package afdo

// withoutRivals returns the profile with one inlined instance at each location. Rivals come from
// a devirtualized call, or from releases that differ. GCC 16 would warn and keep the first by name.
// Here the hottest stays; the others become call targets, and their counts go to their own functions.
func (p *Profile) withoutRivals() *Profile {
	contested := false
	for _, function := range p.Functions {
		function.walk(func(in *Instance) { contested = contested || len(in.losers()) > 0 })
	}
	if !contested {
		return p
	}
	add := merger{rename: sameSymbol, combine: Sum}
	kept, moved := add.profile(&Profile{}, p), &Profile{}
	for _, function := range kept.Functions {
		function.walk(func(in *Instance) {
			for _, site := range in.losers() {
				loser := in.Inlined[site]
				delete(in.Inlined, site)
				in.Position(site.Location).AddTarget(site.Callee, loser.firstCount())
				add.instance(&moved.Function(site.Callee).Instance, loser)
			}
		})
	}
	// What was moved may meet new rivals, but each round lifts it nearer to the top.
	return add.profile(kept, moved).withoutRivals()
}

// losers returns the inlined instances that share their location with a hotter one.
func (in *Instance) losers() (losers []Callsite) {
	if len(in.Inlined) < 2 {
		return nil
	}
	var best Callsite
	for i, site := range sortedKeys(in.Inlined) {
		if i == 0 || site.Location != best.Location {
			best = site
			continue
		}
		if in.Inlined[site].Total() > in.Inlined[best].Total() {
			best, site = site, best
		}
		losers = append(losers, site)
	}
	return losers
}

// firstCount estimates how often an instance was entered.
func (in *Instance) firstCount() uint64 {
	if locations := sortedKeys(in.Positions); len(locations) > 0 {
		return in.Positions[locations[0]].Count
	}
	return 0
}
