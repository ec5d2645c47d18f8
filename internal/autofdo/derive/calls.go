package derive

import (
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// counted is a function with its counts, before it joins a profile.
type counted struct {
	afdo.Function
	symbol   afdo.Symbol
	family   family
	physical *function
	isPart   bool    // GCC split it off the function that symbol names
	leftOut  bool    // it was counted only to see what it calls
	size     int     // in instructions
	work     float64 // how many instructions it ran
	samples  float64 // in it and in all that it called
	calls    []directCall
}

// directCall is a call, or a tail call, of a function that has source lines.
type directCall struct {
	path    []afdo.Callsite // leads from the caller's own instance to the inlined one that calls
	site    afdo.Callsite
	target  *function
	isTail  bool
	count   float64
	below   []evidence // the next frames that call stacks show
	samples float64    // in those stacks
}

func (b *binary) directCalls(code *disasm.Function, c *counted, places []place, counts []float64) (calls []directCall) {
	paths := map[*afdo.Instance][]afdo.Callsite{}
	walkInstances(&c.Instance, nil, func(in *afdo.Instance, path []afdo.Callsite) { paths[in] = slices.Clone(path) })
	below := map[int][]evidence{}
	for _, call := range c.physical.calls {
		if i, found := code.Find(call.address); found {
			below[i] = append(below[i], call)
		}
	}
	for i, in := range code.Instructions {
		p := places[i]
		if p.position == nil || in.Kind != disasm.Call && (in.Kind != disasm.Jump || in.Conditional) {
			continue
		}
		if _, inside := code.Find(in.Target); inside {
			continue
		}
		if target := b.functionAt(in.Target); target != nil && target.entry == in.Target {
			calls = append(calls, directCall{
				path: paths[p.instance], site: afdo.Callsite{Location: p.location, Callee: target.symbol}, target: target,
				isTail: in.Kind == disasm.Jump, count: counts[i], below: below[i], samples: totalWeight(below[i]),
			})
		}
	}
	return calls
}

// callsBySite adds up the copies of each call.
func (f *counted) callsBySite() (calls []directCall) {
	type key struct {
		from *afdo.Instance
		site afdo.Callsite
	}
	index := map[key]int{}
	for _, call := range f.calls {
		k := key{instanceAt(&f.Instance, call.path), call.site}
		if i, seen := index[k]; seen {
			calls[i].count += call.count
			calls[i].samples += call.samples
		} else {
			index[k], calls = len(calls), append(calls, call)
		}
	}
	return calls
}

// isPart reports whether GCC split the code at an entry off another function.
func (b *binary) isPart(entry uint64) bool {
	name, _, _ := b.PhysicalName(symbolize.Address(entry))
	return strings.Contains(name, ".part.") || strings.Contains(name, ".cold")
}

// walkInstances visits an instance and then all that is inlined in it, in no particular order. The visitor must not keep the path.
func walkInstances(in *afdo.Instance, path []afdo.Callsite, visit func(in *afdo.Instance, path []afdo.Callsite)) {
	visit(in, path)
	for site, nested := range in.Inlined {
		walkInstances(nested, append(path, site), visit)
	}
}

// instanceAt returns the instance that a path leads to, or nil.
func instanceAt(in *afdo.Instance, path []afdo.Callsite) *afdo.Instance {
	for _, site := range path {
		if in = in.Inlined[site]; in == nil {
			return nil
		}
	}
	return in
}

// entries estimates how often an instance was entered, by the first count in its source.
func entries(in *afdo.Instance) (count uint64) {
	first, found := 0, false
	consider := func(at afdo.Location, n uint64) {
		if order := sourceOrder(at); n > 0 && (!found || order < first || order == first && n > count) {
			first, count, found = order, n, true
		}
	}
	for at, position := range in.Positions {
		consider(at, position.Count)
	}
	for site, nested := range in.Inlined {
		consider(site.Location, entries(nested))
	}
	return count
}

// sourceOrder ranks the locations of one function. Offsets before its start wrap around, and so come last.
func sourceOrder(at afdo.Location) int { return int(at.Line)<<15 + int(at.Discriminator) }
