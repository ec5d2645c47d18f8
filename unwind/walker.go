package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	// maxFrames is as many frames of 16 bytes as the largest stack copy holds.
	maxFrames = 4096
	// The cache has 1<<cacheBits pairs of entries, each pair in 64 bytes.
	cacheBits = 14
)

// Walker walks stacks. It caches rules by table and address, so keep one for
// each goroutine and use it for all samples. It keeps no [Table] alive.
type Walker struct {
	cache    [1 << cacheBits][2]cacheEntry
	cursor   cursor
	deferred []deferredFrame
	offers   offers
	// runtimeRules holds the rules that runtimes have offered.
	runtimeRules map[runtimeRuleKey]*rule.Rule
}

type cacheEntry struct {
	table uint64
	at    position
	site
}

// locatedFrame is a frame with what is known of its address.
type locatedFrame struct {
	Frame
	site
	// pc is the address before it was stepped back.
	pc    uint64
	exact bool
}

// NewWalker returns a walker with an empty cache.
func NewWalker() *Walker { return &Walker{} }

// Walk unwinds a sample's registers and stack copy, and appends the frames to dst, leaf first.
func (w *Walker) Walk(dst []Frame, space *Space, state *batch.State) ([]Frame, Stop) {
	return w.walk(dst, space, state, nil)
}

// Explain is like [Walker.Walk], and also gives the rule of each frame.
func (w *Walker) Explain(space *Space, state *batch.State) ([]Step, Stop) {
	var rules []*rule.Rule
	frames, stop := w.walk(nil, space, state, &rules)
	steps := make([]Step, len(frames))
	for i, frame := range frames {
		if steps[i].Frame = frame; i < len(rules) && rules[i] != nil {
			steps[i].Source, steps[i].Rule = rules[i].Source.String(), rules[i].Text(space.Arch)
		}
	}
	return steps, stop
}

func (w *Walker) walk(dst []Frame, space *Space, state *batch.State, used *[]*rule.Rule) ([]Frame, Stop) {
	abi := machine.Of(space.Arch)
	if abi == nil && state != nil {
		return dst, NoRule // We cannot even tell which register is the pc.
	}
	if state == nil || !state.Has(int(abi.PC)) {
		return dst, WordScrubbed
	}
	pc := state.Values[abi.PC]
	if !abi.Unwinds {
		return append(dst, Frame{pc, space.find(pc)}), NoRule
	}
	w.cursor.reset(abi, state)
	here, next := &locatedFrame{}, &locatedFrame{}
	w.locate(here, space, pc, true, -1)
	if w.offers.any {
		return w.walkOffers(dst, space, here, next, used)
	}
	for maxLength := len(dst) + maxFrames; ; {
		dst = append(dst, here.Frame)
		if used == nil {
			dst = w.walkFast(dst, space, here, maxLength)
		}
		r, stop, ok := w.step(space, here, next)
		if used != nil {
			*used = append(*used, r)
		}
		if !ok {
			return dst, stop
		}
		if next.endsAtCallee {
			return dst, Complete
		}
		if len(dst) == maxLength {
			return dst, TooDeep
		}
		here, next = next, here
	}
}

// step moves from here to its caller, next. It returns the rule that it tried.
func (w *Walker) step(space *Space, here, next *locatedFrame) (_ *rule.Rule, _ Stop, ok bool) {
	r := w.ruleOf(space, here)
	switch {
	case r == nil:
		return nil, stopWithoutRule(space, here.Mapping), false
	case r.Kind == rule.Root:
		return r, Complete, false
	case r.Source == rule.SoleCaller && !w.confirms(space, r, here):
		return r, NoRule, false
	case w.follow(space, r, here, next), w.leaveGetcontext(space, r, here, next):
		return r, 0, true
	case here.rule == nil && w.cursor.failure != StackRanOut:
		return r, stopWithoutRule(space, here.Mapping), false // It was only a guess.
	default:
		return r, w.cursor.failure, false
	}
}

// ruleOf returns the rule to try at the cursor's frame, or nil.
func (w *Walker) ruleOf(space *Space, here *locatedFrame) *rule.Rule {
	if here.rule != nil {
		return here.rule
	}
	if r := w.jitTrampoline(space, here); r != nil {
		return r
	}
	return w.guess(space, here)
}

