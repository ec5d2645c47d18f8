package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// program says how to build a program, and with which arguments to sample it, count its instructions and time it.
type program struct {
	name                      string
	build, train, count, time []string
}

// build is one way to compile a program, and how the result did.
type build struct {
	title, file  string
	instructions float64
	times        []float64 // CPU time, relative to the first build in the same round
}

func (p program) compile(output string, flags ...string) []string {
	return slices.Concat([]string{*compiler, "-O2", "-o", output}, flags, p.build)
}

func (b *bench) compareBuilds(p program) error {
	var empty bytes.Buffer
	_ = new(afdo.Profile).Write(&empty, afdo.Gcov3) // A Buffer does not fail.
	if err := os.WriteFile(filepath.Join(b.dir, "empty.afdo"), empty.Bytes(), 0o600); err != nil {
		return err
	}
	plain, control, sampled, instrumented := "./"+p.name, "./"+p.name+"-control", "./"+p.name+"-sampled", "./"+p.name+"-instrumented"
	store := p.name + "-store"
	err := b.runAll(
		p.compile(plain, "-g", "-Wl,--build-id"),
		slices.Concat([]string{"perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "10000", "--call-graph", "dwarf,512", "-o", "perf.data", plain}, p.train),
		[]string{b.fleetprof, "run", "perf.data", "--store", store},
		p.compile(sampled, "-fauto-profile="+store+"/afdo/latest/x86-64/"+p.name+".afdo", "-fprofile-partial-training"),
		p.compile(control, "-fauto-profile=empty.afdo", "-fprofile-partial-training"),
		p.compile(instrumented, "-fprofile-generate"),
		slices.Concat([]string{instrumented}, p.train),
		p.compile(instrumented, "-fprofile-use"),
	)
	if err != nil {
		return err
	}
	builds := []*build{
		{title: "-O2", file: plain},
		{title: "control: empty profile", file: control},
		{title: "fleetprof, plain samples", file: sampled},
		{title: "instrumented -fprofile-use", file: instrumented},
	}
	if err := b.countInstructions(p, builds); err != nil {
		return err
	}
	if err := b.timeBuilds(p, builds); err != nil {
		return err
	}
	return report(p, builds)
}

var instructionsRead = regexp.MustCompile(`I\s+refs:\s+([\d,]+)`)

func (b *bench) countInstructions(p program, builds []*build) error {
	var checksum string
	for _, build := range builds {
		got, err := b.run("valgrind", slices.Concat([]string{"--tool=callgrind", "--callgrind-out-file=callgrind.out", build.file}, p.count)...)
		if err != nil {
			return err
		}
		match := instructionsRead.FindStringSubmatch(got.stderr)
		if match == nil || checksum != "" && got.stdout != checksum {
			return fmt.Errorf("%s printed %q, want %q and a count of instructions:\n%s", build.file, got.stdout, checksum, got.stderr)
		}
		checksum = got.stdout
		if build.instructions, err = strconv.ParseFloat(strings.ReplaceAll(match[1], ",", ""), 64); err != nil {
			return err
		}
	}
	return nil
}

// timeBuilds takes the builds in turn, in many short rounds, and compares within each round.
// A busy spell of the machine then hits them all alike.
func (b *bench) timeBuilds(p program, builds []*build) error {
	for range *repeats {
		var base time.Duration
		for _, build := range builds {
			got, err := b.run(build.file, p.time...)
			if err != nil {
				return err
			}
			base = cmp.Or(base, got.cpu)
			build.times = append(build.times, got.cpu.Seconds()/base.Seconds())
		}
	}
	return nil
}

func (b *build) quartile(n int) float64 {
	return slices.Sorted(slices.Values(b.times))[n*(len(b.times)-1)/4]
}

func report(p program, builds []*build) error {
	base, best := builds[0], builds[len(builds)-1]
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "%s\tinstructions\tof instrumented gain\tCPU time (quartiles)\tof instrumented gain\n", p.name)
	for _, build := range builds {
		fmt.Fprintf(table, "  %s\t%.3f\t%.0f%%\t%.3f (%.2f to %.2f)\t%.0f%%\n", build.title,
			build.instructions/base.instructions, 100*(base.instructions-build.instructions)/(base.instructions-best.instructions),
			build.quartile(2), build.quartile(1), build.quartile(3), 100*(1-build.quartile(2))/(1-best.quartile(2)))
	}
	return table.Flush()
}
