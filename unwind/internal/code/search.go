package code

import (
	"encoding/binary"
	"math/bits"
	"sync"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// A compiler's jump tables are smaller than this.
const maxCases = 1024

// search follows every path from one instruction, and visits each instruction once.
//
// A call may never return, and then what follows it belongs to something else.
// So paths with fewer calls go first, and the first answer is the best.
type search struct {
	*Reader
	path
	// at is the address of the instruction being run, and ended says that its path goes no further.
	at    uint64
	ended bool
	// code is what lies from codeStart to the end of its segment.
	code      []byte
	codeStart uint64

	// waiting holds the paths to follow next, and afterCall those that wait until none with fewer calls is left.
	waiting, afterCall []path
	visited            visitedSet
	stores             []store
	budget             *int
	// depth counts the calls between the sampled function and this one.
	depth int

	// A search from a function's entry looks for a goal, and notes the path that gets there.
	goal    *Point
	reached *path
	// dispatch is the first path that ends in a jump to an unknown target, with its frame in place.
	dispatch *path
	// arrivals lists every point that could have been the goal.
	arrivals []Point

	// exit is the first sure way out, and exitCalls the number of calls before it.
	exit      *rule.Rule
	exitCalls int
	// prologue is set if a path saves lr as a function does at its start.
	prologue *rule.Rule
	// tail takes an unexplained jump for a tail call.
	tail *rule.Rule
	// threadEnds says that a path asks the kernel to end the thread, and endsAtOnce that it makes no call first.
	threadEnds, endsAtOnce bool
	// escapes says that some path leaves the function, or may.
	escapes bool
	// slot is the GOT entry through which a path last jumped.
	slot uint64
}

var searches = sync.Pool{New: func() any { return new(search) }}

// release gives up a search, and keeps its memory for the next.
func (s *search) release() {
	*s = search{waiting: s.waiting[:0], afterCall: s.afterCall[:0], stores: s.stores[:0], arrivals: s.arrivals[:0], visited: s.visited}
	searches.Put(s)
}

func (r *Reader) newSearch(from Point, goal *Point, budget *int) *search {
	s := searches.Get().(*search)
	s.Reader, s.goal, s.budget = r, goal, budget
	s.visited.clear()
	s.pc, s.thumb = from.Address, from.Thumb
	for register := range s.registers {
		s.registers[register] = initialOf(uint8(register))
	}
	return s
}

// advance runs one instruction. It reports false when no path or no budget is left.
func (s *search) advance() bool {
	*s.budget--
	if *s.budget < 0 || s.ended && !s.nextPath() {
		return false
	}
	// An instruction is visited once for each state of the IT block, assumed condition and instruction set.
	key := s.pc<<16 | uint64(s.it)<<8 | uint64(s.assumed)<<1
	if s.thumb {
		key |= 1
	}
	if kind := s.sp().kind; kind != initial && kind != loaded {
		key |= 1 << 7 // Such a path must not stand in the way of one that knows more.
	}
	s.ended = !s.visited.add(key)
	if s.ended {
		return true
	}
	s.at = s.pc
	if s.casesLeft > 0 {
		s.casesLeft--
	}
	s.arrive(true)
	switch {
	case s.ABI == &machine.AMD64:
		s.runX86()
	case s.ABI == &machine.ARM64:
		s.runARM64()
	case s.thumb:
		s.runThumb()
	default:
		s.runARM()
	}
	return true
}

func (s *search) nextPath() bool {
	if len(s.waiting) == 0 {
		for i := range s.afterCall {
			if p := &s.afterCall[i]; s.mayResume(Point{Address: p.pc, Thumb: p.thumb}, s.depth) {
				s.waiting = append(s.waiting, *p)
			}
		}
		s.afterCall = s.afterCall[:0]
	}
	last := len(s.waiting) - 1
	if last < 0 {
		return false
	}
	s.path, s.waiting, s.ended = s.waiting[last], s.waiting[:last], false
	return true
}

func (s *search) arrive(exact bool) {
	if s.goal == nil || s.reached != nil {
		return
	}
	here := Point{s.pc, exact, s.thumb}
	if s.arrivals = append(s.arrivals, here); here == *s.goal {
		reached := s.path
		s.reached = &reached
	}
}

// fetch returns the next size bytes of code as a number, and steps over them.
func (s *search) fetch(size int8) (uint32, bool) {
	at := s.pc
	s.pc += uint64(size)
	if into := at - s.codeStart; into < uint64(len(s.code)) && uint64(len(s.code))-into >= 4 {
		return binary.LittleEndian.Uint32(s.code[into:]) & (1<<(8*uint64(size)) - 1), true
	}
	s.code, s.codeStart = s.ReadOnly(at), at
	n, ok := s.integer(at, size)
	s.ended = s.ended || !ok
	return uint32(n), ok
}

// fork adds a path that goes on at target.
func (s *search) fork(target uint64) {
	const cost = 8 // Bounds the memory of waiting paths.
	*s.budget -= cost
	s.waiting = append(s.waiting, s.path)
	s.waiting[len(s.waiting)-1].pc = target
}

// relative returns the address at a distance from the current instruction.
func (s *search) relative(distance int64) uint64 { return s.address(int64(s.at) + distance) }

// call steps over a call. If a table covers it, the table says how the function ends.
func (s *search) call() {
	s.ended = true
	s.returnFromCall()
	s.arrive(false)
	if s.goal == nil {
		if known := s.AtCall(s.pc); known != nil && s.exitByTable(known) {
			return
		}
	}
	s.calls++
	s.afterCall = append(s.afterCall, s.path)
}

func (s *search) returnFromCall() {
	for lost := ^uint32(s.ABI.Preserved | 1<<s.ABI.SP); lost != 0; lost &= lost - 1 {
		s.registers[bits.TrailingZeros32(lost)&31] = value{}
	}
	s.spAtCall, s.resumed, s.assumed, s.casesLeft = s.sp(), s.pc, 0, 0
}

func (s *search) exitByTable(known *rule.Rule) bool {
	if known.Kind == rule.Root {
		return s.recordExit(known)
	}
	cfa := s.resolve(known.CFA, value{})
	caller := func(register uint8) value { return s.resolve(known.Find(register), cfa) }
	return !known.Signal && s.recordExit(s.exitRule(s.resolve(known.Return, cfa), cfa, caller))
}

func (s *search) recordExit(r *rule.Rule) bool {
	if r != nil && s.exit == nil {
		s.exit, s.exitCalls = r, s.calls
	}
	return r != nil
}

// returnTo ends the path with a return.
func (s *search) returnTo(target value) {
	s.ended, s.escapes = true, true
	s.recordExit(s.exitRule(target, s.sp(), s.current))
}

// savesLR is called before an instruction pushes lr, which marks a prologue.
func (s *search) savesLR() {
	lr := s.registers[s.ABI.LR]
	switch {
	case lr == initialOf(s.ABI.LR) && s.prologue == nil:
		s.prologue = s.exitRule(lr, initialOf(s.ABI.SP), initialOf)
	case lr.kind == unknown && s.keepsFrameOfCall():
		s.ended = true // A call did not return, and this is the next function.
	}
}

// systemCall notes a system call whose number is in one register, and whose result goes to another.
func (s *search) systemCall(numberIn, resultIn uint32, exit int64) {
	if s.get(numberIn) == number(exit) {
		s.ended, s.threadEnds, s.endsAtOnce = true, true, s.endsAtOnce || s.calls == 0
	}
	s.set(resultIn, value{})
}

// jump follows a jump to a computed address. throughScratch says that it uses
// a register which the calling convention sets aside for the linker's stubs.
func (s *search) jump(target value, throughScratch bool) {
	if s.ended = true; target.kind == imported {
		s.slot = s.address(target.n)
	}
	switch {
	case target.kind == imported && s.IsNoReturnSlot(s.address(target.n)):
	case target.kind == entry && s.jumpTable(target):
	case target.kind == indexed && s.jumpInto(target):
	case target.kind == constant && s.ReadOnly(s.address(target.n)) != nil:
		s.fork(s.address(target.n))
	default:
		s.tailCall(throughScratch && (target.kind == imported || target.kind == loaded && target.base != s.ABI.SP))
	}
}

// tailCall ends the path with a jump that is, or may be, to another function.
func (s *search) tailCall(sure bool) {
	s.escapes = true
	target, cfa := s.load(s.sp()), s.sp().plus(int64(s.ABI.WordBytes))
	if s.ABI.LR != rule.Lost {
		target, cfa = s.registers[s.ABI.LR], s.sp()
		sure = sure || s.wasPopped(target)
	} else if s.keepsFrameOfCall() {
		target = value{}
	}
	if s.goal != nil && s.sp() != initialOf(s.ABI.SP) && !sure {
		if s.dispatch == nil {
			dispatch := s.path
			s.dispatch = &dispatch
		}
		return
	}
	if r := s.exitRule(target, cfa, s.current); sure {
		s.recordExit(r)
	} else if s.tail == nil && r != nil && r.Plain && r.Loses == 0 { // A tail call leaves no preserved register changed.
		s.tail = r
	}
}

// keepsFrameOfCall reports whether the path has made a call, and given up no stack since.
func (s *search) keepsFrameOfCall() bool {
	sp := s.sp()
	return s.resumed != 0 && sp.kind == initial && s.spAtCall.kind == initial && sp.base == s.spAtCall.base && sp.n <= s.spAtCall.n
}

// wasPopped reports whether a value comes from a part of the stack that has been given up.
func (s *search) wasPopped(v value) bool {
	sp := s.sp()
	if v.kind == nested {
		return sp.kind == loaded && v.base == sp.base && v.n == sp.n && v.after < sp.after
	}
	return v.kind == loaded && v.after == 0 && sp.kind == initial && v.base == sp.base && v.n < sp.n
}

func (s *search) caseCount() int64 {
	if s.casesLeft == 0 {
		return 1
	}
	return int64(min(max(s.cases, 1), maxCases))
}

// jumpTable forks to each case of a table of addresses or distances.
func (s *search) jumpTable(table value) (followed bool) {
	s.escapes = s.escapes || s.casesLeft == 0
	size := int64(max(table.width, -table.width))
	start, end := s.address(table.n), ^uint64(0)
	for i := range s.caseCount() {
		at := start + uint64(i*size)
		n, ok := s.integer(at, table.width)
		if n <<= table.shift; table.based {
			n += table.n + int64(table.after)
		}
		target := s.address(n)
		target &^= s.ABI.ThumbBit
		if !ok || at >= end || s.ReadOnly(target) == nil {
			break
		}
		if target > start {
			end = min(end, target) // A table in the code ends before its first case.
		}
		s.fork(target)
		followed = true
	}
	return followed
}

// jumpInto forks to the cases of a jump into a row of equally long pieces of code.
func (s *search) jumpInto(row value) bool {
	const maxShift = 6
	s.escapes = true // We may miss some of the pieces.
	if distance := row.n - int64(s.at); distance < 0 || distance > 64 || row.shift > maxShift {
		return false
	}
	for i := range s.caseCount() {
		target := s.address(row.n + i<<row.shift)
		target &^= s.ABI.ThumbBit
		s.fork(target)
	}
	return true
}
