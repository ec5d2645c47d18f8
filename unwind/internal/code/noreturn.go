package code

import "github.com/fleetprof/fleetprof/internal/machine"

const (
	// abort is three calls below a failed assertion.
	maxCalleeDepth = 3
	// Functions that never return are short.
	calleeBudget = 1500
)

// callee is a function, and how many calls away from the sampled one we met it.
// Answers depend on that depth, and must not depend on the order of samples.
type callee struct {
	Point
	depth int
}

// mayResume reports whether the code after a call can belong to the caller.
// What follows a call that never returns is another block, another function, or data.
func (r *Reader) mayResume(after Point, depth int) bool {
	caller, inFunction := r.Function(after.Address - 1)
	if next, ok := r.Function(after.Address); ok != inFunction || next != caller {
		return false
	}
	if _, isTable := r.switchAfter(after); isTable {
		return false
	}
	target, direct := r.instructionSetOf(after.Thumb).callTarget(r, after.Address)
	if direct && depth < maxCalleeDepth && !r.returns.get(callee{target, depth + 1}, r.mayReturn) {
		return false
	}
	switch r.ABI {
	case &machine.ARM:
		return !r.startsLiterals(after.Address, after.Thumb)
	case &machine.AMD64:
		return !r.padsToPrologueX86(after.Address)
	default:
		return true
	}
}

func (r *Reader) mayReturn(function callee) bool {
	budget := calleeBudget
	s := r.newSearch(function.Point, &Point{}, &budget)
	defer s.release()
	for s.depth = function.depth; !s.escapes && s.advance(); {
		continue
	}
	return s.escapes || budget < 0 || r.ReadOnly(function.Address) == nil
}

// RunsThread reports whether a return address in a C library is that of main, or of a
// thread's function. Both follow an indirect call, after which the library only ends things.
func (r *Reader) RunsThread(after Point) bool {
	if _, direct := r.instructionSetOf(after.Thumb).callTarget(r, after.Address); direct {
		return false
	}
	budget := calleeBudget
	s := r.newSearch(after, &Point{}, &budget)
	defer s.release()
	for !s.escapes && s.advance() {
		continue
	}
	const callOfExit = 4 // instructions, at most
	return !s.escapes && (s.threadEnds || s.visited.count <= callOfExit)
}
