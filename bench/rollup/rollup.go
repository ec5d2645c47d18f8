//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// killGap spaces the kills for one table. It is longer than a dead worker's leases last, so the work has gone on in between.
const killGap = 25 * time.Second

// rollUp has new workers run their jobs until the day is rolled up, and kills them as they write.
func rollUp(ctx context.Context, fleet *rig.Fleet, date time.Time, s settings, r release) (shift, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience, fmt.Errorf("the roll-ups took over %s", s.patience))
	defer cancel()
	if !s.search {
		if err := markSearchDone(ctx, store.Folder(fleet.Store)); err != nil {
			return shift{}, err
		}
	}
	c, err := startCrew(ctx, fleet, s.memoryMiB)
	if err != nil {
		return shift{}, err
	}
	kills, lastKill, lastLook := map[archive.Table]int{}, map[archive.Table]time.Time{}, time.Now()
	err = rig.Poll(ctx, 100*time.Millisecond, func() (bool, error) {
		for worker := range workers {
			if table, ok := c.writing(worker); ok && slices.Contains(r.rollUps, table) && kills[table] < r.kills && time.Since(lastKill[table]) > killGap {
				log.Printf("killing worker %d, which is writing in %s/", worker+1, table)
				kills[table], lastKill[table], c.killed = kills[table]+1, time.Now(), append(c.killed, table)
				return false, c.killAndRestart(ctx, worker)
			}
		}
		if time.Since(lastLook) < time.Second {
			return false, nil
		}
		lastLook = time.Now()
		finished, err := r.finished(ctx, c, date)
		return finished, errors.Join(err, c.alive())
	})
	if err != nil {
		return shift{}, err
	}
	return c.stop()
}

// markSearchDone tells the search for regressions, which is no roll-up, that it has seen the commits that the pprof job has.
func markSearchDone(ctx context.Context, bucket store.Bucket) error {
	progress, err := store.Read(ctx, bucket, pprofProgress)
	if err != nil {
		return err
	}
	return store.Put(ctx, bucket, "_jobs/regressions.json", progress)
}

// hasLoggedRollUp tells when the first release is done.
func hasLoggedRollUp(_ context.Context, c *crew, _ time.Time) (bool, error) {
	return slices.ContainsFunc(c.running[:], func(worker *rig.Daemon) bool { return len(worker.Logged("rolled up")) > 0 }), nil
}

// hasAllParts reports whether each roll-up has parts that take rows from every commit file, and all are written.
func hasAllParts(ctx context.Context, c *crew, date time.Time) (bool, error) {
	for _, table := range []archive.Table{archive.Samples, archive.Code} {
		listing, err := archive.List(ctx, store.Folder(c.fleet.Store), table, date)
		if err != nil {
			return false, err
		}
		planned := map[archive.Table]archive.Coverage{}
		for key, part := range listing.Index.Parts {
			if !part.Complete {
				return false, nil
			}
			planned[archive.TableOf(key)] = append(planned[archive.TableOf(key)], part.Planned...)
		}
		for _, rollUp := range table.RollUps() {
			if len(planned[rollUp].Sources()) < len(listing.Files) {
				return false, nil
			}
		}
	}
	return true, nil
}

// checkQuery holds the total that the program itself reads from the store against what was sent.
func checkQuery(ctx context.Context, fleet *rig.Fleet, want int64) error {
	folded, err := rig.Output(ctx, "", fleet.Program, "query", "--store", fleet.Store, "--format", "folded", "--count", "samples")
	if err != nil {
		return err
	}
	var got int64
	for line := range strings.Lines(folded) {
		samples, err := strconv.ParseInt(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]), 10, 64)
		if err != nil {
			return err
		}
		got += samples
	}
	if got != want {
		return fmt.Errorf("query finds %d samples, and %d were sent", got, want)
	}
	return nil
}