// confirms reports whether the stack bears out a caller that only the code names: that caller's own return
// address must be in its place. It is not if the function was called through a pointer, from elsewhere.
func (w *Walker) confirms(space *Space, r *rule.Rule, here *locatedFrame) bool {
	var caller, outer locatedFrame
	before := w.cursor
	ok := w.follow(space, r, here, &caller) && caller.rule != nil && caller.rule.Kind == rule.Step &&
		w.follow(space, caller.rule, &caller, &outer) && !outer.noCall
	w.cursor = before
	return ok
}

// follow applies one rule. If that gives no believable caller, the cursor stays and says why.
func (w *Walker) follow(space *Space, r *rule.Rule, here, next *locatedFrame) bool {
	c := &w.cursor
	cfa, haveCFA := c.cfa(r)
	// A signal frame gives the interrupted pc even without a CFA, as for a handler on its own stack.
	if !haveCFA && (!r.Signal || r.Return.Base == rule.CFA) {
		return false
	}
	pc, ok := c.value(&r.Return, cfa)
	if r.RegisterSet && (ok && !c.untouched(cfa, pc) || !ok && c.failure == WordScrubbed) {
		c.failure = NoRule
		return false
	}
	if !ok {
		return false
	}
	sp := c.values[c.abi.SP&63]
	// A caller's frame lies above its callee's. Only a leaf that has pushed nothing shares its stack pointer.
	if !r.Signal && (cfa < sp || cfa == sp && (r.Return.Load && r.Return.Base == rule.CFA || pc == here.pc)) {
		c.failure = BadFrame
		return false
	}
	w.locate(next, space, pc, r.Signal, here.Mapping)
	if next.Mapping < 0 || next.noCall && (r.Guessed || c.inexactSP) {
		c.failure = BadFrame
		return false
	}
	c.restore(r, cfa, next.pc)
	if !haveCFA {
		c.known &^= 1 << c.abi.SP
	}
	return true
}

// locate fills in a frame from its pc, which is exact or else a return address.
// callee is the mapping of the frame before, or -1.
func (w *Walker) locate(frame *locatedFrame, space *Space, pc uint64, exact bool, callee int32) {
	index := callee
	if index < 0 || pc <= space.Mappings[index].Start || pc >= space.Mappings[index].Limit {
		pc, index = space.findMapping(pc, exact)
	}
	frame.pc, frame.Address, frame.Mapping, frame.exact, frame.site = pc, pc, index, exact, site{}
	if space.Arch == batch.Arch_ARCH_ARM {
		frame.Address &^= 1
	}
	if index >= 0 {
		m := &space.Mappings[index]
		if t := m.Table; t != nil && t.abi != nil && batch.Arch(t.abi.ID) == space.Arch {
			frame.site = *w.site(t, positionOf(pc-m.Start+m.Offset, exact))
		} else if !exact {
			frame.site = withoutFile(space.Arch, m, index != callee)
		}
	}
	if exact && frame.rule == nil && space.Arch == batch.Arch_ARCH_ARM {
		frame.rule = kuserRule(pc)
	}
	if !exact && !frame.trampoline {
		frame.Address--
	}
}

// pair returns the two cache entries that may hold a position, the newer first.
func (w *Walker) pair(t *Table, at position) *[2]cacheEntry {
	const golden = 0x9e3779b97f4a7c15
	return &w.cache[(uint64(at)+t.id<<32)*golden>>(64-cacheBits)]
}

func (c *cacheEntry) holds(t *Table, at position) bool { return c.at == at && c.table == t.id }

func (w *Walker) site(t *Table, at position) *site {
	pair := w.pair(t, at)
	if pair[1].holds(t, at) {
		return &pair[1].site
	}
	if !pair[0].holds(t, at) {
		pair[0], pair[1] = cacheEntry{t.id, at, t.site(at)}, pair[0]
	}
	return &pair[0].site
}

// addressBits lists the sizes of arm64's user address space. A signature fills the bits above.
var addressBits = [...]uint8{48, 52, 47, 42, 39, 36}

// findMapping strips any signature from a pc, and finds its mapping. The call before
// a return address may be the last instruction of a mapping.
func (s *Space) findMapping(pc uint64, exact bool) (uint64, int32) {
	var back uint64
	if !exact {
		back = 1
		if s.Arch == batch.Arch_ARCH_ARM {
			back += pc & 1
		}
	}
	index := s.find(pc - back)
	if index >= 0 || exact || s.Arch != batch.Arch_ARCH_ARM64 {
		return pc, index
	}
	for _, bits := range addressBits {
		stripped := pc & (1<<bits - 1)
		if index = s.find(stripped - back); index >= 0 {
			return stripped, index
		}
	}
	return pc, -1
}
