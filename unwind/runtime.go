package unwind

import (
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// maxRuntimeRules bounds a walker's cache. A JIT compiler has about one rule for each size of frame.
const maxRuntimeRules = 1 << 12

// walkOffers is the walk of a sample that has runtime frames. It starts at here.
func (w *Walker) walkOffers(dst []Frame, space *Space, here, next *locatedFrame, used *[]*rule.Rule) ([]Frame, Stop) {
	w.offers.rewind()
	var holder framePointerHolder
	var climbed progress
	for range maxFrames {
		var site *batch.RuntimeSite
		dst, site = w.place(dst, space, here, &holder)
		r := w.enter(site)
		if r != nil && !climbed.allows(&w.cursor, r) {
			return dst, BadFrame
		}
		r, stop, ok := w.stepBy(r, space, here, next)
		if used != nil {
			*used = append(append(*used, make([]*rule.Rule, len(dst)-1-len(*used))...), r)
		}
		if !ok {
			return dst, stop
		}
		if next.endsAtCallee {
			return dst, Complete
		}
		here, next = next, here
	}
	return dst, TooDeep
}

// progress keeps a runtime's rules from making thousands of frames out of a few words. Each return
// address is in a stack word of its own, above the last, except in a leaf or below a signal frame.
type progress struct {
	highestSlot uint64
	exceptions  int
}

// allows notes a rule that is about to be followed.
func (p *progress) allows(c *cursor, r *rule.Rule) bool {
	const maxExceptions = 16
	cfa, _ := c.cfa(r) // If it is unknown, the rule will fail.
	if slot, ok := c.address(&r.Return, cfa); ok && r.Return.Load && slot > p.highestSlot {
		p.highestSlot = slot
	} else {
		p.exceptions++
	}
	return p.exceptions <= maxExceptions
}

// framePointerHolder is the last frame that took an offer by its frame pointer.
type framePointerHolder struct {
	offer *offer
	// index is its place among the frames, and without is what stands there if it gives the offer up.
	index   int
	without Frame
}

// place appends the cursor's frame, or what stands in its place. It returns the site that fits, or nil.
func (w *Walker) place(dst []Frame, space *Space, here *locatedFrame, holder *framePointerHolder) ([]Frame, *batch.RuntimeSite) {
	o := &w.offers
	site := o.unanchored.narrowest(here.Address)
	if anchored := o.fitFramePointer(&w.cursor, here.Address); anchored != nil {
		if holder.offer == anchored { // A callee that makes no frame record still has its caller's frame pointer.
			dst[holder.index] = holder.without
		}
		*holder = framePointerHolder{anchored, len(dst), standIn(site, here.Frame)}
		site = anchored.site
	} else if group := o.takeWithin(here.Address, func(first *offer) bool { return w.reachesAbove(space, here, first) }); group != nil {
		return appendGroup(dst, group, here.Frame), group[0].site
	}
	return append(dst, standIn(site, here.Frame)), site
}

// reachesAbove reports whether the cursor's frame is known to end above an offer's anchor.
func (w *Walker) reachesAbove(space *Space, here *locatedFrame, offered *offer) bool {
	c := &w.cursor
	r := w.runtimeRule(offered.site)
	if r == nil {
		r = w.ruleOf(space, here)
	}
	if r == nil || r.Kind == rule.Root || r.Signal {
		return false
	}
	end, ok := c.cfa(r)
	if ok && r.InexactCFA { // Locals may lie above the frame record, up to the caller's.
		saved := r.Find(c.abi.FP)
		if callers, known := c.value(&saved, end); known {
			end = max(end, callers)
		}
	}
	return ok && end > c.state.Values[c.abi.SP]+offered.anchor
}

// enter returns the rule of a site, which may be nil, and readies the cursor for it.
func (w *Walker) enter(site *batch.RuntimeSite) *rule.Rule {
	r := w.runtimeRule(site)
	if r != nil {
		// Where a guessed frame record led here, it was a JIT compiler's, and those lie at the top of their frames.
		w.cursor.inexactSP = false
	}
	return r
}

// stepBy is like [Walker.step], but first tries a runtime's rule, if there is one.
func (w *Walker) stepBy(r *rule.Rule, space *Space, here, next *locatedFrame) (_ *rule.Rule, _ Stop, ok bool) {
	switch {
	case r == nil:
	case w.follow(space, r, here, next):
		return r, 0, true
	case here.rule == nil || w.cursor.failure == StackRanOut: // A guess would skip the frames that keep no record.
		return r, w.cursor.failure, false
	}
	return w.step(space, here, next)
}

type runtimeRuleKey struct {
	abi                                       *machine.Arch
	stackPointer, returnAddress, framePointer placeKey
}

type placeKey struct {
	offset   int32
	register uint8
	load     bool
}

func keyOf(place *batch.Place) placeKey {
	return placeKey{place.Offset, uint8(place.Register), place.Load}
}

func (k placeKey) place() rule.Place {
	return rule.Place{Base: k.register, Offset: k.offset, Load: k.load}
}

// runtimeRule returns the rule of a site, which may be nil, for the cursor's architecture.
func (w *Walker) runtimeRule(site *batch.RuntimeSite) *rule.Rule {
	given, abi := site.GetRule(), w.cursor.abi
	if given == nil {
		return nil
	}
	key := runtimeRuleKey{abi, keyOf(given.StackPointer), keyOf(given.ReturnAddress), placeKey{register: abi.FP}}
	if given.FramePointer != nil {
		key.framePointer = keyOf(given.FramePointer)
	}
	r := w.runtimeRules[key]
	if r == nil {
		if w.runtimeRules == nil || len(w.runtimeRules) == maxRuntimeRules {
			w.runtimeRules = map[runtimeRuleKey]*rule.Rule{}
		}
		r = &rule.Rule{
			Source: rule.Runtime, CFA: key.stackPointer.place(), Return: key.returnAddress.place(),
			Saved: []rule.Saved{{Register: abi.FP, Place: key.framePointer.place()}},
		}
		w.runtimeRules[key] = r.Finish()
	}
	return r
}
