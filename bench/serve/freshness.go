//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

const (
	askEvery = time.Second
	// giveUpAfter is how long an upload may stay invisible before the run fails.
	giveUpAfter = 10 * time.Minute
)

// watcher times each upload from its acknowledgement to the arrival of the first answer that holds it.
type watcher struct {
	*load
	mutex sync.Mutex
	// acknowledged holds the times of each host's uploads.
	acknowledged [][]time.Time
	// visible counts each host's uploads in the latest answer.
	visible []int
	// delays are in seconds.
	delays []float64
	usage  rig.Usage
}

func compareFreshness(ctx context.Context, contest rig.Contest, l *load) error {
	log.Printf("freshness: uploading for %s", l.duration())
	first, ours, err := onBoth(ctx, contest, l.measureFreshness)
	if err != nil {
		return err
	}
	row := func(name string, figure func(*watcher) float64) { rig.Compare(name, figure(first), figure(ours)) }
	rig.Heading(fmt.Sprint("The same uploads, asked for each host's total every ", askEvery))
	row("seconds until an acknowledged sample is visible, median", func(w *watcher) float64 { return w.delays[len(w.delays)/2] })
	row("the longest", func(w *watcher) float64 { return slices.Max(w.delays) })
	row("CPU with those queries, µs a sample", func(w *watcher) float64 { return w.usage.CPU.Seconds() * 1e6 / float64(l.totalSamples()) })
	fmt.Println()
	rig.AtMost("seconds until every sample is visible", slices.Max(ours.delays), 15)
	fmt.Println("  No answer lacked an upload that an earlier one had, or held more than was sent.")
	return nil
}

func (l *load) measureFreshness(ctx context.Context, s *server) (w *watcher, err error) {
	w = &watcher{load: l, acknowledged: make([][]time.Time, l.hosts), visible: make([]int, l.hosts)}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return l.send(ctx, s, w.acknowledge) })
	both.Go(func() error { return rig.Poll(ctx, askEvery, func() (bool, error) { return w.look(ctx, s) }) })
	if err := both.Wait(); err != nil {
		return nil, err
	}
	slices.Sort(w.delays)
	w.usage, err = s.Usage()
	return w, err
}

func (w *watcher) acknowledge(host int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.acknowledged[host] = append(w.acknowledged[host], time.Now())
}

// look asks the server once, and reports whether the whole load is visible.
func (w *watcher) look(ctx context.Context, s *server) (bool, error) {
	var answer struct {
		Groups []struct {
			Value string
			Total int64
		}
	}
	if err := s.ask(ctx, "breakdown", w.query("by", "host"), &answer); err != nil {
		return false, err
	}
	totals, perUpload := map[string]int64{}, int64(w.samples)*period
	for _, group := range answer.Groups {
		totals[group.Value] = group.Total
	}

	w.mutex.Lock()
	defer w.mutex.Unlock()
	for host, times := range w.acknowledged {
		uploads := int(totals[hostName(host)] / perUpload)
		// One upload may be visible before its acknowledgement is here.
		if uploads < w.visible[host] || totals[hostName(host)] > int64(min(len(times)+1, len(w.bodies)))*perUpload {
			return false, fmt.Errorf("%s has %d uploads in an answer, after %d in the one before, with %d acknowledged", hostName(host), uploads, w.visible[host], len(times))
		}
		uploads = min(uploads, len(times))
		for _, at := range times[w.visible[host]:uploads] {
			w.delays = append(w.delays, time.Since(at).Seconds())
		}
		if w.visible[host] = uploads; uploads < len(times) && time.Since(times[uploads]) > giveUpAfter {
			return false, fmt.Errorf("an upload of %s is not visible after %s", hostName(host), giveUpAfter)
		}
	}
	return len(w.delays) == w.hosts*len(w.bodies), nil
}
