// Command load has many simulated hosts send to one worker on loopback, and shows its memory and backlog over time.
//
// Each host has its own identity, and sends stretches of a real capture,
// which the worker must unwind and name as any other.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/store"
)

type settings struct {
	capture         string
	hosts, perBatch int
	pool, links     int
	every, duration time.Duration
	flush           time.Duration
	memoryMiB       int
}

func main() {
	var s settings
	flag.StringVar(&s.capture, "capture", "", "perf.data of this machine, recorded with --call-graph dwarf (default: record g++ afresh)")
	flag.IntVar(&s.hosts, "hosts", 10_000, "number of hosts")
	flag.IntVar(&s.links, "connections", 5000, "connections that the hosts share; each takes two open files in this process")
	flag.IntVar(&s.perBatch, "samples", 50, "samples in a batch")
	flag.IntVar(&s.pool, "pool", 100_000, "how many samples of the capture the hosts draw from; this sets the distinct stacks")
	flag.DurationVar(&s.every, "every", time.Minute, "time between a host's batches")
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "how long the hosts send")
	flag.DurationVar(&s.flush, "flush", time.Minute, "the worker's --flush")
	flag.IntVar(&s.memoryMiB, "memory", 512, "the worker's --memory, in MiB")
	flag.Parse()
	log.SetFlags(0)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s settings) error {
	scratch, err := os.MkdirTemp("", "fleetprof-load")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if s.capture == "" {
		s.capture = filepath.Join(scratch, "g++.data")
		if err := rig.Record(ctx, scratch, "g++", s.capture); err != nil {
			return err
		}
	}
	program, err := rig.Build(ctx, scratch)
	if err != nil {
		return err
	}
	fleet, err := rig.NewFleet(program, scratch)
	if err != nil {
		return err
	}
	defer fleet.Close()
	stretches, err := cut(ctx, s, fleet.Store)
	if err != nil {
		return err
	}
	worker, err := fleet.StartWorker(ctx, "0-1023", "--cache", filepath.Join(scratch, "cache"), "--flush", s.flush.String(), "--memory", fmt.Sprint(s.memoryMiB, "MiB"))
	if err != nil {
		return err
	}
	hosts := &hosts{settings: s, stretches: stretches, began: time.Now()}
	load, sending := errgroup.WithContext(ctx)
	publishers := make([]*ingest.Publisher, s.links)
	for i := range publishers {
		if publishers[i], err = ingest.NewPublisher(ingest.PublisherOptions{NATS: fleet.NATS, Patience: 5 * time.Minute}); err != nil {
			return conclude(ctx, fleet, worker, hosts, err)
		}
		defer publishers[i].Close()
	}
	for i := range s.hosts {
		load.Go(func() error { return hosts.simulate(sending, i, publishers[i%s.links]) })
	}
	load.Go(func() error { return watch(sending, fleet, worker, hosts) })
	return conclude(ctx, fleet, worker, hosts, load.Wait())
}

// watch prints twenty lines over the run.
func watch(ctx context.Context, fleet *rig.Fleet, worker *rig.Worker, hosts *hosts) error {
	const lines = 20
	fmt.Println("  time  samples sent  batches queued  oldest queued  commits  worker MiB")
	for line := range time.Duration(lines) {
		if err := waitUntil(ctx, hosts.began.Add(hosts.duration*(line+1)/lines)); err != nil {
			return err
		}
		status, err := fleet.Status(ctx)
		if err != nil {
			return err
		}
		memory, _, err := worker.Memory()
		if err != nil {
			return err
		}
		var age time.Duration
		if status.Queued > 0 {
			age = time.Since(status.Shards[0].WaitingSince)
		}
		fmt.Printf("%5.0fs %13d %15d %13.0fs %8d %11d\n",
			time.Since(hosts.began).Seconds(), hosts.sent.Load(), status.Queued, age.Seconds(), status.Shards[0].Commits, memory)
	}
	return nil
}

func conclude(ctx context.Context, fleet *rig.Fleet, worker *rig.Worker, hosts *hosts, sending error) error {
	status, waiting := fleet.Status(ctx, "--wait")
	_, peak, reading := worker.Memory()
	cpu, stopping := worker.Stop()
	contents, counting := rig.Read(ctx, fleet.Store)
	if err := errors.Join(sending, waiting, reading, stopping, counting); err != nil {
		return err
	}
	sent := hosts.sent.Load()
	fmt.Printf("\n%d hosts sent %d samples in %d batches. The store has %d, in %d rows of %d distinct stacks.\n",
		hosts.hosts, sent, status.Acknowledged, contents.Samples, contents.Rows, contents.Stacks)
	fmt.Printf("The worker took %.0f CPU-seconds, %.1f µs a sample, and at most %d of its %d MiB.\n",
		cpu.Seconds(), float64(cpu.Microseconds())/float64(sent), peak, hosts.memoryMiB)
	fmt.Printf("A sample took %d bytes on the wire.\n", hosts.bytes.Load()/sent)
	for _, table := range []string{"samples/", "code/"} {
		files, err := store.All(ctx, store.Folder(fleet.Store), table)
		if err != nil {
			return err
		}
		var size int64
		for _, file := range files {
			size += file.Size
		}
		fmt.Printf("It took %d bytes in %s\n", size/sent, table)
	}
	if contents.Samples != sent || peak > hosts.memoryMiB {
		return errors.New("the totals differ, or the worker went past its memory")
	}
	return nil
}

func waitUntil(ctx context.Context, then time.Time) error {
	select {
	case <-time.After(time.Until(then)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
