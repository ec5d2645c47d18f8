package derive

import (
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// sharedResults finds the store of "x = rare()" that the compiler has merged with that of another
// branch, under this one's line. A line with no branch of its own cannot run far more often than its calls.
// Each position comes with the count of those calls.
func sharedResults(code *disasm.Function, places []place) map[*afdo.Position]uint64 {
	const margin = 4
	type line struct {
		instance *afdo.Instance
		offset   uint16
	}
	calls, branches := map[line]uint64{}, map[line]bool{}
	for i, p := range places {
		switch in, at := code.Instructions[i], (line{p.instance, p.location.Line}); {
		case p.position == nil:
		case in.Kind == disasm.Call || in.Kind == disasm.IndirectCall:
			calls[at] = max(calls[at], p.position.Count)
		case isAnchor(in):
			branches[at] = true
		}
	}
	shared := map[*afdo.Position]uint64{}
	for i, p := range places {
		if i > 0 && p.position == places[i-1].position {
			continue
		}
		if at := (line{p.instance, p.location.Line}); calls[at] > 0 && !branches[at] && p.position.Count/margin > calls[at] && !inlinesAt(p.instance, at.offset) {
			shared[p.position] = calls[at]
		}
	}
	return shared
}

// inlinesAt reports whether a line has an inlined call, which may hold its branch.
func inlinesAt(in *afdo.Instance, line uint16) bool {
	for site := range in.Inlined {
		if site.Line == line {
			return true
		}
	}
	return false
}
