// Command afdo measures what fleetprof's AutoFDO profiles gain, and how fast they are made.
//
// For each program it goes round the whole loop: build, sample, make a profile, rebuild, compare.
// It needs GCC 16, valgrind, apt-get for the sources, tclsh for SQLite's, and Debian's create_gcov.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	compiler = flag.String("cc", "x86_64-conda-linux-gnu-gcc", "GCC 16 or later")
	small    = flag.String("small", "bench/afdo/testdata", "folder with the small programs and the drivers of the libraries")
	only     = flag.String("only", "cjson,yaml,zlib,bzip2,json,lz4,sqlite,lua,vm,icall,scan,speed", "what to measure")
	repeats  = flag.Int("repeats", 51, "timed runs of each build; the median counts")
	measured = flag.String("fleetprof", "", "the command to measure, if not one built from this tree")
)

// bench is one run's scratch folder.
type bench struct{ dir, fleetprof string }

func main() {
	flag.Parse()
	if err := measure(strings.Split(*only, ",")); err != nil {
		log.Fatal(err)
	}
}

func measure(parts []string) error {
	dir, err := os.MkdirTemp("", "fleetprof-bench-afdo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{dir, *measured}
	if b.fleetprof == "" {
		b.fleetprof = filepath.Join(dir, "fleetprof")
		if output, err := exec.Command("go", "build", "-o", b.fleetprof, "./cmd/fleetprof").CombinedOutput(); err != nil {
			return fmt.Errorf("building fleetprof: %w\n%s", err, output)
		}
	}
	for _, part := range parts {
		if err := b.measure(part); err != nil {
			return fmt.Errorf("%s: %w", part, err)
		}
	}
	return nil
}

func (b *bench) measure(part string) error {
	if slices.Contains([]string{"vm", "icall", "scan"}, part) {
		source, err := filepath.Abs(filepath.Join(*small, part+".c"))
		if err != nil {
			return err
		}
		return b.compareBuilds(program{name: part, build: []string{source}, train: []string{"1000"}, brief: []string{"20"}, count: []string{"20"}, time: []string{"50"}})
	}
	if library, known := libraries[part]; known {
		p, err := b.fetchLibrary(part, library)
		if err != nil {
			return err
		}
		return b.compareBuilds(p)
	}
	if part != "lua" && part != "speed" {
		return fmt.Errorf("-only takes %s", flag.Lookup("only").DefValue)
	}
	lua, err := b.lua()
	if err != nil {
		return err
	}
	if part == "speed" {
		return b.compareCreators(lua)
	}
	return b.compareBuilds(lua)
}

// usage is what one command printed and cost.
type usage struct {
	stdout, stderr string
	cpu            time.Duration
	peakMiB        int64
}

func (b *bench) command(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Dir = b.dir
	command.Env = append(os.Environ(), "FLEETPROF_CACHE="+filepath.Join(b.dir, "cache"), "DEBUGINFOD_URLS=")
	return command
}

func (b *bench) run(name string, args ...string) (usage, error) {
	var stdout, stderr bytes.Buffer
	command := b.command(name, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		return usage{}, fmt.Errorf("%s: %w\n%s", command, err, &stderr)
	}
	state := command.ProcessState
	peakKiB := state.SysUsage().(*syscall.Rusage).Maxrss
	return usage{stdout.String(), stderr.String(), state.UserTime() + state.SystemTime(), int64(peakKiB) >> 10}, nil //nolint:unconvert // It has 32 bits on ARM.
}

// runAll runs commands in turn, until one fails.
func (b *bench) runAll(commands ...[]string) error {
	for _, command := range commands {
		if _, err := b.run(command[0], command[1:]...); err != nil {
			return err
		}
	}
	return nil
}
