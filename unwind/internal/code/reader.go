// Package code owns the reading of machine code, for where unwind tables are silent or mislead.
//
// It runs instructions on symbolic values. Reading ahead follows them from the
// pc to a return, which shows where the return address is now. Reading behind
// follows them from the function's entry to the pc, which shows where it was
// put. Neither needs symbols, and each checks the other.
package code

import (
	"bytes"
	"cmp"
	"math"
	"sync"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	// The work for one rule is bounded, in instructions, to a few milliseconds.
	aheadBudget  = 50_000
	behindBudget = 150_000
	// How far back we look for a function's entry, and how many we try.
	maxFunctionBytes = 128 << 10
	maxEntries       = 16
	// Of those, how many may be mere aligned addresses, and how many may prove to be other functions.
	maxWeakEntries    = 3
	maxOtherFunctions = 3
	// The code at a program's entry point is shorter than this.
	maxStartBytes = 256
)

// CanRead reports whether there is a decoder for an architecture. A [Reader] must be given no other.
func CanRead(arch *machine.Arch) bool {
	return arch == &machine.AMD64 || arch == &machine.ARM64 || arch == &machine.ARM
}

// Reader reads the code of one binary. It is safe for concurrent use if its functions are.
type Reader struct {
	ABI *machine.Arch
	// Entry is the ELF entry point, with its Thumb bit.
	Entry uint64
	// Text lists where the executable segments start.
	Text []uint64
	// ReadOnly returns the bytes from an address to the end of its segment, or nil if they can change.
	ReadOnly func(address uint64) []byte
	// AtCall returns a table's rule for the call before a return address, or nil.
	AtCall func(returnAddress uint64) *rule.Rule
	// Function returns the start of the function that holds an address, if a symbol tells.
	Function func(address uint64) (start Point, ok bool)
	// IsNoReturnSlot reports whether a GOT entry leads to a function that never returns.
	IsNoReturnSlot func(slot uint64) bool

	returns   cache[callee, bool]
	literals  cache[Point, *literalPage]
	summaries cache[Point, *summary]
	// prologues is keyed by the start of a block of code.
	prologues cache[Point, []prologue]
	// directCalls is made when a function is first met that saves no return address.
	directCalls []directCall
	indexOnce   sync.Once
}

// Point is a place in the code.
type Point struct {
	Address uint64
	// Exact is set for a pc, and clear for a return address.
	Exact bool
	Thumb bool
}

// instructionSet holds what differs between instruction sets.
type instructionSet struct {
	alignment uint64
	// entryAt reports whether code at an address looks like a prologue, and where that begins.
	entryAt func(r *Reader, address uint64) (uint64, bool)
	// callEndsAt reports whether a call instruction ends at an address.
	callEndsAt func(r *Reader, address uint64) bool
	// callTarget returns the target of that call, if it is a direct one.
	callTarget func(r *Reader, address uint64) (Point, bool)
}

func (r *Reader) instructionSetOf(thumb bool) instructionSet {
	switch {
	case r.ABI == &machine.AMD64:
		return instructionSet{1, (*Reader).entryAtX86, (*Reader).callEndsAtX86, (*Reader).callTargetX86}
	case r.ABI == &machine.ARM64:
		return instructionSet{4, (*Reader).entryAtARM64, (*Reader).callEndsAtARM64, (*Reader).callTargetARM64}
	case thumb:
		return instructionSet{2, (*Reader).entryAtThumb, (*Reader).callEndsAtThumb, (*Reader).callTargetThumb}
	default:
		return instructionSet{4, (*Reader).entryAtARM, (*Reader).callEndsAtARM, (*Reader).callTargetARM}
	}
}

func (r *Reader) address(n int64) uint64 {
	if r.ABI.WordBytes == 4 {
		return uint64(n) & math.MaxUint32
	}
	return uint64(n)
}

// integer reads a little-endian number of width bytes. A negative width extends the sign.
func (r *Reader) integer(address uint64, width int8) (n int64, ok bool) {
	size, data := int(max(width, -width)), r.ReadOnly(address)
	if len(data) < size {
		return 0, false
	}
	for i := size - 1; i >= 0; i-- {
		n = n<<8 | int64(data[i])
	}
	if unused := 64 - 8*size; width < 0 {
		n = n << unused >> unused
	}
	return n, true
}

// word and half give 0, which no pattern matches, outside the code.
func (r *Reader) word(address uint64) uint32 {
	n, _ := r.integer(address, 4)
	return uint32(n)
}

func (r *Reader) half(address uint64) uint32 {
	n, _ := r.integer(address, 2)
	return uint32(n)
}

// hasCode reports whether some code lies at an address.
func (r *Reader) hasCode(address uint64, code string) bool {
	return bytes.HasPrefix(r.ReadOnly(address), []byte(code))
}

// FollowsCall reports whether a call instruction ends at a point.
func (r *Reader) FollowsCall(at Point) bool {
	set := r.instructionSetOf(at.Thumb)
	return at.Address%set.alignment == 0 && set.callEndsAt(r, at.Address)
}

