package testfleet

import (
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// MixedBatch returns five samples of a program whose file is nowhere, with the values 1 to 5. The first three share a chain
// through an interpreter's loop, and two of them have Python frames. The fourth has a stack copy that only a runtime's rules lead through,
// with a Java frame. The fifth is cut below its Python frame.
func MixedBatch(at time.Time) *batch.Batch {
	const rsp, rip, loop, jit = 7, 16, 0x1100, 0x9000
	location := func(binary uint32, functions ...string) *batch.Location {
		l := &batch.Location{Binary: &binary}
		for _, function := range functions {
			l.Lines = append(l.Lines, &batch.Line{Function: function, File: "source", Line: 7, StartLine: 3})
		}
		return l
	}
	inLoop := func(location uint32) *batch.RuntimeSite {
		return &batch.RuntimeSite{Start: loop, Limit: loop + 0x100, Anchor: batch.Anchor_ANCHOR_WITHIN, Location: &location}
	}
	twoWords := &batch.FrameRule{StackPointer: &batch.Place{Register: rsp, Offset: 16}, ReturnAddress: &batch.Place{Register: rsp, Offset: 8, Load: true}}
	var registers batch.Registers
	registers.Set(rsp, 0x7000_0000)
	registers.Set(rip, 0x1010)
	state := batch.AppendState(nil, batch.Arch_ARCH_X86_64, &registers, 4, []batch.Word{{Slot: 1, Value: jit + 8}, {Slot: 3, Value: 0x1300}})
	chain, size := []uint64{0x1008, loop + 8, 0x1208, loop + 16, 0x1300}, uint32(len(state))
	return &batch.Batch{
		Version: batch.Version, Producer: []byte("a mixed producer"),
		Series: []*batch.Series{{Service: "mixed", Host: "h1", Arch: batch.Arch_ARCH_X86_64, Event: "cpu", Unit: "nanoseconds"}},
		Binaries: []*batch.Binary{
			{Path: "/bin/vm", BuildId: "aa01"}, {Path: "//anon", Origin: batch.Origin_ORIGIN_ANONYMOUS},
			{Path: language.Python.Binary(), Origin: batch.Origin_ORIGIN_ANONYMOUS}, {Path: language.Java.Binary(), Origin: batch.Origin_ORIGIN_ANONYMOUS},
		},
		Spaces:    []*batch.Space{{Mappings: []*batch.Mapping{{Start: 0x1000, Limit: 0x2000}, {Start: jit, Limit: jit + 0x1000, Binary: 1}}}},
		Locations: []*batch.Location{location(2, "inner"), location(2, "outer"), location(2, "main"), location(3, "Item.price", "Cart.total")},
		RuntimeSites: []*batch.RuntimeSite{
			inLoop(0), inLoop(1), inLoop(2),
			{Start: 0x1010, Limit: 0x1020, Rule: twoWords}, {Start: jit, Limit: jit + 0x100, Rule: twoWords, Location: new(uint32(3))},
		},
		Samples: &batch.Samples{
			Series: make([]uint32, 5), Spaces: make([]uint32, 5), TimeDeltas: []int64{at.UnixMicro(), 1, 1, 1, 1}, Values: []int64{1, 2, 3, 4, 5},
			UserDepths: []uint32{5, 5, 5, 0, 0}, Chains: slices.Repeat(chain, 3),
			StateSizes: []uint32{0, 0, 0, size, size}, States: slices.Repeat(state, 2),
			RuntimeDepths: []uint32{3, 3, 0, 2, 1}, RuntimeSites: []uint32{0, 1, 2, 1, 1, 2, 3, 4, 2}, RuntimeAnchors: []uint32{0, 0, 8, 0, 0, 8, 0, 0, 64},
		},
	}
}
