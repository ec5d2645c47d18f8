package unwind

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	unanchored     = batch.Anchor_ANCHOR_NONE
	atFramePointer = batch.Anchor_ANCHOR_FRAME_POINTER
	within         = batch.Anchor_ANCHOR_WITHIN
)

// offered is a runtime frame. Its location is a letter, or 0 for none.
type offered struct {
	location     rune
	start, limit uint64
	anchor       batch.Anchor
	above        uint32
	rule         *batch.FrameRule
}

func offerAll(w *Walker, all []offered) {
	var sites []*batch.RuntimeSite
	var sample batch.Sample
	for i, o := range all {
		sites = append(sites, &batch.RuntimeSite{Start: o.start, Limit: o.limit, Anchor: o.anchor, Rule: o.rule})
		if o.location != 0 {
			sites[i].Location = new(uint32(o.location))
		}
		sample.RuntimeSites, sample.RuntimeAnchors = append(sample.RuntimeSites, uint32(i)), append(sample.RuntimeAnchors, o.above)
	}
	w.Offer(sites, &sample)
}

func describeMixed(w *Walker, frames []Frame, stop Stop) string {
	if stop != Complete {
		frames = w.Unplaced(frames)
	}
	var text strings.Builder
	for _, frame := range frames {
		if frame.Mapping == GivenLocation {
			fmt.Fprintf(&text, "%c ", rune(frame.Address))
		} else {
			fmt.Fprintf(&text, "%x ", frame.Address)
		}
	}
	return text.String() + stop.String()
}

// fixedFrame is the rule of compiled code that saves the frame pointer, but uses it for other things.
func fixedFrame(abi *machine.Arch, words int32) *batch.FrameRule {
	at := func(word int32, load bool) *batch.Place {
		return &batch.Place{Register: uint32(abi.SP), Offset: word * abi.WordBytes, Load: load}
	}
	return &batch.FrameRule{StackPointer: at(words, false), ReturnAddress: at(words-1, true), FramePointer: at(words-2, true)}
}

