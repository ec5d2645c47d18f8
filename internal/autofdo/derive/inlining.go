package derive

import (
	"math"
	"regexp"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Compilers inline whatever a profile shows as inlined and hot, but hold other calls to the size limits of -O2.
// So the hottest calls to small functions are written as if they had been inlined already.
const (
	// maxInlinedSize bounds the callee, in instructions, with all that has been inlined into it.
	maxInlinedSize = 200
	// maxShare leaves alone a call that seems to run this many times as often as its callee. One of the two counts is wrong.
	maxShare = 4
	// maxWorkPerCall leaves alone a callee that runs more instructions than this each time. The call is then a small part of its cost.
	maxWorkPerCall = 120
	// minCallShare is how often a call must run, for each instruction that the program runs.
	// It also bounds the growth: few calls can be so frequent.
	minCallShare = 1.0 / 20000
)

// inlineHotCalls gives each hot call a share of its callee's counts. The callee keeps its own as well.
// Callees go first, as in compilers, so that each brings along what was inlined into it.
func inlineHotCalls(functions []*counted) {
	var work float64
	for _, f := range functions {
		work += f.work
	}
	calleesFirst(functions, func(f *counted, call directCall, callee *counted) {
		share := call.count / float64(callee.Head)
		if call.count >= work*minCallShare && share <= maxShare && f.mayInline(callee) && len(call.path)+inlineDepth(&callee.Instance) < afdo.MaxDepth {
			addShare(instanceAt(&f.Instance, call.path).Inline(call.site), &callee.Instance, share)
			f.size += callee.size
		}
	})
}

// mayInline allows only callees from the same source file or from a header, since a compiler can inline only what it sees.
func (f *counted) mayInline(callee *counted) bool {
	return callee.Head > 0 && callee.size <= maxInlinedSize && callee.work <= maxWorkPerCall*float64(callee.Head) &&
		(callee.symbol.File == f.symbol.File || headerFile.MatchString(callee.symbol.File))
}

// headerFile also matches the headers of C++, which have no extension.
var headerFile = regexp.MustCompile(`(?i)(\.(h|hh|hpp|hxx|h\+\+|inl|ipp|tcc)|/[^./]+)$`)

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
