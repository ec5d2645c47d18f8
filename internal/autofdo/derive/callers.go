package derive

import (
	"slices"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

const (
	// maxTailCalls bounds the search for functions that left no frame between a caller and its callee.
	maxTailCalls = 3
	// minLongRunning is how many samples, in a function and below it, make its rare calls worth reconciling.
	minLongRunning = 20
)

// unsampled counts the functions that drew no sample, but that the compiler must know of.
type unsampled struct {
	*binary
	source source
	pieces map[*function]*counted
	all    []*counted
}

// withUnsampled adds to the counted functions the cold parts that they call, and the functions that only pass a call on.
// GCC scales a clone by the counts of its callers, so behind a caller without counts the hottest code turns cold.
func (b *binary) withUnsampled(sampled []*counted, source source) []*counted {
	u := unsampled{b, source, map[*function]*counted{}, sampled}
	for _, piece := range sampled {
		u.pieces[piece.physical] = piece
	}
	for i := 0; i < len(u.all); i++ {
		piece := u.all[i]
		for _, call := range piece.calls {
			if b.isPart(call.target.entry) {
				u.add(u.piece(call.target, piece.family))
			}
			for _, below := range call.below {
				u.followTailCalls(call.target, b.functionAt(below.target), below.weight, piece.family, maxTailCalls)
			}
		}
	}
	return u.all
}

// piece returns a function's counts, or nil if its code cannot be read.
func (u *unsampled) piece(f *function, family family) *counted {
	piece, known := u.pieces[f]
	if !known {
		piece, _ = u.count(f, family, u.source) // The profile can do without it.
		if u.pieces[f] = piece; piece != nil {
			piece.leftOut = true
		}
	}
	return piece
}

func (u *unsampled) add(piece *counted) {
	if piece != nil && piece.leftOut {
		piece.leftOut, u.all = false, append(u.all, piece)
	}
}

// followTailCalls credits samples to the tail calls that lead from one function to another, and reports whether any do.
func (u *unsampled) followTailCalls(from, to *function, samples float64, family family, steps int) bool {
	if from == to || steps == 0 || to == nil {
		return from == to
	}
	piece := u.piece(from, family)
	if piece == nil {
		return false
	}
	i := slices.IndexFunc(piece.calls, func(call directCall) bool {
		return call.isTail && u.followTailCalls(call.target, to, samples, family, steps-1)
	})
	if i >= 0 {
		piece.calls[i].samples += samples
		piece.samples += samples
		u.add(piece)
	}
	return i >= 0
}

// reconcileRareCalls makes the calls of a long-running function add up to its head count.
// Both are mostly chance, as the few instructions around a rare call draw a sample or none. But when GCC clones
// or inlines the function, it scales all its counts by their ratio. The call stacks show each call's true share.
func reconcileRareCalls(functions []*counted) {
	calleesFirst(functions, func(f *counted, call directCall, callee *counted) {
		if callee.Head >= countsPerSample || callee.samples < minLongRunning {
			return
		}
		needed := roundCount(float64(callee.Head) * min(call.samples/callee.samples, 1))
		position := instanceAt(&f.Instance, call.path).Position(call.site.Location)
		if position.Count < needed {
			position.Count, f.Head = needed, max(f.Head, needed)
		}
	})
}

// calleesFirst visits the calls between counted functions. Apart from recursion, a callee's own calls come before those to it.
func calleesFirst(functions []*counted, visit func(f *counted, call directCall, callee *counted)) {
	bySymbol := map[afdo.Symbol]*counted{}
	for _, f := range functions {
		bySymbol[f.symbol] = f
	}
	begun := map[*counted]bool{}
	var descend func(f *counted)
	descend = func(f *counted) {
		if begun[f] {
			return
		}
		begun[f] = true
		for _, call := range f.callsBySite() {
			if callee := bySymbol[call.site.Callee]; callee != nil && callee != f {
				descend(callee)
				visit(f, call, callee)
			}
		}
	}
	for _, f := range functions {
		descend(f)
	}
}
