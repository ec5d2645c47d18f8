package derive

import (
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

func TestDiscriminators(t *testing.T) {
	for _, test := range []struct {
		producer string
		packed   uint32
		want     discriminator
	}{
		{"GNU C23 16.2.0 -O3", 3<<15 | 4<<8 | 1, discriminator{1, 4, 3}},
		{"GNU C++17 16.2.0", 7, discriminator{7, 1, 0}},
		{"GNU C17 14.4.0", 300, discriminator{300, 1, 0}},
		{"Debian clang version 19.1.7", 2, discriminator{1, 1, 0}},
		{"Debian clang version 19.1.7", 1 | 8<<2, discriminator{0, 8, 0}},
		{"Debian clang version 19.1.7", 0xc2 | 4<<15, discriminator{33, 4, 0}},
	} {
		if got := familyOf(test.producer).decode(test.packed); got != test.want {
			t.Errorf("%s, %#x: got %+v, want %+v", test.producer, test.packed, got, test.want)
		}
	}
}

func TestConstructorNames(t *testing.T) {
	for name, want := range map[string]string{
		"_ZN5C4BoxC4Eji":          "_ZN5C4BoxC2Eji",
		"_ZN1AC4ERK4D4ta":         "_ZN1AC2ERK4D4ta",
		"_ZN1AIiED4Ev":            "_ZN1AIiED2Ev",
		"_ZN1AC4IiEET_":           "_ZN1AC2IiEET_",
		"_ZN1AC4B5cxx11Ev":        "_ZN1AC2B5cxx11Ev",
		"_ZZN1AC4EvEN1BC4Ev":      "_ZZN1AC4EvEN1BC2Ev",
		"_ZZN1AC4EvENKUlvE_clEv":  "_ZZN1AC4EvENKUlvE_clEv",
		"_ZN5C4Box4sizeEv":        "_ZN5C4Box4sizeEv",
		"_ZN1BCI41AEi":            "_ZN1BCI21AEi",
		"_ZN1AIcEC4EvQ4trueIT1_E": "_ZN1AIcEC2EvQ4trueIT1_E",
		"_ZN1AD0Ev":               "_ZN1AD0Ev",
		"RC4":                     "RC4",
	} {
		if got := baseObjectName(name, unified); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
}

func TestSamplesSpreadAlongTheFlow(t *testing.T) {
	code := disasm.Decode([]disasm.Span{{Set: disasm.X86, Code: []byte{
		0x85, 0xff, // test edi, edi
		0x74, 0x02, // je skip
		0xff, 0xc0, // inc eax
		0xff, 0xc8, // skip: dec eax
		0xc3, // ret
	}}}, 0, nil)
	// The timer never hit the last block, yet it ran as often as the first.
	counts, head := estimateFromSamples(code, 0, []evidence{{address: 0, weight: 200}, {address: 2, weight: 200}})
	for _, count := range []float64{counts[0], counts[4], head} {
		if samples := count / countsPerSample; samples < 70 || samples > 110 {
			t.Errorf("got %v and head %v; want up to 100 samples for each instruction that ran, less what looks like a stall", counts, head)
		}
	}
	if counts[2] <= 0 || counts[2] > counts[0]/100 {
		t.Errorf("the skipped block has %v; want a small count that is not 0", counts[2])
	}
}

func TestAStallDoesNotMakeABranchLookTaken(t *testing.T) {
	const inc = "\xff\xc0"
	rare, usual := strings.Repeat(inc, 4)+"\xc3", strings.Repeat(inc, 8)+"\xc3"
	code := disasm.Decode([]disasm.Span{{Set: disasm.X86, Code: []byte("\x74\x09" + rare + usual)}}, 0, nil) // je usual
	hits := []evidence{{address: 4, weight: 800}}                                                            // the second instruction of the rare side
	for _, in := range code.Instructions[6:] {
		hits = append(hits, evidence{address: in.Address, weight: 100})
	}
	if counts, _ := estimateFromSamples(code, 0, hits); counts[1] > counts[6]/2 {
		t.Errorf("the rare side has %.0f, and the usual one %.0f", counts[1], counts[6])
	}
}
