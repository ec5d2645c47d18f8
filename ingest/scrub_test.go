package ingest_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const withStacks = perfevent.SampleRegsUser | perfevent.SampleStackUser

// state returns a sample's registers, and its known stack words by slot.
func (s sample) state(t *testing.T) (*batch.State, map[int]uint64) {
	t.Helper()
	state, arch, words := new(batch.State), s.series.Arch, map[int]uint64{}
	if err := state.Decode(arch, s.State); err != nil {
		t.Fatal(err)
	}
	for slot := range state.StackBytes() / arch.WordBytes() {
		if value, status := state.Word(state.Values[arch.SP()] + uint64(slot*arch.WordBytes())); status == batch.WordKnown {
			words[slot] = value
		}
	}
	return state, words
}

func TestScrubbingOnARM64(t *testing.T) {
	const sp, code, signature, secret = 0xffffe0001000, 0xaaaa00010000, 0x0035 << 48, 0x64726f7773736170
	c := perftest.New("aarch64", withStacks, 1<<33-1|1<<46)
	c.Map(7, code, 0x1000, 0, "/app")
	c.Map(7, 0xffff80000000, 0x1000, 0, "/untouched.so")
	registers := [34]uint64{0: secret, 1: 5, 12: sp - 1<<20, 30: code + 8 | signature, 31: sp, 32: 0x1234, 33: 4}
	stack := perftest.Pack([]uint64{sp + 32, code + 4 | signature, secret, 0, code + 0x1000, sp + 0x4000, 0xaaaa55550000})
	c.Sample(7, 0x1234, perfevent.ABI64, registers, perftest.Stack(stack))

	got := read(t, c.File(), ingest.Options{})
	state, words := got.samples()[0].state(t)
	equal(t, words, map[int]uint64{0: sp + 32, 1: code + 4, 5: sp + 0x4000})
	equal(t, state.StackBytes(), len(stack))
	equal(t, []bool{state.Has(0), state.Has(1)}, []bool{false, false})
	equal(t, []uint64{state.Values[12], state.Values[30], state.Values[32], state.Values[batch.RegisterVG]}, []uint64{sp - 1<<20, code + 8, 0x1234, 4})
	equal(t, got.buildIDs(), map[string]string{"/app": ""})

	state, words = read(t, c.File(), ingest.Options{KeepStackBytes: true}).samples()[0].state(t)
	equal(t, []uint64{state.Values[0], words[1], words[2], uint64(len(words))}, []uint64{secret, code + 4 | signature, secret, 7})
}

func TestNarrowTaskUnderAnARM64Kernel(t *testing.T) {
	const sp = 0xff800000
	c := perftest.New("aarch64", withStacks, 1<<33-1)
	c.Map(7, 0x400000, 0x1000, 0, "/app")
	// A signal frame's pc and status register lie on both sides of a 256-byte line, and inside one.
	stack := [128]uint32{3: 0x400101, 4: 0x600f0030, 9: 0x600f0030, 63: 0x400200, 64: 0x20000010}
	c.Sample(7, 0x400010, perfevent.ABI32, [33]uint64{13: sp, 14: 0x400021, 30: 0x400021, 31: sp, 32: 0x400010}, perftest.Stack(perftest.Pack(stack)))
	s := read(t, c.File(), ingest.Options{}).samples()[0]
	equal(t, s.series.Arch, batch.Arch_ARCH_ARM)
	state, words := s.state(t)
	equal(t, state.Values[13:16], []uint64{sp, 0x400021, 0x400010})
	equal(t, words, map[int]uint64{3: 0x400101, 4: 0x30, 63: 0x400200, 64: 0x10})
}

