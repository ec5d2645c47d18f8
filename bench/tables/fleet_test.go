//go:build unix

package tables

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"sort"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks"
)

// The fleet: each host uploads four profiles a minute, for ten minutes.
const (
	fleetHosts, fleetServices = 50, 5
	uploadSamples             = 1500
	uploadInterval            = 15 * time.Second
	commitInterval, commits   = 5 * time.Minute, 2
	fleetSamples              = fleetHosts * uploadSamples * commits * int(commitInterval/uploadInterval)
	// taskBytes is a task's share of a worker's default memory.
	taskBytes = 128 << 20
)

// weightedStacks returns the stacks of a real profile, and the running total of their samples.
func weightedStacks(b *testing.B) (stacks []aggregate.Stack, totals []int) {
	data, err := os.ReadFile(testenv.Shared(b, "load", "source.pb.gz"))
	check(b, err)
	source, err := profile.ParseData(data)
	check(b, err)
	locations := map[*profile.Location]*aggregate.Location{}
	for _, l := range source.Location {
		location := aggregate.Location{Address: l.Address}
		if l.Mapping != nil {
			location.Binary, location.BuildID = l.Mapping.File, l.Mapping.BuildID
		}
		for _, line := range l.Line {
			f := line.Function
			location.Frames = append(location.Frames, aggregate.Frame{Function: f.Name, SystemName: f.SystemName, File: f.Filename, Line: uint32(line.Line), StartLine: uint32(f.StartLine)})
		}
		locations[l] = aggregate.NewLocation(location)
	}
	total := 0
	for _, sample := range source.Sample {
		var stack []*aggregate.Location
		for _, l := range sample.Location {
			stack = append(stack, locations[l])
		}
		total += int(sample.Value[0])
		stacks, totals = append(stacks, aggregate.NewStack(stack)), append(totals, total)
	}
	return stacks, totals
}

func fleetTallies(b *testing.B) (tallies []*aggregate.Tally) {
	stacks, totals := weightedStacks(b)
	random, upload := rand.New(rand.NewPCG(1, 1)), make([]aggregate.Row, uploadSamples)
	for since := time.Duration(0); since < commits*commitInterval; since += uploadInterval {
		if since%commitInterval == 0 {
			tallies = append(tallies, aggregate.NewTally())
		}
		for host := range fleetHosts {
			series := rows.CPU(fmt.Sprint("service-", host%fleetServices), fmt.Sprintf("host-%03d", host))
			for i := range upload {
				upload[i] = aggregate.Row{
					Time: rows.Start.Add(since).UnixMicro(), Series: series, Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: 1, Value: 1e7},
					Stack: stacks[sort.SearchInts(totals, 1+random.IntN(totals[len(totals)-1]))],
				}
			}
			tallies[len(tallies)-1].Add(upload, nil)
		}
	}
	return tallies
}

// BenchmarkFleet takes ten minutes of a fleet through the commits, the pprof job and the
// roll-ups. It reports the CPU time of each, and the bytes of each table, for one sample.
func BenchmarkFleet(b *testing.B) {
	ctx, spent := b.Context(), map[string]time.Duration{}
	measure := func(step string, work func()) {
		before := processTime(b)
		pprof.Do(ctx, pprof.Labels("step", step), func(context.Context) { work() })
		spent[step] += processTime(b) - before
	}
	var bucket store.Bucket
	for b.Loop() {
		bucket = store.Folder(b.TempDir())
		for i, tally := range fleetTallies(b) {
			b.ReportMetric(float64(tally.Bytes()>>20), "tally-MiB")
			name := fmt.Sprint("commit-", i)
			measure("commit-samples", func() {
				check(b, bucket.Write(ctx, archive.Samples.Key(rows.Start, name), func(w io.Writer) error { return sinks.WriteSamples(w, tally.Samples(rows.Start)) }))
			})
			measure("commit-code", func() {
				check(b, bucket.Write(ctx, archive.Code.Key(rows.Start, name), func(w io.Writer) error { return sinks.WriteCode(w, tally.Code(rows.Start)) }))
			})
		}
		measure("pprof", func() {
			_, err := maintain.PublishPprof(ctx, bucket, rows.Start, rows.Start.Add(time.Hour), maintain.LatestPprof, taskBytes)
			check(b, err)
		})
		runner := maintain.Runner{Bucket: bucket, MemoryBytes: taskBytes}
		measure("close-hour", func() { check(b, rows.CatchUp(ctx, runner, maintain.Policy{Now: rows.Start.Add(2 * time.Hour)})) })
		measure("close-day", func() { check(b, rows.CatchUp(ctx, runner, maintain.Policy{Now: rows.Start.Add(26 * time.Hour)})) })
	}
	for step, total := range spent {
		b.ReportMetric(float64(total.Nanoseconds())/float64(b.N*fleetSamples), step+"-ns/sample")
	}
	for _, table := range []string{"samples", "code", "hourly", "code_hourly", "daily"} {
		files, err := store.All(ctx, bucket, table+"/")
		check(b, err)
		var size int64
		for _, file := range files {
			size += file.Size
		}
		b.ReportMetric(float64(size)/float64(fleetSamples), table+"-B/sample")
	}
}
