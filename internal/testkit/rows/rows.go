// Package rows makes rows of the samples table for tests, and stores them as a worker would.
package rows

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/sinks"
)

// Start is the midnight from which [Random] spreads rows over three days.
var Start = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

// Hostile lists names that must stay text wherever they go.
var Hostile = []string{"<script>", "a;b", "=1+1", "'; DROP", "line\nend", `back\x3bslash`, "naïve 関数"}

// Stack returns a stack of named functions, written root first with spaces between.
func Stack(functions string) aggregate.Stack {
	var locations []*aggregate.Location
	for _, name := range strings.Fields(functions) {
		location := aggregate.NewLocation(aggregate.Location{Binary: "/bin/app", Frames: []aggregate.Frame{{Function: name, SystemName: name}}})
		locations = append([]*aggregate.Location{location}, locations...)
	}
	return aggregate.NewStack(locations)
}

// CPU returns a series of CPU time. labels holds keys and values in turn.
func CPU(service, host string, labels ...string) *aggregate.Series {
	series := &batch.Series{Service: service, Host: host, Process: service, Arch: batch.Arch_ARCH_ARM, Event: "cpu", Unit: "nanoseconds", Labels: map[string]string{}}
	for i := 0; i < len(labels); i += 2 {
		series.Labels[labels[i]] = labels[i+1]
	}
	return aggregate.NewSeries(series)
}

// Random returns n rows of the events cpu and alloc_space, in which every column varies.
func Random(seed uint64, n int) []aggregate.Row {
	random := rand.New(rand.NewPCG(seed, 0))
	locations := make([]*aggregate.Location, 24)
	for i := range locations {
		locations[i] = randomLocation(random, i)
	}
	stacks := make([]aggregate.Stack, 1+n/4)
	for i := range stacks {
		picked := make([]*aggregate.Location, 1+random.IntN(6))
		for j := range picked {
			picked[j] = pick(random, locations...)
		}
		stacks[i] = aggregate.NewStack(picked)
	}
	rows := make([]aggregate.Row, n)
	for i := range rows {
		at := Start.Add(time.Duration(random.IntN(72))*time.Hour + time.Duration(random.IntN(3))*20*time.Minute + time.Duration(random.IntN(60))*time.Second)
		rows[i] = aggregate.Row{
			Time: at.UnixMicro(), Series: randomSeries(random), Stack: pick(random, stacks...),
			Unwind: pick(random, aggregate.Complete, aggregate.Complete, "no rule"),
			Counts: aggregate.Counts{Samples: 1 + random.Int64N(9), Value: 1 + random.Int64N(1e9)},
		}
	}
	return rows
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomLocation(random *rand.Rand, i int) *aggregate.Location {
	location := aggregate.Location{Binary: "/bin/app", BuildID: "aa01", Address: random.Uint64() >> random.IntN(60)}
	switch i % 6 {
	case 0:
		location.Binary, location.BuildID, location.FileOffset = "/lib/libz.so.1", "bb02", true
		return aggregate.NewLocation(location)
	case 1:
		location.Binary, location.Kernel, location.FileOffset = "[kernel.kallsyms]", true, true
	}
	for depth := range 1 + random.IntN(3) {
		name := fmt.Sprintf("f%d_%d", i%17, depth)
		if random.IntN(4) == 0 {
			name = pick(random, Hostile...)
		}
		location.Frames = append(location.Frames, aggregate.Frame{
			Function: name, SystemName: "_Z" + name, File: fmt.Sprintf("src/%d.c", i%5), Line: 1 + random.Uint32N(900), StartLine: uint32(i%17 + 1),
		})
	}
	return aggregate.NewLocation(location)
}

func randomSeries(random *rand.Rand) *aggregate.Series {
	series := CPU(pick(random, "api", "db", "'; DROP"), pick(random, "h1", "h2", "h3")).Series
	series.Arch = pick(random, batch.Arch_ARCH_ARM, batch.Arch_ARCH_ARM64, batch.Arch_ARCH_X86_64)
	if random.IntN(3) > 0 {
		series.Labels["release"] = pick(random, "1.0", "1.1", "<script>")
	}
	if random.IntN(2) > 0 {
		series.Labels["zone"] = pick(random, "eu", "us")
	}
	if random.IntN(4) == 0 {
		series.Event, series.Unit, series.Kind = "alloc_space", "bytes", batch.Kind_KIND_TOTAL
		series.Period, series.PeriodType, series.PeriodUnit = 512, "space", "bytes"
		series.NumericLabels = []*batch.NumericLabel{{Key: "bytes", Value: 16 << random.IntN(2), Unit: "bytes"}}
		series.Comments, series.DefaultSampleType = []string{"a comment", ""}, "alloc_space"
	}
	return aggregate.NewSeries(series)
}

// Commit writes rows into the samples and code tables, under one file name for each date.
func Commit(t testing.TB, bucket store.Bucket, name string, rows []aggregate.Row) {
	t.Helper()
	tally := aggregate.NewTally()
	tally.Add(rows, nil)
	for _, date := range tally.Dates() {
		for table, write := range map[string]func(io.Writer) error{
			"samples": func(w io.Writer) error { return sinks.WriteSamples(w, tally.Samples(date)) },
			"code":    func(w io.Writer) error { return sinks.WriteCode(w, tally.Code(date)) },
		} {
			if err := bucket.Write(t.Context(), fmt.Sprintf("%s/date=%s/%s.parquet", table, date.Format(time.DateOnly), name), write); err != nil {
				t.Fatal(err)
			}
		}
	}
}
