package derive

import (
	"cmp"
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Compilers inline whatever a profile shows as inlined and hot, but hold other calls to the size limits of -O2.
// So the hottest calls to small functions are written as if they had been inlined already.
const (
	// maxInlinedSize bounds the callee, in instructions, with all that has been inlined into it.
	maxInlinedSize = 200
	// maxWorkPerCall leaves alone a callee that runs more instructions than this each time. The call is then a small part of its cost.
	maxWorkPerCall = 80
	// minCallShare is how often a call must run, for each instruction that the program runs.
	// It also bounds the growth: few calls can be so frequent.
	minCallShare = 1.0 / 5000
)

// counted is a function with its counts, before it joins a profile.
type counted struct {
	afdo.Function
	symbol afdo.Symbol
	family family
	entry  uint64
	size   int     // in instructions
	work   float64 // how many instructions it ran
	calls  []directCall
}

type directCall struct {
	from     *afdo.Instance
	location afdo.Location
	depth    int
	target   uint64
	count    float64
}

func directCalls(code *disasm.Function, places []place, counts []float64) (calls []directCall) {
	for i, in := range code.Instructions {
		_, inside := code.Find(in.Target)
		if p := places[i]; p.position != nil && (in.Kind == disasm.Call || in.Kind == disasm.Jump) && !inside && !in.Conditional {
			calls = append(calls, directCall{p.instance, p.location, p.depth, in.Target, counts[i]})
		}
	}
	return calls
}

// inlineHotCalls gives each hot call a share of its callee's counts. The callee keeps its own as well.
// Small functions go first, so that a callee brings along what was inlined into it.
func inlineHotCalls(functions []*counted) {
	var work float64
	byEntry := map[uint64]*counted{}
	for _, f := range functions {
		work, byEntry[f.entry] = work+f.work, f
	}
	for _, f := range slices.SortedStableFunc(slices.Values(functions), func(a, b *counted) int { return cmp.Compare(a.size, b.size) }) {
		for _, call := range f.calls {
			callee := byEntry[call.target]
			if callee == nil || call.count < work*minCallShare || !f.mayInline(callee) {
				continue
			}
			if call.depth+inlineDepth(&callee.Instance) >= afdo.MaxDepth {
				continue
			}
			inlined := call.from.Inline(afdo.Callsite{Location: call.location, Callee: callee.symbol})
			addShare(inlined, &callee.Instance, call.count/float64(callee.Head))
			f.size += callee.size
		}
	}
}

// mayInline allows only callees from the same source file, since a compiler can inline only what it sees.
func (f *counted) mayInline(callee *counted) bool {
	return callee.Head > 0 && callee.size <= maxInlinedSize && callee.work <= maxWorkPerCall*float64(callee.Head) &&
		callee.symbol != f.symbol && callee.symbol.File == f.symbol.File
}

// inlineDepth returns how many levels of inlining an instance holds.
func inlineDepth(in *afdo.Instance) (depth int) {
	for _, nested := range in.Inlined {
		depth = max(depth, 1+inlineDepth(nested))
	}
	return depth
}

// addShare adds a share of one instance's counts to another. It rounds up, since a count of 0 would mean "unknown".
func addShare(into, from *afdo.Instance, share float64) {
	scale := func(count uint64) uint64 { return uint64(math.Ceil(min(float64(count)*share, 1<<63))) }
	for location, position := range from.Positions {
		sum := into.Position(location)
		sum.Count = saturate.AddUnsigned(sum.Count, scale(position.Count))
		for target, calls := range position.Targets {
			sum.AddTarget(target, scale(calls))
		}
	}
	for site, nested := range from.Inlined {
		addShare(into.Inline(site), nested, share)
	}
}