// Scrubbing reuses its work on the parts of a stack that stay the same. This holds it against the plain rule.
func TestScrubbingOfChangingStacks(t *testing.T) {
	const top, words, nearCode = 0x7f0000800000, 1500, 0x7f0000801000
	random := rand.New(rand.NewPCG(1, 2))
	code := map[uint32][]uint64{7: {0x400000, nearCode}, 8: {0x500000, 0x7f1100400000}}
	c := perftest.New("x86_64", withStacks, 1<<7|1<<8)
	for _, pid := range []uint32{7, 8} {
		c.Map(pid, code[pid][0], 0x3000, 0, "/app")
		c.Map(pid, code[pid][1], 0x3000, 0, "/lib.so")
	}
	memory := make([]uint64, words)
	var want []map[int]uint64
	for range 2500 {
		for range random.IntN(4) {
			bases := []uint64{0, random.Uint64(), top - 0x4000, 0x400000, 0x500000, 0x7f1100400000, nearCode}
			memory[random.IntN(words)] = bases[random.IntN(len(bases))] + random.Uint64N(0x4000)
		}
		pid, first := uint32(7+random.IntN(2)), random.IntN(words)
		copied, kept := memory[first:min(first+1024, words)], map[int]uint64{}
		for slot, value := range copied {
			if value-code[pid][0] < 0x3000 || value-code[pid][1] < 0x3000 || value-(top-0x4000) < 0x10000 {
				kept[slot] = value
			}
		}
		want = append(want, kept)
		c.Sample(pid, 0x400000, perfevent.ABI64, top-8*uint64(words-first), 0x400000, perftest.Stack(perftest.Pack(copied)))
	}
	got := read(t, c.File(), ingest.Options{})
	if len(got.batches) < 3 {
		t.Errorf("only %d batches", len(got.batches))
	}
	equal(t, len(got.samples()), len(want))
	for i, s := range got.samples() {
		_, words := s.state(t)
		for slot, value := range want[i] {
			if isCode := value < 1<<32 || value-nearCode < 0x3000 && s.place(0x400000) != "?"; words[slot] != value || isCode && s.place(value) == "?" {
				t.Fatalf("sample %d, slot %d: got %#x in %s, want %#x", i, slot, words[slot], s.place(value), value)
			}
		}
		if len(words) != len(want[i]) {
			t.Fatalf("sample %d: %d words were kept, want %d", i, len(words), len(want[i]))
		}
	}
}

func TestUnscrubbedNoiseStillFitsItsBatches(t *testing.T) {
	c, noise := perftest.New("x86_64", withStacks, 1<<7|1<<8), make([]byte, 65000)
	source := rand.NewChaCha8([32]byte{})
	for range 40 {
		_, _ = source.Read(noise)
		c.Sample(7, 0x1000, perfevent.ABI64, 0x7000000, 0x1000, perftest.Stack(noise))
	}
	all := read(t, c.File(), ingest.Options{KeepStackBytes: true}).samples()
	_, words := all[39].state(t)
	if last := perftest.Pack(words[len(noise)/8-1]); !bytes.HasSuffix(noise, last) {
		t.Errorf("the last word is %x", last)
	}
}

func TestOnlyCodeAddressesOfAChainAreKept(t *testing.T) {
	const sp, code, secret = 0xffffe0001000, 0xaaaa00010000, 0x64726f7773736170
	chain := perftest.Chain(perfevent.ContextUser, code, code+8, secret, code+16)
	both := perftest.New("aarch64", perfevent.SampleCallchain|withStacks, 1<<33-1)
	both.Map(7, code, 0x1000, 0, "/app")
	both.Sample(7, code, chain, perfevent.ABI64, [33]uint64{31: sp, 32: code}, perftest.Stack(make([]byte, 16)))
	equal(t, read(t, both.File(), ingest.Options{}).samples()[0].UserChain, []uint64{code, code + 8})

	alone := perftest.New("aarch64", perfevent.SampleCallchain, 0)
	alone.Map(7, code, 0x1000, 0, "/app")
	alone.Sample(7, code, chain)
	equal(t, read(t, alone.File(), ingest.Options{}).samples()[0].UserChain, []uint64{code, code + 8, 0})
}
