package unwind

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

type sample struct {
	space *Space
	state batch.State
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
			if next := (sample{space: &spaces[s.Space]}); len(s.State) > 0 {
				next.space.Arch = b.Series[s.Series].Arch
				must(0, next.state.Decode(next.space.Arch, s.State))
				samples = append(samples, next)
			}
		}
		return nil
	}))
	return samples
}

func walkAll(walker *Walker, samples []sample, scratch []Frame) (frames, complete int) {
	for i := range samples {
		stack, stop := walker.Walk(scratch[:0], samples[i].space, &samples[i].state)
		if frames += len(stack); stop == Complete {
			complete++
		}
	}
	return frames, complete
}

func TestExampleStacksAreWholeAndAllocateNothing(t *testing.T) {
	for _, arch := range []string{"armv7", "arm64", "x86-64"} {
		folder := testenv.Root("examples", "fleet", arch)
		walker, samples, scratch := NewWalker(), samplesOf(t, filepath.Join(folder, "perf.data.zst"), folder), make([]Frame, maxFrames)
		if _, complete := walkAll(walker, samples, scratch); complete != len(samples) || complete < 900 {
			t.Errorf("%s: %d of %d stacks are whole", arch, complete, len(samples))
		}
		if allocations := testing.AllocsPerRun(3, func() { walkAll(walker, samples, scratch) }); allocations != 0 {
			t.Errorf("%s: %v allocations", arch, allocations)
		}
	}
}

// cpuTime is steadier than the clock on a shared machine.
func cpuTime() int64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkWalk walks every sample of a capture, with stripped binaries and a warm cache.
func BenchmarkWalk(b *testing.B) {
	for _, name := range []string{"armv7-thumb-gcc", "arm64-pac", "x86-64-gcc"} {
		b.Run(name, func(b *testing.B) {
			capture, folder := testenv.Corpus(b, name)
			walker, samples, scratch := NewWalker(), samplesOf(b, capture, folder), make([]Frame, maxFrames)
			frames, _ := walkAll(walker, samples, scratch)
			b.ReportAllocs()
			start := cpuTime()
			for b.Loop() {
				walkAll(walker, samples, scratch)
			}
			b.ReportMetric(float64(cpuTime()-start)/float64(b.N*frames), "cpu-ns/frame")
			b.ReportMetric(float64(frames)/float64(len(samples)), "frames/stack")
		})
	}
}