// Rule reads the code around a point. It returns a rule that the code proves,
// or else perhaps a doubtful one, to be used only if no table has a better.
func (r *Reader) Rule(at Point) (proven, doubtful *rule.Rule) {
	ahead := r.ahead(at, math.MaxInt)
	defer ahead.release()
	// With no call on the way, or with the return address still in lr, the code ahead is proof enough.
	if exit := ahead.exit; exit != nil && at.Exact && (ahead.exitCalls == 0 || exit.Return == rule.In(r.ABI.LR)) {
		return exit, nil
	}
	if ahead.exit == nil && r.isProgramStart(at) {
		return &rule.Rule{Kind: rule.Root, Source: rule.ThreadStart}, nil
	}
	proven, doubtful = r.behind(at, ahead)
	switch {
	case proven != nil:
		return proven, nil
	case ahead.exit != nil:
		return ahead.exit, nil
	case ahead.prologue != nil:
		return ahead.prologue, nil
	case ahead.endsAtOnce && !at.Exact:
		return &rule.Rule{Kind: rule.Root, Source: rule.ThreadStart}, nil
	case doubtful != nil:
		return nil, doubtful
	default:
		return nil, ahead.tail
	}
}

// Straight returns the rule at a pc if the code leads from there to a return,
// or to a call that a table covers. It assumes nothing, and is quicker than [Reader.Rule].
func (r *Reader) Straight(at Point) *rule.Rule {
	s := r.ahead(at, 0)
	defer s.release()
	if s.exitCalls > 0 {
		return nil
	}
	return s.exit
}

func (r *Reader) ahead(at Point, maxCalls int) *search {
	budget := aheadBudget
	s := r.newSearch(at, nil, &budget)
	if !at.Exact {
		s.returnFromCall()
		s.ended = !r.mayResume(at, 0)
	}
	for s.exit == nil && (s.calls <= maxCalls || s.ended && len(s.waiting) > 0) && s.advance() {
		continue
	}
	return s
}

// reach follows the code from an entry until it gets to a point.
func (r *Reader) reach(entry, at Point, budget *int) *search {
	s := r.newSearch(entry, &at, budget)
	for s.reached == nil && s.advance() {
		continue
	}
	return s
}

func (r *Reader) isProgramStart(at Point) bool {
	start := Point{Address: r.Entry}
	if r.ABI == &machine.ARM {
		start = Point{Address: r.Entry &^ 1, Thumb: r.Entry&1 != 0}
	}
	if r.Entry == 0 || at.Address-start.Address >= maxStartBytes {
		return false
	}
	budget := 8 * maxStartBytes
	s := r.reach(start, at, &budget)
	defer s.release()
	return s.reached != nil
}

// behind tries the likely entries of the function that holds a point, nearest first.
func (r *Reader) behind(at Point, ahead *search) (proven, doubtful *rule.Rule) {
	budget := behindBudget
	var tried, weak, otherFunctions int
	for entry, makesFrame := range r.entries(at) {
		if !makesFrame {
			if weak++; weak > maxWeakEntries || ahead.exit != nil && ahead.exitCalls == 0 {
				continue
			}
		}
		var found *summary
		switch proven, found = r.tryEntry(entry, at, ahead, makesFrame, &budget); {
		case found == nil || !makesFrame:
		case found.dispatches && doubtful == nil && (found.reachesNear(at.Address) || otherFunctions == 0):
			// An interpreter jumps to its cases through addresses in memory, all with one frame.
			doubtful = found.dispatch
			otherFunctions++
		case found.returnsAsEntered:
			otherFunctions++
		}
		if tried++; proven != nil || tried == maxEntries || otherFunctions == maxOtherFunctions || budget < 0 {
			break
		}
	}
	return proven, doubtful
}

// returnsAsEntered reports whether the search found a return that fits its start being a function's entry.
func (s *search) returnsAsEntered() bool {
	cfa, returnAddress := rule.In(s.ABI.SP), rule.In(s.ABI.LR)
	if s.ABI == &machine.AMD64 {
		cfa.Offset, returnAddress = 8, rule.At(rule.CFA, -8)
	}
	return s.exit != nil && s.exit.CFA == cfa && s.exit.Return == returnAddress
}

// confirmEntry returns the rule at the goal of a search from a supposed entry. It returns nil unless
// the entry fits the code ahead of the goal, or fits the function's own return.
func (s *search) confirmEntry(ahead *search, makesFrame bool) *rule.Rule {
	resume := s.path
	s.path = *s.reached
	returnAddress := initialOf(s.ABI.LR)
	if s.ABI == &machine.AMD64 {
		returnAddress = value{kind: loaded, base: s.ABI.SP}
	}
	if exit := ahead.exit; exit != nil && s.resolve(exit.Return, s.resolve(exit.CFA, value{})) == returnAddress {
		if s.ABI == &machine.AMD64 && exit.CFA.Base == x86SP && s.linksFrame() { // The way out may pop in a loop.
			return cmp.Or(s.ruleFromEntry(), exit)
		}
		return exit
	}
	if ahead.prologue != nil && s.registers[s.ABI.LR] != returnAddress {
		return nil // We came by running off the end of the function before.
	}
	behind := s.ruleFromEntry()
	if s.poppedReturnAddress && behind != nil && ahead.tail != nil && ahead.tail.Return == behind.Return {
		return behind // The code ahead pushes it back, and jumps on.
	}
	s.path = resume
	for s.exit == nil && s.advance() {
		continue
	}
	// A function may never return. But if its return does not fit, what we took for an entry is none.
	if s.returnsAsEntered() || s.exit == nil && makesFrame {
		return behind
	}
	return nil
}
