package rig

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// workloads holds the shell script of each workload that Record knows. $0 is bench/workloads.
var workloads = map[string]string{
	"python": `for i in 1 2 3 4 5 6; do /usr/bin/python3.11 "$0/work.py"; done`,
	"g++":    `for i in 1 2 3 4; do g++ -O2 -c "$0/big.cc" -o big.o; done`,
	"perl":   `for i in $(seq 12); do find /usr/share/perl/ -name '*.pm' | xargs perl "$0/manuals.pl"; done`,
	// No change is tuned on this one, so its figures show what other programs can expect.
	"clang": `for i in 1 2 3 4 5; do clang++-19 -O2 -c "$0/big.cc" -o big.o; done`,
}

// Record samples one of the workloads with perf for about 30 seconds, into the file capture.
func Record(ctx context.Context, scratch, workload, capture string) error {
	log.Println("recording", workload)
	_, err := Output(ctx, scratch, "perf", "record", "-e", "cpu-clock", "-F", "4000", "--call-graph", "dwarf", "-m", "4096", "-N",
		"-o", capture, "bash", "-c", workloads[workload], testenv.Root("bench", "workloads"))
	if err != nil {
		return errors.Join(err, os.Remove(capture))
	}
	return nil
}
