package batch_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// valid returns a batch that uses every table.
func valid() *batch.Batch {
	var registers batch.Registers
	registers.Set(7, 0x7000)
	state := batch.AppendState(nil, batch.Arch_ARCH_X86_64, &registers, 4, []batch.Word{{Slot: 1, Value: 0x1010}})
	return &batch.Batch{
		Version: batch.Version, Producer: make([]byte, batch.ProducerBytes),
		Series:    []*batch.Series{{Event: "cpu", Arch: batch.Arch_ARCH_X86_64, Labels: map[string]string{"a": "b"}}},
		Binaries:  []*batch.Binary{{Path: "/app", BuildId: "ab", Symbols: []*batch.Symbol{{Start: 0, Limit: 8, Name: "f"}}}},
		Spaces:    []*batch.Space{{Mappings: []*batch.Mapping{{Start: 0x1000, Limit: 0x2000}}}},
		Locations: []*batch.Location{{Binary: new(uint32(0)), Address: 4}},
		RuntimeSites: []*batch.RuntimeSite{
			{Anchor: batch.Anchor_ANCHOR_WITHIN, Location: new(uint32(0))},
			{Start: 0x1000, Limit: 0x1008, Rule: &batch.FrameRule{StackPointer: &batch.Place{Register: 7, Offset: 16}, ReturnAddress: &batch.Place{Register: 7, Offset: 8, Load: true}}},
		},
		Samples: &batch.Samples{
			RuntimeDepths: []uint32{1, 2}, RuntimeSites: []uint32{1, 0, 1}, RuntimeAnchors: []uint32{0, 8, 0},
			Series: []uint32{0, 0}, TimeDeltas: []int64{100, -1}, Values: []int64{1, 2}, Spaces: []uint32{0, 0},
			KernelDepths: []uint32{1, 0}, UserDepths: []uint32{1, 1}, Chains: []uint64{9, 0x1000, 0x1001},
			StateSizes: []uint32{0, uint32(len(state))}, States: state,
			BranchCounts: []uint32{0, 1}, Branches: []uint64{0x1000, 0x1004}, LocationDepths: []uint32{1, 0}, Locations: []uint32{0},
		},
	}
}

func pack(t testing.TB, b *batch.Batch) []byte {
	t.Helper()
	plain, err := proto.Marshal(b)
	if err != nil {
		t.Fatal(err)
	}
	return zstd.EncodeTo(nil, plain)
}

