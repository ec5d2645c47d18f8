// Command pipeline records real workloads, and measures fleetprof beside perf on them.
//
// It needs perf, GNU time, taskset, g++, clang-19, perl, and Debian's python3.11 with python3.11-dbg and libc6-dbg.
// The ARMv7 row also needs root, qemu-system-arm and cpio.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

// bench holds what all rows share.
type bench struct {
	ctx context.Context
	// dir keeps captures, and scratch is deleted at the end.
	dir, scratch string
	program      string
	runs         int
}

func main() {
	var b bench
	flag.StringVar(&b.dir, "dir", "", "folder that keeps the captures (6 GB) from one run to the next (default: a temporary one)")
	flag.IntVar(&b.runs, "runs", 3, "how often to run each command; the median counts")
	withARM := flag.Bool("armv7", true, "record on an ARMv7 kernel under QEMU")
	flag.Parse()
	log.SetFlags(0)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	b.ctx = ctx
	err := b.run(*withARM)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(withARM bool) (err error) {
	if b.scratch, err = os.MkdirTemp("", "fleetprof-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	if b.dir == "" {
		b.dir = b.scratch
	}
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(b.dir, 0o777); err != nil {
		return err
	}
	for name, value := range map[string]string{"DEBUGINFOD_URLS": "", "FLEETPROF_CACHE": filepath.Join(b.scratch, "cache")} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if b.program, err = rig.Build(b.ctx, b.scratch); err != nil {
		return err
	}

	workloads, err := b.recordNative()
	if err != nil {
		return err
	}
	for _, w := range workloads {
		if err := b.compareWithPerf(w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	if err := b.compareCores(workloads); err != nil || !withARM {
		return err
	}
	return b.compareArchitectures(workloads[0])
}

// report prints one row. A target of at most is met by a figure below it.
func report(measure, bound string, target, figure float64, details string) {
	verdict := "met"
	if bound == "at least" && figure < target || bound == "at most" && figure > target {
		verdict = "MISSED"
	}
	fmt.Printf("%-46s %7.2f  %-6s (%s %g)  %s\n", measure, figure, verdict, bound, target, details)
}
