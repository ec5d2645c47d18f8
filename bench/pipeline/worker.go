package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

// drained is the outcome of one worker's emptying a queue.
type drained struct {
	cost
	rig.Contents
	queuedBytes int64
}

// drain queues captures in a new fleet, then starts a worker on some CPUs and measures it until all is committed.
func (b *bench) drain(cpus string, workloads ...*workload) (d drained, _ error) {
	fleet, err := rig.NewFleet(b.program, b.scratch)
	if err != nil {
		return d, err
	}
	defer fleet.Close()
	samples, err := b.fill(fleet, cpus, workloads)
	if err != nil {
		return d, err
	}
	before, err := fleet.Status(b.ctx)
	if err != nil {
		return d, err
	}

	began := time.Now()
	worker, err := fleet.StartWorker(b.ctx, cpus)
	if err != nil {
		return d, err
	}
	_, waiting := fleet.Status(b.ctx, "--wait")
	d.wall, d.queuedBytes = time.Since(began), before.QueuedBytes
	_, peak, reading := worker.Memory()
	cpu, stopping := worker.Stop()
	if err := errors.Join(waiting, reading, stopping); err != nil {
		return d, err
	}
	d.cpu, d.peakMiB = cpu, peak
	if samples == 0 {
		d.Contents, err = rig.Read(b.ctx, fleet.Store)
	} else {
		d.Contents, err = b.checkStore(fleet.Store, samples)
	}
	return d, err
}

// fill sends captures while no worker runs. It returns how many samples perf found in them.
func (b *bench) fill(fleet *rig.Fleet, cpus string, workloads []*workload) (samples int64, _ error) {
	// A first worker makes the streams.
	first, err := fleet.StartWorker(b.ctx, cpus)
	if err != nil {
		return 0, err
	}
	if _, err := first.Stop(); err != nil {
		return 0, err
	}
	for _, w := range workloads {
		symbols, err := b.symbolStore(w)
		if err != nil {
			return 0, err
		}
		if _, err := rig.Output(b.ctx, "", append([]string{b.program, "send", w.capture, "--nats", fleet.NATS, "--no-upload"}, w.symbols...)...); err != nil {
			return 0, err
		}
		if _, err := rig.Output(b.ctx, "", "cp", "-R", symbols, fleet.Store); err != nil {
			return 0, err
		}
		samples += w.samples
	}
	return samples, nil
}

// symbolStore returns the symbols that run keeps for a capture, which are what its host would have uploaded.
// That run also leaves their indexes and unwind rules in the cache folder.
func (b *bench) symbolStore(w *workload) (string, error) {
	store := filepath.Join(b.scratch, "store-"+w.name)
	if !exists(store) {
		if _, err := rig.Output(b.ctx, "", append([]string{b.program, "run", w.capture, "--store", store}, w.symbols...)...); err != nil {
			return "", err
		}
	}
	return filepath.Join(store, "symbols"), nil
}

func (b *bench) medianDrain(cpus string, workloads ...*workload) (last drained, err error) {
	middle, err := b.median(func() (_ cost, err error) {
		last, err = b.drain(cpus, workloads...)
		return last.cost, err
	})
	last.cost = middle
	return last, err
}

// workerTarget is lower for g++, where most samples are a stack of their own to write.
func workerTarget(workload string) float64 {
	if workload == "g++" {
		return 10
	}
	return 15
}

func (b *bench) compareWorker(w *workload, perf cost) error {
	d, err := b.medianDrain("0,1", w)
	if err != nil {
		return err
	}
	w.workerPerFrame = float64(d.cpu) / float64(d.Frames)
	reportSpeedUp("worker / perf script --no-inline", workerTarget(w.name), perf, d.cost)
	report("bytes on the wire for a sample", "at most", 100, float64(d.queuedBytes)/float64(d.Samples),
		fmt.Sprintf("%d distinct stacks, %.1f frames a sample", d.Stacks, float64(d.Frames)/float64(d.Samples)))
	return nil
}

func (b *bench) compareCores(workloads []*workload) error {
	one, err := b.medianDrain("0", workloads...)
	if err != nil {
		return err
	}
	two, err := b.medianDrain("0,1", workloads...)
	if err == nil {
		fmt.Println("\nall workloads:")
		report("worker, two cores / one", "at least", 1.7, one.wall.Seconds()/two.wall.Seconds(),
			fmt.Sprintf("%.2f s and %.2f s by the clock", one.wall.Seconds(), two.wall.Seconds()))
	}
	return err
}

func (b *bench) compareArchitectures(native *workload) error {
	arm, err := b.recordARM()
	if err != nil {
		return err
	}
	d, err := b.medianDrain("0,1", arm)
	if err != nil {
		return err
	}
	perFrame := float64(d.cpu) / float64(d.Frames)
	fmt.Printf("\npython on ARMv7: %d samples, %d distinct stacks\n", d.Samples, d.Stacks)
	report("worker, CPU for a frame, ARMv7 / x86-64", "at most", 1.3, perFrame/native.workerPerFrame,
		fmt.Sprintf("%.0f ns and %.0f ns; %s", perFrame, native.workerPerFrame, d.cost))
	return nil
}
