package assemble

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const offeredSP = 0x7ffc00000000

// assembleOffers returns the batches of one sample for each list of frames, after checking that each can be sent.
func assembleOffers(t *testing.T, samples ...[]runtimes.Offer) (batches []*batch.Batch) {
	t.Helper()
	event := &perfevent.Event{Name: "cycles"}
	event.SampleType, event.RegsUser = perfevent.SampleTID|perfevent.SampleRegsUser, 1<<7|1<<8
	var record []byte
	for _, word := range []uint64{perfevent.RecordSample | uint64(perfevent.ModeUser)<<32, 7<<32 | 7, perfevent.ABI64, offeredSP, 0x1000} {
		record = binary.LittleEndian.AppendUint64(record, word)
	}
	a := New(Config{Events: new(perfevent.Events), Arch: batch.Arch_ARCH_X86_64, ClockOffset: 1.7e18, Emit: func(b *batch.Batch) error {
		if b.Producer = make([]byte, batch.ProducerBytes); proto.Size(b) > batch.MaxEncodedBytes {
			t.Errorf("a batch takes %d bytes", proto.Size(b))
		}
		batches = append(batches, b)
		return b.Validate()
	}})
	for _, frames := range samples {
		if err := a.Sample(event, record, 1, runtimes.Offers{Frames: frames}); err != nil {
			t.Fatal(err)
		}
	}
	if err := a.Flush(); err != nil {
		t.Fatal(err)
	}
	return batches
}

func offer(anchor uint64, lines ...runtimes.Line) runtimes.Offer {
	site := &runtimes.Site{Anchor: batch.Anchor_ANCHOR_WITHIN, Lines: lines}
	return runtimes.Offer{Frame: runtimes.Frame{Site: site, Anchor: offeredSP + anchor}, Language: language.Python}
}

func TestSitesAndLocationsAreListedOnce(t *testing.T) {
	line := runtimes.Line{Function: "f\xff", File: strings.Repeat("€", 1000), Line: 3}
	first, twin := offer(8, line), offer(16, line)
	b := assembleOffers(t, nil, []runtimes.Offer{first, twin}, []runtimes.Offer{first}, nil)[0]
	if s := b.Samples; !slices.Equal(s.RuntimeDepths, []uint32{0, 2, 1, 0}) || !slices.Equal(s.RuntimeSites, []uint32{0, 1, 0}) || !slices.Equal(s.RuntimeAnchors, []uint32{8, 16, 8}) {
		t.Errorf("depths %v, sites %v, anchors %v", s.RuntimeDepths, s.RuntimeSites, s.RuntimeAnchors)
	}
	if got := b.Locations[0].Lines[0]; len(b.Locations) != 1 || b.Binaries[0].Path != "[python]" || got.Function != "f?" || len(got.File) > runtimes.MaxTextBytes {
		t.Errorf("the locations are %.200v in %v", b.Locations, b.Binaries)
	}
}

func TestNonsenseIsLeftOut(t *testing.T) {
	belowStack, farAbove, backwards, halfRule := offer(0), offer(1<<30), offer(0), offer(0)
	belowStack.Anchor, backwards.Site.Start, backwards.Site.Limit, halfRule.Site.Rule = offeredSP-8, 2, 1, new(batch.FrameRule)
	if b := assembleOffers(t, []runtimes.Offer{belowStack, farAbove, backwards, halfRule, {}})[0]; len(b.RuntimeSites) != 0 || b.Samples.RuntimeDepths != nil {
		t.Errorf("the batch has the sites %v", b.RuntimeSites)
	}
}

func TestHostileFramesFitTheirBatches(t *testing.T) {
	stack := func(seed, frames, inlined, nameBytes int) (offers []runtimes.Offer) {
		for i := range frames {
			name := fmt.Sprint(seed, i, strings.Repeat(";\xff", nameBytes/2))
			offers = append(offers, offer(8, slices.Repeat([]runtimes.Line{{Function: name, File: name}}, inlined)...))
		}
		return offers
	}
	recursion := slices.Repeat(stack(0, 1, 300, 2000), 2000)
	for name, samples := range map[string][][]runtimes.Offer{
		"long names":  {stack(1, 2000, 1, 4000), stack(2, 2000, 1, 4000), stack(3, 10, 300, 4000)},
		"short names": {stack(1, 1024, 256, 0), stack(2, 1024, 256, 0)},
		"recursion":   slices.Repeat([][]runtimes.Offer{recursion}, 300),
		"many":        slices.Repeat([][]runtimes.Offer{stack(0, 1024, 1, 0)}, 300),
	} {
		total := 0
		for _, b := range assembleOffers(t, samples...) {
			if total += b.Len(); len(b.Samples.RuntimeDepths) == 0 || slices.Contains(b.Samples.RuntimeDepths, 0) {
				t.Errorf("%s: a sample has lost all its frames", name)
			}
		}
		if total != len(samples) {
			t.Errorf("%s: %d samples of %d", name, total, len(samples))
		}
	}
}
