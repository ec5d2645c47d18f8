package afdo

// keepOneCalleePerLocation leaves one inlined instance at each location. Several come from
// a devirtualized call, or from releases that differ. GCC 16 would warn and keep the first by name.
// Here the hottest stays; the others become call targets, and their counts go to their own functions.
func (s *sortedProfile) keepOneCalleePerLocation() {
	// What was moved may again share a location. The loop ends, since each round makes it less deeply inlined.
	for {
		var moved []keyed[*sortedInstance]
		for _, function := range s.root.inlined {
			function.value.walk(func(in *sortedInstance) { moved = in.takeOutColder(moved) })
		}
		if len(moved) == 0 {
			return
		}
		s.root.inlined = append(s.root.inlined, moved...)
		s.root.walk((*sortedInstance).sort)
	}
}

// takeOutColder turns the inlined instances that share their location with a hotter one into calls, and appends them to functions.
func (in *sortedInstance) takeOutColder(functions []keyed[*sortedInstance]) []keyed[*sortedInstance] {
	kept := in.inlined[:0]
	for _, site := range in.inlined {
		if len(kept) == 0 || kept[len(kept)-1].location != site.location {
			kept = append(kept, site)
			continue
		}
		if best := &kept[len(kept)-1]; site.value.total() > best.value.total() {
			*best, site = site, *best
		}
		in.positions = append(in.positions, keyed[uint64]{location: site.location})
		in.targets = append(in.targets, keyed[uint64]{site.location, site.symbol, site.value.firstCount()})
		functions = append(functions, keyed[*sortedInstance]{0, site.symbol, site.value})
	}
	in.inlined = kept
	return functions
}

// firstCount estimates how often an instance was entered.
func (in *sortedInstance) firstCount() uint64 {
	if len(in.positions) > 0 {
		return in.positions[0].value
	}
	return 0
}
