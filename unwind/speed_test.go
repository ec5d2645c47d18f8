package unwind

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

type sample struct {
	space *Space
	state []byte
}

// samplesOf reads a capture, with the ELF files below a folder as its binaries.
func samplesOf(t testing.TB, capture, folder string) (samples []sample) {
	tables := map[string]*Table{}
	must(0, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		if image, err := elfimage.Parse(data); err == nil && image.HasCode() {
			tables[image.BuildID()] = must(Compile(Files{Binary: data}))
		}
		return err
	}))
	must(ingest.ReadFile(t.Context(), capture, ingest.Options{}, func(b *batch.Batch) error {
		spaces := make([]Space, len(b.Spaces))
		for i, space := range b.Spaces {
			for _, m := range space.Mappings {
				binary := b.Binaries[m.Binary]
				spaces[i].Mappings = append(spaces[i].Mappings, Mapping{m.Start, m.Limit, m.Offset, binary.Origin, tables[binary.BuildId]})
			}
		}
		for _, s := range b.All() {
			if space := &spaces[s.Space]; len(s.State) > 0 {
				space.Arch = b.Series[s.Series].Arch
				samples = append(samples, sample{space, s.State})
			}
		}
		return nil
	}))
	if len(samples) == 0 || len(tables) == 0 {
		t.Fatalf("%s gave %d samples with stacks, and %d binaries", capture, len(samples), len(tables))
	}
	return samples
}

// runner decodes and walks samples one by one, as a worker does.
type runner struct {
	*Walker
	state  batch.State
	frames []Frame
}

func (r *runner) decode(s sample) { must(0, r.state.Decode(s.space.Arch, s.state)) }

func (r *runner) walkAll(samples []sample) (frames, complete int) {
	for _, s := range samples {
		var stop Stop
		r.decode(s)
		if r.frames, stop = r.Walk(r.frames[:0], s.space, &r.state); stop == Complete {
			complete++
		}
		frames += len(r.frames)
	}
	return frames, complete
}

func TestExampleStacksAreWholeAndAllocateNothing(t *testing.T) {
	for _, arch := range []string{"armv7", "arm64", "x86-64"} {
		folder := testenv.Root("examples", "fleet", arch)
		r, samples := runner{Walker: NewWalker()}, samplesOf(t, filepath.Join(folder, "perf.data.zst"), folder)
		if _, complete := r.walkAll(samples); complete != len(samples) || complete < 900 {
			t.Errorf("%s: %d of %d stacks are whole", arch, complete, len(samples))
		}
		if allocations := testing.AllocsPerRun(3, func() { r.walkAll(samples) }); allocations != 0 {
			t.Errorf("%s: %v allocations", arch, allocations)
		}
	}
}

var captures = []string{"armv7-thumb-gcc", "arm64-pac", "x86-64-gcc"}

// Explain takes every step the general way.
func TestWalkFindsWhatExplainDoes(t *testing.T) {
	for _, name := range captures {
		capture, folder := testenv.Corpus(t, name)
		r := runner{Walker: NewWalker()}
		for i, s := range samplesOf(t, capture, folder) {
			r.decode(s)
			steps, want := r.Explain(s.space, &r.state)
			frames, got := r.Walk(nil, s.space, &r.state)
			if got != want || !slices.EqualFunc(frames, steps, func(f Frame, s Step) bool { return f == s.Frame }) {
				t.Fatalf("%s, sample %d: got %s, want %v %v", name, i, describe(frames, got), steps, want)
			}
		}
	}
}

// BenchmarkWalk walks every sample of a capture in turn, with stripped binaries and a warm cache.
//
// Decoding is no part of it, but must come just before, as it does in a worker.
// So we time the walks of a few samples at once, and add up the medians of those
// groups, which other work on the machine hardly moves.
func BenchmarkWalk(b *testing.B) {
	const groupSize, rounds = 4, 31
	for _, name := range captures {
		b.Run(name, func(b *testing.B) {
			capture, folder := testenv.Corpus(b, name)
			r, samples := runner{Walker: NewWalker()}, samplesOf(b, capture, folder)
			frames, _ := r.walkAll(samples)
			groups := slices.Collect(slices.Chunk(samples, groupSize))
			times := make([][rounds]time.Duration, len(groups))
			var states [groupSize]batch.State
			for _, s := range samples {
				for i := range states {
					must(0, states[i].Decode(s.space.Arch, s.state)) // Grows its buffers.
				}
			}
			b.ReportAllocs()
			for b.Loop() {
				for round := range rounds {
					for g, group := range groups {
						for i, s := range group {
							must(0, states[i].Decode(s.space.Arch, s.state))
						}
						start := time.Now()
						for i, s := range group {
							r.frames, _ = r.Walk(r.frames[:0], s.space, &states[i])
						}
						times[g][round] = time.Since(start)
					}
				}
			}
			var total time.Duration
			for _, group := range times {
				slices.Sort(group[:])
				total += group[rounds/2]
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(total)/float64(frames), "ns/frame")
			b.ReportMetric(float64(frames)/float64(len(samples)), "frames/stack")
		})
	}
}
