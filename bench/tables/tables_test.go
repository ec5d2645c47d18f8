//go:build unix

// Package tables measures the table code that we write by hand beside the libraries that could replace it.
package tables

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// compilerRows returns the samples of a real CPU profile that comes with Go: that of its compiler.
// They have deep stacks with inlined frames, files and lines. All are of one host and one minute.
func compilerRows(b *testing.B) []aggregate.Row {
	goroot := strings.TrimSpace(testenv.Run(b, testenv.Root(), "go", "env", "GOROOT"))
	data, err := os.ReadFile(filepath.Join(goroot, "src/cmd/compile/default.pgo"))
	if err != nil {
		b.Skipf("this Go has no profile of its compiler: %v", err)
	}
	parsed, err := profile.ParseData(data)
	check(b, err)
	locations := map[*profile.Location]*aggregate.Location{}
	for _, source := range parsed.Location {
		location := aggregate.Location{Binary: "/usr/bin/compile", BuildID: strings.Repeat("5e", 20), Address: source.Address}
		for _, line := range source.Line {
			function := line.Function
			location.Frames = append(location.Frames, aggregate.Frame{
				Function: function.Name, SystemName: function.Name, File: function.Filename,
				Line: uint32(line.Line), StartLine: uint32(function.StartLine),
			})
		}
		locations[source] = aggregate.NewLocation(location)
	}
	var all []aggregate.Row
	series := rows.CPU("compile", "host0", "release", "1.0")
	for _, sample := range parsed.Sample {
		var stack []*aggregate.Location
		for _, source := range sample.Location {
			stack = append(stack, locations[source])
		}
		all = append(all, aggregate.Row{
			Time: rows.Start.UnixMicro(), Series: series, Stack: aggregate.NewStack(stack), Unwind: aggregate.Complete,
			Counts: aggregate.Counts{Samples: sample.Value[0], Value: sample.Value[1]},
		})
	}
	return all
}

// onHosts returns the rows once for each of several hosts.
func onHosts(original []aggregate.Row, hosts int) (all []aggregate.Row) {
	for host := range hosts {
		series := rows.CPU("compile", fmt.Sprint("host", host), "release", "1.0")
		for _, row := range original {
			row.Series = series
			all = append(all, row)
		}
	}
	return all
}

// medianCPU runs the contenders alternately on one core, and returns the median CPU time of each.
// The collector rests while they run, since its cost would follow the size of the inputs that they share.
func medianCPU(b *testing.B, contenders ...func()) []time.Duration {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	times := make([][]time.Duration, len(contenders))
	for b.Loop() {
		runtime.GC()
		for i, run := range contenders {
			start := processTime(b)
			run()
			times[i] = append(times[i], processTime(b)-start)
		}
	}
	medians := make([]time.Duration, len(contenders))
	for i := range times {
		slices.Sort(times[i])
		medians[i] = times[i][len(times[i])/2]
	}
	return medians
}

func processTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
