package stages

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

func TestALaterProcessorCompilesNoRuleAgain(t *testing.T) {
	b, cache := exampleBatch(t), t.TempDir()
	_, id := exampleBinary(t)
	process := func() (_ Stats, compiled bool) {
		p, _ := distantProcessor(t, cache)
		stats, err := p.Process(t.Context(), b, 0, aggregate.NewTally())
		testfleet.Must(t, err)
		paths, _ := filepath.Glob(filepath.Join(cache, "*", "rules-"+id+"-*"))
		var before os.FileInfo
		if len(paths) > 0 {
			before, _ = os.Stat(paths[0])
		}
		p.CacheRules(t.Context())
		if before == nil {
			return stats, true
		}
		after, _ := os.Stat(paths[0])
		return stats, !os.SameFile(before, after)
	}
	want, _ := process()
	if got, compiled := process(); compiled || !cmp.Equal(want, got) {
		t.Errorf("with cached rules: compiled %v, (-want +got):\n%s", compiled, cmp.Diff(want, got))
	}
	damageCache(t, cache, "rules-*", func(path string) error { return os.Truncate(path, 50) })
	if got, compiled := process(); !compiled || !cmp.Equal(want, got) {
		t.Errorf("with damaged rules: compiled %v, (-want +got):\n%s", compiled, cmp.Diff(want, got))
	}
}

func TestNamesAndTablesHaveBoundsOfTheirOwn(t *testing.T) {
	p, _ := distantProcessor(t, t.TempDir())
	b := exampleBatch(t)
	_, id := exampleBinary(t)
	process := func() *build {
		_, err := p.Process(t.Context(), b, 0, aggregate.NewTally())
		testfleet.Must(t, err)
		return p.builds.builds[id]
	}
	first := process()
	named := p.builds.locations.Swap(maxCachedLocations + 1)
	if process() != first || p.builds.locations.Load() != named {
		t.Errorf("too many names cost the table, or were kept: %d of %d", p.builds.locations.Load(), named)
	}
	p.builds.tableBytes, first.tableBytes = p.builds.tableBytes+maxCachedTableBytes, first.tableBytes+maxCachedTableBytes
	if process() == first || p.builds.tableBytes > maxCachedTableBytes {
		t.Errorf("a table was kept past the bound, and %d bytes are counted", p.builds.tableBytes)
	}
}

// BenchmarkProcess takes each example's batches to a tally: in a worker that has met the binary, and in a new one with and without the cache's rules.
func BenchmarkProcess(b *testing.B) {
	for _, arch := range []string{"armv7", "arm64", "x86-64"} {
		folder := testenv.Root("examples", "fleet", arch)
		var batches []*batch.Batch
		report, err := ingest.ReadFile(b.Context(), filepath.Join(folder, "perf.data.zst"), ingest.Options{}, func(read *batch.Batch) error {
			batches = append(batches, read)
			return nil
		})
		testfleet.Must(b, err)
		symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{folder}, Cache: b.TempDir()})
		testfleet.Must(b, err)
		b.Cleanup(func() { symbolizer.Close() })
		run := func(name string, processor func() *Processor) {
			b.Run(arch+"/"+name, func(b *testing.B) {
				for b.Loop() {
					p, tally := processor(), aggregate.NewTally()
					for _, each := range batches {
						_, err := p.Process(b.Context(), each, 0, tally)
						testfleet.Must(b, err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(int64(b.N)*report.Samples), "ns/sample")
			})
		}
		warm := NewProcessor(symbolizer)
		run("warm", func() *Processor { return warm })
		run("new", func() *Processor { return NewProcessor(symbolizer) })
		warm.CacheRules(b.Context())
		run("new with cached rules", func() *Processor { return NewProcessor(symbolizer) })
	}
}
