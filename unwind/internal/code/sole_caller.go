package code

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// On 32-bit ARM, clang saves no register in a function that neither returns nor throws, so its first call destroys
// the return address. But a function that only one instruction calls, such as a main loop, can have no other.

const (
	// The index of calls takes about a quarter of the size of the code, so larger programs go without.
	maxIndexedBytes = 32 << 20
	// A function that saves nothing has no prologue to find, so we try this many called addresses before a point.
	maxCalledEntries = 4
)

// directCall holds two addresses with their Thumb bits.
type directCall struct{ target, returnAddress uint32 }

func (p Point) withThumbBit() uint32 {
	if p.Thumb {
		return uint32(p.Address) | 1
	}
	return uint32(p.Address)
}

// UnsavedReturn returns the rule of a point in a function that never returns and does not save lr, or nil.
func (r *Reader) UnsavedReturn(at Point) *rule.Rule {
	if r.ABI != &machine.ARM {
		return nil
	}
	r.indexOnce.Do(r.indexCalls)
	last := at.withThumbBit()
	if !at.Exact {
		last -= 2
	}
	end, _ := slices.BinarySearchFunc(r.directCalls, last+1, func(c directCall, target uint32) int { return cmp.Compare(c.target, target) })
	for tried := 0; end > 0 && tried < maxCalledEntries && last-r.directCalls[end-1].target < maxFunctionBytes; tried++ {
		start := end - 1
		for start > 0 && r.directCalls[start-1].target == r.directCalls[start].target {
			start--
		}
		if found, reached := r.fromCalledEntry(r.directCalls[start:end], at); reached {
			return found
		}
		end = start
	}
	return nil
}

// fromCalledEntry reports whether the target of some calls leads to a point, and gives the rule there if it can.
func (r *Reader) fromCalledEntry(calls []directCall, at Point) (found *rule.Rule, reached bool) {
	entry := Point{Address: uint64(calls[0].target &^ 1), Thumb: calls[0].target&1 != 0}
	budget := aheadBudget
	s := r.reach(entry, at, &budget)
	defer s.release()
	if s.reached == nil {
		return nil, false
	}
	if r.returns.get(callee{entry, 0}, r.mayReturn) {
		return nil, true
	}
	s.path = *s.reached
	if entry.Address == at.Address && at.Exact {
		return s.ruleFromEntry(), true
	}
	if len(calls) > 1 || s.whereIs(armLR, 0).Load {
		return nil, true
	}
	s.set(armLR, initialOf(armLR))
	if found = s.ruleFromEntry(); found != nil {
		// A walk holds a pc without its Thumb bit, and a return address with it.
		here := Point{Address: at.Address, Thumb: at.Thumb && !at.Exact}.withThumbBit()
		found.Source, found.Return = rule.SoleCaller, rule.Place{Base: armPC, Offset: int32(calls[0].returnAddress - here)}
		found.Finish()
	}
	return found, true
}

// indexCalls lists the direct calls of both instruction sets, by target. Data may add false ones.
func (r *Reader) indexCalls() {
	room := maxIndexedBytes
	for _, start := range r.Text {
		text := r.ReadOnly(start)
		if room -= len(text); room < 0 {
			r.directCalls = nil
			return
		}
		for into := 0; into+4 <= len(text); into += 2 {
			address, word := start+uint64(into), binary.LittleEndian.Uint32(text[into:])
			if word&0xc000f800 == 0xc000f000 && r.startsThumbInstruction(address) {
				r.noteCall(Point{Address: address + 4, Thumb: true})
			}
			if address%4 == 0 && field(word, 27, 25) == 0b101 {
				r.noteCall(Point{Address: address + 4})
			}
		}
	}
	slices.SortFunc(r.directCalls, func(a, b directCall) int { return cmp.Compare(a.target, b.target) })
}

func (r *Reader) noteCall(after Point) {
	// A conditional call is not called direct, but has its target.
	target, _ := r.instructionSetOf(after.Thumb).callTarget(r, after.Address)
	if r.FollowsCall(after) && r.ReadOnly(target.Address) != nil {
		r.directCalls = append(r.directCalls, directCall{target.withThumbBit(), after.withThumbBit()})
	}
}
