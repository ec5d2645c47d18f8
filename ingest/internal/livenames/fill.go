package livenames

import (
	"maps"
	"slices"
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// symbolBytes bounds the encoded size of a symbol without its name.
	symbolBytes = 32
	// spareBytes is left for a batch's identity and for the frame around it.
	spareBytes = 16 << 10
	// callBytes back from a return address is inside the call, with or without the Thumb bit.
	callBytes = 2
)

// Symbol names the run-time addresses from Start up to Limit.
type Symbol struct {
	Start, Limit uint64
	Name         string
}

// Source finds names.
type Source interface {
	// Symbols returns the symbols at some rising run-time addresses, in rising order and not overlapping.
	Symbols(addresses []uint64) []Symbol
}

// wanted collects the addresses that a worker may look up in one binary.
type wanted struct {
	source    Source
	addresses map[uint64]struct{}
	// base is the run-time address of offset 0.
	base uint64
}

// Fill lists the kernel symbols that a batch's samples point into, for as long as they fit.
// sources has an entry for each binary, which is nil if it needs no names.
func Fill(b *batch.Batch, sources []Source) {
	if !slices.ContainsFunc(sources, func(s Source) bool { return s != nil }) {
		return
	}
	wants := make([]wanted, len(sources))
	for i, source := range sources {
		if source != nil {
			wants[i] = wanted{source: source, addresses: map[uint64]struct{}{}}
		}
	}
	collect(b, wants)
	room := batch.MaxEncodedBytes - spareBytes - proto.Size(b)
	for i, want := range wants {
		if len(want.addresses) == 0 {
			continue
		}
		for _, s := range want.source.Symbols(slices.Sorted(maps.Keys(want.addresses))) {
			name := safetext.Text(s.Name)
			if room -= symbolBytes + len(name); room >= 0 && s.Start >= want.base {
				b.Binaries[i].Symbols = append(b.Binaries[i].Symbols, &batch.Symbol{Start: s.Start - want.base, Limit: s.Limit - want.base, Name: name})
			}
		}
	}
}

func collect(b *batch.Batch, wants []wanted) {
	for _, sample := range b.All() {
		eachRecorded(sample, func(address uint64) {
			if m := mappingAt(b.Spaces[sample.Space].Mappings, address); m != nil && wants[m.Binary].source != nil {
				want := &wants[m.Binary]
				want.base = m.Start - m.Offset
				want.addresses[address], want.addresses[address-callBytes] = struct{}{}, struct{}{}
			}
		})
	}
}

func mappingAt(mappings []*batch.Mapping, address uint64) *batch.Mapping {
	i := sort.Search(len(mappings), func(i int) bool { return mappings[i].Limit > address })
	if i == len(mappings) || address < mappings[i].Start {
		return nil
	}
	return mappings[i]
}

// eachRecorded visits the addresses of a sample's chains and branches.
func eachRecorded(sample *batch.Sample, visit func(uint64)) {
	for _, addresses := range [...][]uint64{sample.KernelChain, sample.UserChain, sample.Branches} {
		for _, address := range addresses {
			visit(address)
		}
	}
}

// eachValue visits the registers and the stack words that were kept.
func eachValue(state *batch.State, arch batch.Arch, visit func(uint64)) {
	for n, value := range state.Values {
		if state.Has(n) {
			visit(value)
		}
	}
	for offset := 0; offset < state.StackBytes(); offset += arch.WordBytes() {
		if word, status := state.Word(state.Values[arch.SP()] + uint64(offset)); status == batch.WordKnown {
			visit(word)
		}
	}
}
