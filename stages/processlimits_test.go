package stages

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// stackBatch returns a batch of one sample, whose stack repeats one function.
func stackBatch(depth, inlined int, name string) *batch.Batch {
	return &batch.Batch{
		Version: batch.Version, Producer: make([]byte, batch.ProducerBytes), Series: []*batch.Series{{Event: "cpu"}},
		Locations: []*batch.Location{{Lines: slices.Repeat([]*batch.Line{{Function: name}}, inlined)}},
		Samples: &batch.Samples{
			Series: []uint32{0}, TimeDeltas: []int64{time.Now().UnixMicro()}, Values: []int64{1},
			LocationDepths: []uint32{uint32(depth)}, Locations: make([]uint32, depth),
		},
	}
}

// symbolBatch returns a batch whose stack gets its names only in the worker.
func symbolBatch(addresses int, name string) *batch.Batch {
	b := stackBatch(batch.MaxDepth, 1, "")
	b.Binaries, b.Locations = []*batch.Binary{{Path: "jit", Symbols: []*batch.Symbol{{Limit: 1 << 20, Name: name}}}}, nil
	for i := range b.Samples.Locations {
		b.Samples.Locations[i] = uint32(i % addresses)
		b.Locations = append(b.Locations, &batch.Location{Binary: new(uint32), Address: uint64(i)})
	}
	return b
}

func TestBatchesThatCostTooMuchAreSetAside(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.start(WorkerOptions{})
	costly, negative, commented := stackBatch(2, 1, strings.Repeat("a", 1<<20)), stackBatch(1, 1, "f"), stackBatch(1, 1, "f")
	costly.Series[0].DropFrames = strings.Repeat("(.*a){100}", 20) + "b"
	negative.Samples.Counts = []int64{-1}
	const minutes = 400
	commented.Series[0].Comments = make([]string, 200000)
	commented.Samples = &batch.Samples{Series: make([]uint32, minutes), Values: make([]int64, minutes), TimeDeltas: slices.Repeat([]int64{-60e6}, minutes)}
	commented.Samples.TimeDeltas[0] = time.Now().UnixMicro()
	cases := []struct {
		want  string
		batch *batch.Batch
	}{
		{"262144 frames", stackBatch(4096, 64, strings.Repeat("f", 8000))},
		{"one stack take 256 MiB", symbolBatch(1, strings.Repeat("f", 64<<10))},
		{"names of its addresses", symbolBatch(batch.MaxDepth, strings.Repeat("f", 1<<20))},
		{"expand to over 1024 MiB", commented},
		{"drop_frames: the pattern is too costly", costly},
		{"negative count", negative},
	}
	for i, c := range cases {
		c.batch.Producer[1] = byte(i)
		plain, err := proto.Marshal(c.batch)
		testfleet.Must(t, err)
		f.sendRaw(zstdOf(t, plain))
	}
	f.send(liveBatch("good", 0, 7))
	f.wait()
	f.want(map[string]int64{"good": 7})
	list, err := ledger.Rejections(t.Context(), f.bucket)
	if err != nil || len(list) != len(cases) {
		t.Fatal(list, err)
	}
	for i, c := range cases {
		if !strings.Contains(list[i].Reason, c.want) {
			t.Errorf("the reason is %q, want %q", list[i].Reason, c.want)
		}
	}
}

func TestATallyCountsWhatItsLargestRowTakesToWrite(t *testing.T) {
	tally := aggregate.NewTally()
	stats, err := NewProcessor(nil).Process(t.Context(), stackBatch(1000, 4, strings.Repeat("f", 4000)), 0, tally)
	if text := int64(1000 * 4 * 4000); err != nil || stats.Samples != 1 || tally.Bytes() < 2*text || tally.Bytes() > 4*text {
		t.Errorf("%d samples take %d bytes: %v", stats.Samples, tally.Bytes(), err)
	}
}

func TestWorkThatIsCalledOffIsNotTheBatchsFault(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := NewProcessor(nil).Process(ctx, stackBatch(1, 1, "f"), 0, aggregate.NewTally()); !errors.Is(err, context.Canceled) || errors.Is(err, ErrPoison) {
		t.Errorf("got %v", err)
	}
}

func TestHugeCountsDoNotWrap(t *testing.T) {
	b := stackBatch(3, 1, "f")
	b.Samples.Counts, b.Samples.Lost = []int64{math.MaxInt64}, []uint64{math.MaxUint64}
	stats, err := NewProcessor(nil).Process(t.Context(), b, 0, aggregate.NewTally())
	stats.Add(stats)
	for _, sum := range []int64{stats.Samples, stats.Lost, stats.Frames, stats.NamedFrames, stats.Leaves[Leaf{"cpu", "f"}]} {
		if err != nil || sum != math.MaxInt64 {
			t.Errorf("%+v: %v", stats, err)
		}
	}
}