func TestRoundTrip(t *testing.T) {
	data, err := batch.Encode(valid())
	if err != nil {
		t.Fatal(err)
	}
	got, err := batch.Decode(data)
	if err != nil || !proto.Equal(got, valid()) {
		t.Fatalf("got %v, %v", got, err)
	}
	yielded := 0
	for i, s := range got.All() {
		yielded++
		if i == 1 && (s.Time != 99 || s.Count != 1 || len(s.KernelChain) != 0 || s.UserChain[0] != 0x1001 || s.Branches[1] != 0x1004 || len(s.Locations) != 0) {
			t.Errorf("the second sample is %+v", s)
		}
		if i == 1 && (!slices.Equal(s.RuntimeSites, []uint32{0, 1}) || !slices.Equal(s.RuntimeAnchors, []uint32{8, 0})) {
			t.Errorf("the second sample has the runtime sites %v at %v", s.RuntimeSites, s.RuntimeAnchors)
		}
	}
	if yielded < 2 || yielded != got.Len() {
		t.Errorf("All yielded %d of %d samples", yielded, got.Len())
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	for want, spoil := range map[string]func(*batch.Batch){
		"upgrade the workers":        func(b *batch.Batch) { b.Version++ },
		"identity has 15 bytes":      func(b *batch.Batch) { b.Producer = b.Producer[1:] },
		"names no event":             func(b *batch.Batch) { b.Series[0].Event = "" },
		"label or name of 5000":      func(b *batch.Batch) { b.Series[0].Labels["a"] = strings.Repeat("x", 5000) },
		"lower-case hexadecimal":     func(b *batch.Batch) { b.Binaries[0].BuildId = "../x" },
		"symbols are empty":          func(b *batch.Batch) { b.Binaries[0].Symbols[0].Limit = 0 },
		"mappings are empty":         func(b *batch.Batch) { b.Spaces[0].Mappings = append(b.Spaces[0].Mappings, b.Spaces[0].Mappings[0]) },
		"maps binary 1 of 1":         func(b *batch.Batch) { b.Spaces[0].Mappings[0].Binary = 1 },
		"lies in binary 1 of 1":      func(b *batch.Batch) { *b.Locations[0].Binary = 1 },
		"no samples":                 func(b *batch.Batch) { b.Samples = nil },
		"column spaces has 0":        func(b *batch.Batch) { b.Samples.Spaces = nil },
		"locations refers to entry":  func(b *batch.Batch) { b.Samples.Locations[0] = 1 },
		"chains has 3 entries, but":  func(b *batch.Batch) { b.Samples.UserDepths[1] = 2 },
		"branches has 1 entries":     func(b *batch.Batch) { b.Samples.Branches = b.Samples.Branches[1:] },
		"not above its start":        func(b *batch.Batch) { b.RuntimeSites[1].Limit = 0x1000 },
		"refers to location 1 of 1":  func(b *batch.Batch) { *b.RuntimeSites[0].Location = 1 },
		"lacks the stack pointer":    func(b *batch.Batch) { b.RuntimeSites[1].Rule.StackPointer = nil },
		"a register above 33":        func(b *batch.Batch) { b.RuntimeSites[1].Rule.FramePointer = &batch.Place{Register: 256} },
		"runtime_sites refers to":    func(b *batch.Batch) { b.Samples.RuntimeSites[0] = 2 },
		"runtime_depths has 1":       func(b *batch.Batch) { b.Samples.RuntimeDepths = []uint32{3} },
		"runtime_anchors has 0":      func(b *batch.Batch) { b.Samples.RuntimeAnchors = nil },
		"5000 entries of runtime":    func(b *batch.Batch) { b.Samples.RuntimeDepths[0] = 5000 },
		"table entries, limit":       func(b *batch.Batch) { b.Series[0].Comments = make([]string, batch.MaxEntries) },
		"decompresses to more than ": func(b *batch.Batch) { b.Samples.States = make([]byte, batch.MaxDecodedBytes) },
	} {
		b := valid()
		spoil(b)
		if _, err := batch.Decode(pack(t, b)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := batch.Encode(b); err == nil {
			t.Errorf("Encode allows what Decode refuses with %q", want)
		}
	}
	if _, err := batch.Decode(make([]byte, batch.MaxEncodedBytes+1)); !errors.Is(err, batch.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

// Other producers write states from the description in batch.proto, so the bytes are fixed.
func TestStateBytes(t *testing.T) {
	var registers batch.Registers
	registers.Set(13, 0x40000000)
	registers.Set(15, 0x100)
	got := batch.AppendState(nil, batch.Arch_ARCH_ARM, &registers, 100, []batch.Word{{Slot: 2, Value: 0x40000010}, {Slot: 3, Value: 0xff}, {Slot: 70, Value: 0x1ff}})
	want := []byte{
		0x80, 0xc0, 0x02, 0x80, 0x80, 0x80, 0x80, 0x04, 100, // The mask, the stack pointer and the length.
		0, 0x80, 0x04, // pc: far, +0x100.
		2<<1 | 1, 16, // Near, +8 from its own address.
		0, 1, // Far, -1.
		0x84, 0x01, 0x80, 0x04, // After a gap of 66: far, +0x100.
	}
	if !bytes.Equal(got, want) {
		t.Errorf("got  % x\nwant % x", got, want)
	}
}

func TestStateRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var state batch.State
	for round := range 2000 {
		decode := []func(batch.Arch, []byte) error{state.Decode, state.DecodeOnDemand}[round%2]
		arch := batch.Arch(1 + random.IntN(4))
		size, sp := uint64(arch.WordBytes()), random.Uint64()>>(1+random.IntN(60))
		value := func() uint64 { return sp*random.Uint64N(2) + uint64(int64(random.Uint64())>>random.IntN(64)) }
		var registers batch.Registers
		for range 10 {
			registers.Set(random.IntN(len(registers.Values)), value())
		}
		registers.Set(arch.SP(), sp)
		var kept []batch.Word
		words, want := random.IntN(600), map[uint64]uint64{}
		for slot := random.IntN(3); slot < words; slot += 1 + random.IntN(1<<random.IntN(9)) {
			kept = append(kept, batch.Word{Slot: uint32(slot), Value: value()})
			want[uint64(slot)] = kept[len(kept)-1].Value
		}
		if err := decode(arch, batch.AppendState(nil, arch, &registers, words, kept)); err != nil || state.Known != registers.Known {
			t.Fatalf("mask %#x, want %#x: %v", state.Known, registers.Known, err)
		}
		for n, value := range registers.Values {
			if registers.Has(n) && state.Values[n] != value {
				t.Fatalf("register %d is %#x, want %#x", n, state.Values[n], value)
			}
		}
		for _, place := range random.Perm(words) {
			slot := uint64(place)
			value, status := state.Word(sp + slot*size)
			if wanted, known := want[slot]; value != wanted || known != (status == batch.WordKnown) || !known && status != batch.WordDropped {
				t.Fatalf("slot %d is %#x with status %d, want %#x", slot, value, status, wanted)
			}
		}
		_, past := state.Word(sp + uint64(words)*size)
		if _, unaligned := state.Word(sp + 1); past != batch.WordPastCopy || unaligned != batch.WordInvalid {
			t.Fatalf("statuses %d and %d", past, unaligned)
		}
	}
}

func TestDamageIsFoundWhenAWordIsDemanded(t *testing.T) {
	const arch, sp = batch.Arch_ARCH_X86_64, 0x7000
	var registers batch.Registers
	registers.Set(arch.SP(), sp)
	data := batch.AppendState(nil, arch, &registers, 500, []batch.Word{{Slot: 1, Value: 0x401000}, {Slot: 100, Value: 0x402000}, {Slot: 400, Value: 0x7f0000001000}})
	data = data[:len(data)-1]
	var state batch.State
	if state.Decode(arch, data) == nil || state.DecodeOnDemand(arch, data) != nil {
		t.Fatal("only Decode is to read the last word")
	}
	value, below := state.Word(sp + 8)
	if _, above := state.Word(sp + 8*400); value != 0x401000 || below != batch.WordKnown || above != batch.WordInvalid || state.Extend([]byte{1}) == nil {
		t.Errorf("got %#x with status %d below the damage, and status %d at it", value, below, above)
	}
}

// FuzzDecode takes a batch before compression, which the fuzzer could not see through.
func FuzzDecode(f *testing.F) {
	plain, _ := proto.Marshal(valid())
	f.Add(plain)
	f.Fuzz(func(t *testing.T, plain []byte) {
		b, err := batch.Decode(zstd.EncodeTo(nil, plain))
		if err != nil {
			return
		}
		var state batch.State
		for _, s := range b.All() {
			_ = state.Decode(b.Series[s.Series].Arch, s.State)
		}
		if _, err := batch.Encode(b); err != nil {
			t.Errorf("a decoded batch does not encode: %v", err)
		}
	})
}

func FuzzState(f *testing.F) {
	f.Add(uint8(1), append(valid().Samples.States, 0, 1, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9))
	f.Fuzz(func(t *testing.T, number uint8, data []byte) {
		var state, onDemand batch.State
		arch := batch.Arch(number % 5)
		isWhole := state.Decode(arch, data) == nil
		if err := onDemand.DecodeOnDemand(arch, data); err != nil {
			if isWhole {
				t.Fatal(err)
			}
			return
		}
		for offset := range onDemand.StackBytes() {
			address := onDemand.Values[arch.SP()] + uint64(offset)
			value, status := onDemand.Word(address)
			if status == batch.WordPastCopy {
				t.Fatalf("byte %d of %d is past the copy", offset, state.StackBytes())
			}
			if want, wantStatus := state.Word(address); isWhole && (value != want || status != wantStatus) {
				t.Fatalf("byte %d is %#x with status %d on demand, and else %#x with %d", offset, value, status, want, wantStatus)
			}
		}
	})
}
