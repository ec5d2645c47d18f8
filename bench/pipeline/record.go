package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// workload is a capture, and what has been measured on it.
type workload struct {
	name, capture string
	// symbols holds the flags that find its binaries.
	symbols []string
	samples int64
	// workerPerFrame is a worker's CPU time for one frame, in nanoseconds.
	workerPerFrame float64
}

// recordNative records the workloads on this machine, for about 30 seconds each.
func (b *bench) recordNative() (workloads []*workload, _ error) {
	for _, name := range []string{"python", "g++", "perl", "clang"} {
		capture := filepath.Join(b.dir, name+".data")
		workloads = append(workloads, &workload{name: name, capture: capture})
		if exists(capture) {
			continue
		}
		if err := rig.Record(b.ctx, b.scratch, name, capture); err != nil {
			return nil, err
		}
	}
	return workloads, nil
}

// armJob samples the same Python workload in the guest, whose clock counts instructions.
const armJob = `cd /tmp
env -i /usr/bin/perf record -e cpu-clock -F 8000 --call-graph dwarf,4096 -m 1024 -N -o /out/perf.data -- \
  /bb/sh -c 'for i in 1 2 3; do /usr/bin/python3.11 /payload/work.py; done'
`

// recordARM records Debian's stripped armhf Python on an ARMv7 kernel.
func (b *bench) recordARM() (*workload, error) {
	root := filepath.Join(b.dir, "root-armhf")
	w := &workload{name: "armv7", capture: filepath.Join(root, "out", "perf.data"), symbols: []string{"--symbols", filepath.Join(root, "usr"), "--symbols", filepath.Join(root, "lib")}}
	if exists(w.capture) {
		return w, nil
	}
	log.Println("recording on ARMv7")
	if err := os.WriteFile(filepath.Join(b.dir, "job.sh"), []byte(armJob), 0o600); err != nil {
		return nil, err
	}
	const script = `"$0/qemu/fetch" armhf
		mkdir -p root-armhf/payload && cp "$0/workloads/work.py" root-armhf/payload/ && "$0/qemu/boot" armhf job.sh`
	console, err := rig.Output(b.ctx, b.dir, "bash", "-ec", script, testenv.Root("bench"))
	if err == nil && !exists(w.capture) {
		err = fmt.Errorf("the guest recorded nothing:\n%s", console)
	}
	return w, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
