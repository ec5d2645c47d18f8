//go:build linux

// Package history measures what a query costs as a store grows, in a folder and on S3, beside the first release.
package history

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/sinks"
)

var (
	firstFlag = flag.String("first", "", "a built fleetprof of the first release (default: build it from git)")
	oursFlag  = flag.String("ours", "", "a built fleetprof to measure (default: build this tree)")
)

const (
	day          = 24 * time.Hour
	askedService = "service-1"
)

func programs(b *testing.B) (first, ours string) {
	first, ours = *firstFlag, *oursFlag
	var err error
	if first == "" {
		first, err = rig.BuildFirstRelease(b.Context(), b.TempDir())
		testfleet.Must(b, err)
	}
	if ours == "" {
		ours, err = rig.Build(b.Context(), b.TempDir())
		testfleet.Must(b, err)
	}
	b.ReportMetric(0, "ns/op")
	return first, ours
}

// fleet draws its samples from the profile with which Go's compiler is optimized.
type fleet struct {
	pool      *rig.Pool
	locations map[*profile.Location]*aggregate.Location
	hosts     []*aggregate.Series
	samples   int
}

func newFleet(b *testing.B, services, hostsEach int) *fleet {
	pool, err := rig.ReadPool(filepath.Join(strings.TrimSpace(testenv.Run(b, "", "go", "env", "GOROOT")), "src", "cmd", "compile", "default.pgo"))
	testfleet.Must(b, err)
	f := &fleet{pool: pool, locations: map[*profile.Location]*aggregate.Location{}}
	for i, source := range pool.Location {
		location := aggregate.Location{Binary: "/bin/compile", BuildID: "c0de", Address: uint64(16 * i)}
		for _, line := range source.Line {
			location.Frames = append(location.Frames, aggregate.Frame{
				Function: line.Function.Name, SystemName: line.Function.Name, File: line.Function.Filename, Line: uint32(line.Line), StartLine: uint32(line.Function.StartLine),
			})
		}
		f.locations[source] = aggregate.NewLocation(location)
	}
	for host := range services * hostsEach {
		f.hosts = append(f.hosts, rows.CPU(fmt.Sprint("service-", host%services), fmt.Sprint("host-", host)))
	}
	return f
}

// commit returns the key and content of a commit file with some samples of each host.
func (f *fleet) commit(b *testing.B, at time.Time, samplesEach int) (key string, content []byte) {
	random := rand.New(rand.NewPCG(uint64(at.Unix()), 0))
	var all []aggregate.Row
	for _, host := range f.hosts {
		for _, drawn := range f.pool.Draw(random, func(samples, _ int) bool { return samples == samplesEach }) {
			locations := make([]*aggregate.Location, len(drawn.Stack))
			for i, source := range drawn.Stack {
				locations[i] = f.locations[source]
			}
			all = append(all, aggregate.Row{
				Time: at.UnixMicro(), Series: host, Stack: aggregate.NewStack(locations), Unwind: aggregate.Complete,
				Counts: aggregate.Counts{Samples: drawn.Count, Value: drawn.Count * int64(time.Second/19)},
			})
		}
	}
	f.samples += len(f.hosts) * samplesEach
	tally, date := aggregate.NewTally(), at.Truncate(day)
	tally.Add(all, nil)
	var file bytes.Buffer
	testfleet.Must(b, sinks.WriteSamples(&file, tally.Samples(date)))
	return archive.Samples.Key(date, fmt.Sprint("0-", int(at.Sub(rows.Start).Seconds()))), file.Bytes()
}

// runJobs does for a date what workers would.
func runJobs(b *testing.B, bucket store.Bucket, date time.Time) error {
	runner := maintain.Runner{Bucket: bucket, MemoryBytes: 256 << 20}
	_, err := maintain.Policy{Now: time.Now()}.KeepUp(b.Context(), bucket, archive.Samples, date, rows.RunAll(runner))
	return err
}

// span is the times of a query.
type span struct {
	name     string
	from, to time.Time
}

type run struct {
	cpu, wall time.Duration
	output    string
}

func (s span) query(b *testing.B, program, location, format string) run {
	command := exec.CommandContext(b.Context(), program, "query", "--store", location, "--select", "service="+askedService,
		"--from", s.from.Format(time.RFC3339), "--to", s.to.Format(time.RFC3339), "--format", format)
	var complaints strings.Builder
	command.Stderr = &complaints
	start := time.Now()
	output, err := command.Output()
	if err != nil {
		b.Fatalf("%s: %v\n%s", command, err, &complaints)
	}
	return run{command.ProcessState.UserTime() + command.ProcessState.SystemTime(), time.Since(start), string(output)}
}

// check holds the total of folded stacks against DuckDB's, over the commit files of the span's dates.
func (s span) check(b *testing.B, folded string, commits store.Folder) {
	var got int64
	for line := range strings.Lines(folded) {
		count, err := strconv.ParseInt(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 10, 64)
		testfleet.Must(b, err)
		got += count
	}
	want, err := rig.DuckDB(b.Context(), fmt.Sprintf("SELECT sum(samples) FROM '%s' WHERE service = '%s' AND epoch(time) >= %d AND epoch(time) < %d",
		rig.TableFiles(string(commits), archive.Samples), askedService, s.from.Unix(), s.to.Unix()))
	if testfleet.Must(b, err); fmt.Sprintln(got) != want {
		b.Fatalf("%s: fleetprof counts %d samples, and DuckDB %s", s.name, got, want)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
