package main

import (
	"cmp"
	"debug/elf"
	"errors"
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

// program says how to build a program, and with which arguments to sample it,
// train it briefly where every run is counted, count its instructions and time it.
type program struct {
	name                             string
	build, train, brief, count, time []string
}

// build is one way to compile a program, and how the result did.
type build struct {
	title, file  string
	instructions float64
	code         float64   // bytes
	times        []float64 // CPU time, relative to the first build in the same round
}

func (p program) compile(output string, flags ...string) []string {
	return slices.Concat([]string{*compiler, "-O2", "-o", output}, flags, p.build)
}

func (b *bench) compareBuilds(p program) error {
	plain, store := "./"+p.name, p.name+"-store"
	control, sampled, exact, instrumented := plain+"-control", plain+"-sampled", plain+"-exact", plain+"-instrumented"
	rebuild := func(output string) []string {
		return p.compile(output, "-fauto-profile="+output+".afdo", "-fprofile-partial-training")
	}
	err := b.runAll(
		p.compile(plain, "-g1", "-Wl,--build-id"),
		slices.Concat([]string{b.fleetprof, "record", "--store", store, "-F", "4999", "--", plain}, p.train),
		[]string{b.fleetprof, "afdo", "create", "--store", store, "--binary", plain, "-o", sampled + ".afdo"},
		p.compile(instrumented, "-fprofile-generate"),
		slices.Concat([]string{instrumented}, p.brief),
		p.compile(instrumented, "-fprofile-use"),
	)
	if err != nil {
		return err
	}
	if err := errors.Join(b.writeProfile(control+".afdo", &afdo.Profile{}), b.writeExactProfile(exact+".afdo", plain, p.brief)); err != nil {
		return err
	}
	if err := b.runAll(rebuild(control), rebuild(sampled), rebuild(exact)); err != nil {
		return err
	}
	builds := []*build{
		{title: "-O2", file: plain},
		{title: "control: empty profile", file: control},
		{title: "fleetprof, timer samples", file: sampled},
		{title: "fleetprof, exact counts", file: exact},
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
		got, err := b.run("valgrind", slices.Concat([]string{"--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null", build.file}, p.count)...)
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
		if build.code, err = codeBytes(filepath.Join(b.dir, build.file)); err != nil {
			return err
		}
	}
	return nil
}

func codeBytes(path string) (float64, error) {
	image, err := elf.Open(path)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	return float64(image.Section(".text").Size), nil
}

// timeBuilds takes the builds in turn, in many short rounds, and compares within each round.
// A busy spell of the machine then hits them all alike.
func (b *bench) timeBuilds(p program, builds []*build) error {
	for range max(*repeats, 1) {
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
	fmt.Fprintf(table, "%s\tinstructions\tof instrumented gain\tcode size\tCPU time (quartiles)\n", p.name)
	for _, build := range builds {
		fmt.Fprintf(table, "  %s\t%.3f\t%.0f%%\t%.2f\t%.3f (%.2f to %.2f)\n", build.title,
			build.instructions/base.instructions, 100*(base.instructions-build.instructions)/(base.instructions-best.instructions),
			build.code/base.code, build.quartile(2), build.quartile(1), build.quartile(3))
	}
	return table.Flush()
}