func TestRuntimeFrames(t *testing.T) {
	const frameless, far = textAt + 0x20, stackAt + 0x10000
	// An interpreter's loop calls itself through native code: its frames end 24 and 56 bytes up.
	loops := values{0: afterFrameless, 2: afterLinked, 3: stackAt + 72, 4: afterFrameless, 6: afterEntry}
	loopRegisters := values{rip: x86Leaf, rbp: stackAt + 24}
	inLoop := func(location rune, above uint32) offered {
		return offered{location, frameless, frameless + 16, within, above, nil}
	}
	// A native leaf, two compiled frames without a frame pointer, an interpreted one, and its native caller.
	mixed := values{0: jitAt + 0x110, 1: afterLinked, 3: jitAt + 0x210, 4: stackAt + 64, 5: jitAt + 0x10, 8: stackAt + 80, 9: afterLinked, 11: afterEntry}
	compiled := []offered{
		{'A', jitAt + 0x100, jitAt + 0x200, unanchored, 0, fixedFrame(&machine.AMD64, 3)},
		{'B', jitAt + 0x200, jitAt + 0x300, unanchored, 0, fixedFrame(&machine.AMD64, 2)},
	}
	interpreted := offered{'I', jitAt, jitAt + 0x100, atFramePointer, 64, nil}
	walker, space := NewWalker(), x86Space()
	for _, c := range []struct {
		name             string
		registers, stack values
		words            int
		chain            []uint64
		offers           []offered
		want             string
	}{
		{"compiled and interpreted", values{rip: x86Leaf}, mixed, 12, nil, append(compiled, interpreted), "10040 A B I 10015 10004 complete"},
		{"a stale anchor", values{rip: x86Leaf}, mixed, 12, nil, append(compiled, offered{'S', 0, 0, atFramePointer, 56, nil}), "10040 A B 3000f 10015 10004 complete"},
		{"a rule beyond the copy", values{rip: x86Leaf}, mixed, 5, nil, compiled, "10040 A B stack copy ran out"},
		{
			"anchored before unanchored, and the narrowest", values{rip: x86Leaf}, mixed, 12, nil,
			slices.Concat([]offered{{'W', jitAt, jitAt + 0x1000, unanchored, 0, nil}, {'N', jitAt + 0xf, jitAt + 0x10, unanchored, 0, nil}, {'V', jitAt, jitAt + 0x101, atFramePointer, 64, nil}, interpreted}, compiled),
			"10040 A B I 10015 10004 complete",
		},
		{
			"a rule without a location", values{rip: x86Leaf}, mixed, 12, nil,
			[]offered{{0, jitAt + 0x100, jitAt + 0x200, unanchored, 0, fixedFrame(&machine.AMD64, 3)}, compiled[1], interpreted}, "10040 3010f B I 10015 10004 complete",
		},
		{
			"a rule that fails leaves the table", loopRegisters, loops, 8, nil,
			[]offered{{'L', x86Leaf, x86Leaf + 1, unanchored, 0, fixedFrame(&machine.AMD64, 2)}}, "L 10025 10015 10025 10004 complete",
		},
		{"the owner of a frame pointer, not its callees", loopRegisters, loops, 8, nil, []offered{{'F', 0, 0, atFramePointer, 24, nil}}, "10040 10025 F 10025 10004 complete"},
		{"an unknown anchor", loopRegisters, loops, 8, nil, []offered{{'U', 0, 0, 9, 0, nil}}, "10040 10025 10015 10025 10004 complete"},
		{"several in one frame", loopRegisters, loops, 8, nil, []offered{inLoop('A', 8), inLoop('B', 8), inLoop('C', 40)}, "10040 A B 10015 C 10004 complete"},
		{"a loop that has no offer", loopRegisters, loops, 8, nil, []offered{inLoop('C', 40)}, "10040 10025 10015 C 10004 complete"},
		{"anchors that give only the order", loopRegisters, loops, 8, nil, []offered{inLoop('A', 0), inLoop('B', 1), inLoop('S', 2)}, "10040 A 10015 B 10004 complete"},
		{"an offer that fits no address", loopRegisters, loops, 8, nil, []offered{{'S', 1, 2, within, 0, nil}, inLoop('A', 8)}, "10040 A 10015 10025 10004 complete"},
		{"any address", loopRegisters, loops, 8, nil, []offered{{'A', 0, 0, within, 24, nil}}, "10040 10025 A 10025 10004 complete"},
		{"a cut between loops", loopRegisters, loops, 4, nil, []offered{inLoop('A', 8), inLoop('B', 40), inLoop('C', 900)}, "10040 A 10015 B C stack copy ran out"},
		{"a cut in a loop", loopRegisters, loops, 2, nil, []offered{inLoop('A', 8), inLoop('B', 40)}, "10040 A B stack copy ran out"},
		{"a missing binary", values{rip: missingAt}, nil, 2, nil, []offered{{'A', missingAt, missingAt + 8, within, 8, nil}}, "20000 A binary missing"},
		{
			"along a chain", values{rip: x86Leaf, rbp: far}, values{0: afterLinked}, 2, []uint64{x86Leaf, jitAt + 8, afterLinked, afterEntry},
			[]offered{{'J', jitAt, jitAt + 16, unanchored, 0, nil}, {'P', textAt + 0x10, textAt + 0x20, within, 0x20000, nil}}, "10040 10015 J P 10004 complete",
		},
		{
			"no chain that would lose frames", values{rip: x86Leaf, rbp: far}, values{0: afterLinked}, 2, []uint64{x86Leaf, afterLinked, afterEntry},
			[]offered{{'P', 0, 0, within, 0x20000, nil}}, "10040 10015 P stack copy ran out",
		},
		{
			"no chain through code that keeps no records", values{rip: jitAt + 0x200, rbp: far}, values{0: far, 1: afterLinked}, 2,
			[]uint64{jitAt + 0x200, jitAt + 8, afterEntry}, compiled, "B 10015 30007 stack copy ran out",
		},
	} {
		offerAll(walker, c.offers)
		state := stateOf(x86, c.registers, c.stack, c.words)
		frames, stop := walker.Walk(nil, space, state)
		if steps, _ := walker.Explain(space, state); !slices.EqualFunc(steps, frames, func(s Step, f Frame) bool { return s.Frame == f }) {
			t.Errorf("%s: the explanation has %v, and the walk %v", c.name, steps, frames)
		}
		frames, stop = walker.FollowChain(frames, stop, space, state, c.chain)
		if got := describeMixed(walker, frames, stop); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
	offerAll(walker, []offered{inLoop('A', 8)})
	frames, stop := walker.UserChain(nil, space, []uint64{x86Leaf, afterFrameless, afterEntry}, nil)
	if got, want := describeMixed(walker, frames, stop), "10040 A 10004 complete"; got != want {
		t.Errorf("a chain alone gives %s, want %s", got, want)
	}
	walker.Offer(nil, nil)
	if got, want := describe(walker.Walk(nil, space, stateOf(x86, loopRegisters, loops, 8))), "10040 10025 10015 10025 10004 complete"; got != want {
		t.Errorf("after the offers have ended a walk gives %s, want %s", got, want)
	}
}

func TestRuntimeFramesOnEachArchitecture(t *testing.T) {
	walker := NewWalker()
	for _, abi := range []*machine.Arch{&machine.AMD64, &machine.ARM64, &machine.ARM} {
		arch, word := batch.Arch(abi.ID), uint64(abi.WordBytes)
		// A frame with a record, a compiled one, an interpreter's loop, an interpreted frame, and code that we lack.
		state := stateOf(arch, values{int(abi.PC): jitAt + 0x300, int(abi.FP): stackAt}, values{
			1: jitAt + 0x110 | abi.ThumbBit, 5: jitAt + 0x210, 8: stackAt + 12*word, 9: jitAt + 0x10, 13: missingAt + 8,
		}, 14)
		offerAll(walker, []offered{
			{'C', jitAt + 0x100, jitAt + 0x200, unanchored, 0, fixedFrame(abi, 4)},
			{'P', jitAt + 0x200, jitAt + 0x300, within, uint32(7 * word), fixedFrame(abi, 4)},
			{'I', jitAt, jitAt + 0x100, atFramePointer, uint32(12 * word), nil},
			{'Q', 0, 0, within, 4096, nil},
		})
		frames, stop := walker.Walk(nil, spaceOf(arch, nil), state)
		if got, want := describeMixed(walker, frames, stop), "30300 C P I 20007 Q binary missing"; got != want {
			t.Errorf("%s:\n got %s\nwant %s", abi.Name, got, want)
		}
	}
}

func TestARuleCannotMakeManyFramesOfOneWord(t *testing.T) {
	walker, space := NewWalker(), x86Space()
	state := stateOf(x86, values{rip: jitAt, rbp: stackAt, rbx: jitAt + 8}, values{1: jitAt + 16}, 2)
	up := &batch.Place{Register: uint32(machine.AMD64.SP), Offset: 16}
	for _, returnAddress := range []*batch.Place{{Register: rbx}, {Register: rbp, Offset: 8, Load: true}} {
		offerAll(walker, []offered{{'A', 0, 0, unanchored, 0, &batch.FrameRule{StackPointer: up, ReturnAddress: returnAddress}}})
		if frames, stop := walker.Walk(nil, space, state); len(frames) > 20 || stop != BadFrame {
			t.Errorf("%v gives %d frames and %v", returnAddress, len(frames), stop)
		}
	}
}

func TestTheIndexFindsTheNarrowestSite(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var index siteIndex
	for range 500 {
		index.reset()
		sites := make([]*batch.RuntimeSite, random.IntN(12))
		for i := range sites {
			start := random.Uint64N(30)
			sites[i] = &batch.RuntimeSite{Start: start, Limit: (start + 1 + random.Uint64N(20)) * min(random.Uint64N(8), 1)}
			index.add(sites[i])
		}
		index.finish()
		for address := range uint64(52) {
			var want *batch.RuntimeSite
			for _, site := range sites {
				if covers(site, address) && (want == nil || narrowerFirst(site, want) < 0) {
					want = site
				}
			}
			if got := index.narrowest(address); got != want {
				t.Fatalf("at %d of %v: got %v, want %v", address, sites, got, want)
			}
		}
	}
}

func TestAWarmWalkWithRuntimeFramesAllocatesNothing(t *testing.T) {
	walker, space := NewWalker(), x86Space()
	state := stateOf(x86, values{rip: jitAt}, values{1: afterEntry}, 2)
	sites := []*batch.RuntimeSite{{Start: jitAt, Limit: jitAt + 1, Rule: fixedFrame(&machine.AMD64, 2)}, {Anchor: within}, {Anchor: atFramePointer}}
	sample, frames := &batch.Sample{RuntimeSites: []uint32{0, 1, 2}, RuntimeAnchors: []uint32{0, 64, 64}}, make([]Frame, 0, 8)
	if n := testing.AllocsPerRun(10, func() {
		walker.Offer(sites, sample)
		frames, _ = walker.Walk(frames[:0], space, state)
	}); n != 0 || len(frames) != 2 {
		t.Errorf("%v allocations for %v", n, frames)
	}
}

// FuzzOffers makes a runtime frame of every 8 bytes, over a stack that is full of plausible words.
func FuzzOffers(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 7, 16, 7, 0x88, 2, 8, 0, 0, 0, 0, 0, 0, 1, 16, 4, 8, 6, 16, 6, 0x88})
	walker, space, stack := NewWalker(), x86Space(), values{}
	for slot := range 64 {
		stack[slot] = []uint64{stackAt + 8*uint64(slot) + 16, jitAt + uint64(slot), stackAt, afterLinked}[slot%4]
	}
	state := stateOf(x86, values{rip: jitAt, rbp: stackAt + 16, rbx: jitAt + 4}, stack, 64)
	f.Fuzz(func(t *testing.T, data []byte) {
		var all []offered
		place := func(register, offset byte) *batch.Place {
			return &batch.Place{Register: uint32(register % (batch.RegisterVG + 1)), Offset: int32(int8(offset<<1) >> 1), Load: offset >= 0x80}
		}
		for ; len(data) >= 8; data = data[8:] {
			o := offered{location: rune(data[0] >> 4), anchor: batch.Anchor(data[0] & 3), above: uint32(data[1])}
			if data[3] > 0 {
				o.start, o.limit = jitAt+uint64(data[2]), jitAt+uint64(data[2])+uint64(data[3])
			}
			if data[4] > 0 {
				o.rule = &batch.FrameRule{StackPointer: place(data[4], data[5]), ReturnAddress: place(data[6], data[7]), FramePointer: place(data[2], data[1])}
			}
			all = append(all, o)
		}
		offerAll(walker, all)
		frames, stop := walker.Walk(nil, space, state)
		frames, _ = walker.FollowChain(frames, stop, space, state, []uint64{jitAt, afterLinked, jitAt + 5})
		if frames = walker.Unplaced(frames); len(frames) == 0 || len(frames) > maxFrames+3+len(all) {
			t.Errorf("%d frames from %d offers", len(frames), len(all))
		}
		walker.Explain(space, state)
	})
}
