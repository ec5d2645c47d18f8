//go:build linux

// Command rollup has two workers count a simulated fleet's day with their jobs held off, and two more roll it up while
// they are killed and restarted. The peer is the first release, on the day's first rows.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
)

type settings struct {
	rows, peerRows            int
	hosts, services, perBatch int
	memoryMiB, kills          int
	patience                  time.Duration
	kept                      string
	countOnly, search         bool
}

func main() {
	var s settings
	flag.IntVar(&s.rows, "rows", 100_000_000, "rows of the samples table; fewer make a shorter day")
	flag.IntVar(&s.peerRows, "peer-rows", 5_000_000, "how many of them the first release takes; 0 leaves it out")
	flag.IntVar(&s.hosts, "hosts", 100, "number of hosts")
	flag.IntVar(&s.services, "services", 10, "number of services, each with a binary of its own")
	flag.IntVar(&s.perBatch, "stacks", 700, "distinct stacks in a host's minute, which is one batch")
	flag.IntVar(&s.memoryMiB, "memory", 512, "the workers' --memory, in MiB")
	flag.IntVar(&s.kills, "kills", 2, "for each roll-up, how often a worker is killed while it writes a part")
	flag.DurationVar(&s.patience, "patience", time.Hour, "fail if the roll-ups take longer")
	flag.StringVar(&s.kept, "counted", "", "a folder that keeps our counted store and its figures; later runs roll up a copy, and do not count again")
	flag.BoolVar(&s.countOnly, "count-only", false, "stop once -counted holds the count")
	flag.BoolVar(&s.search, "search", false, "let the search for regressions run beside the roll-ups; its CPU and memory then count as theirs")
	rig.RunContest(func(ctx context.Context, contest rig.Contest) error { return run(ctx, contest, s) })
}

// outcome is what one release took for its rows.
type outcome struct {
	counted
	rolling shift
	// tiers is nil if the release did not run.
	tiers rig.Tiers
}

func run(ctx context.Context, contest rig.Contest, s settings) (err error) {
	firstRelease := release{
		program: contest.First, rows: min(s.peerRows, s.rows), rollUps: []archive.Table{archive.Daily}, finished: hasLoggedRollUp,
	}
	ourRelease := release{
		program: contest.Ours, rows: s.rows, rollUps: []archive.Table{archive.Hourly, archive.Daily, archive.CodeHourly}, finished: hasAllParts,
		kills: s.kills, kept: s.kept,
	}
	if s.countOnly {
		if s.kept == "" {
			return errors.New("-count-only needs -counted, or the count would be lost")
		}
		_, err := countOnce(ctx, s.kept, contest.Stacks, s, ourRelease)
		return err
	}
	var first outcome
	if s.peerRows > 0 {
		if first, err = measure(ctx, contest, s, firstRelease); err != nil {
			return fmt.Errorf("the first release: %w", err)
		}
	}
	ours, err := measure(ctx, contest, s, ourRelease)
	if err != nil {
		return err
	}
	printOutcomes(s, first, ours)
	if s.kills > 0 && len(ours.rolling.killed) == 0 {
		return errors.New("no worker was caught writing a part, so none was killed; raise -rows")
	}
	return nil
}

// release is a program, and what is asked of it.
type release struct {
	program     string
	rows, kills int
	// kept, if set, is the folder that keeps its count for other runs.
	kept     string
	rollUps  []archive.Table
	finished func(ctx context.Context, c *crew, date time.Time) (bool, error)
}

func measure(ctx context.Context, contest rig.Contest, s settings, r release) (o outcome, _ error) {
	dir, err := os.MkdirTemp(contest.Scratch, "fleet")
	if err != nil {
		return o, err
	}
	if o.counted, err = countOnce(ctx, cmp.Or(r.kept, dir), contest.Stacks, s, r); err == nil && r.kept != "" {
		err = copyCount(r.kept, dir)
	}
	if err != nil {
		return o, err
	}
	fleet, err := rig.OpenFleet(r.program, dir)
	if err != nil {
		return o, err
	}
	defer fleet.Stop()
	log.Printf("%s: rolling up", r.program)
	if o.rolling, err = rollUp(ctx, fleet, o.Date, s, r); err != nil {
		return o, err
	}
	log.Printf("%s: rolled up in %s of CPU; checking the totals", r.program, o.rolling.cpu.Round(time.Millisecond))
	if o.tiers, err = rig.ReadTiers(ctx, fleet.Store, append(r.rollUps, archive.Samples, archive.Code)...); err != nil {
		return o, err
	}
	return o, errors.Join(o.tiers.Check(o.Samples, o.Samples*period), checkQuery(ctx, fleet, o.Samples))
}

func printOutcomes(s settings, first, ours outcome) {
	row := func(name string, figure func(outcome) float64) {
		peers := rig.Absent
		if first.tiers != nil {
			peers = figure(first)
		}
		rig.Compare(name, peers, figure(ours))
	}
	rows := func(o outcome) float64 { return float64(o.tiers[archive.Samples].Rows) }
	share := func(o outcome) float64 { return o.rolling.cpu.Seconds() / o.CPU.Seconds() }

	rig.Heading(fmt.Sprintf("%d hosts, %d services, two workers", ours.Hosts, ours.Services))
	row("minutes of the day", func(o outcome) float64 { return float64(o.Minutes) })
	row("samples", func(o outcome) float64 { return float64(o.Samples) })
	row("counting: CPU, µs a sample", func(o outcome) float64 { return o.CPU.Seconds() * 1e6 / float64(o.Samples) })
	row("counting: CPU, µs a row", func(o outcome) float64 { return o.CPU.Seconds() * 1e6 / rows(o) })
	row("roll-ups: CPU, µs a sample", func(o outcome) float64 { return o.rolling.cpu.Seconds() * 1e6 / float64(o.Samples) })
	row("roll-ups: CPU, µs a row (the first release: daily/ alone)", func(o outcome) float64 { return o.rolling.cpu.Seconds() * 1e6 / rows(o) })
	row("roll-ups: CPU as a share of the counting's", share)
	row("roll-ups: seconds by the clock", func(o outcome) float64 { return o.rolling.wall.Seconds() })
	for worker := range workers {
		row(fmt.Sprintf("worker %d: peak MiB while counting", worker+1), func(o outcome) float64 { return float64(o.PeakMiB[worker]) })
		row(fmt.Sprintf("worker %d: peak MiB while rolling up", worker+1), func(o outcome) float64 { return float64(o.rolling.peakMiB[worker]) })
	}
	for _, table := range slices.Concat(archive.Samples.WithRollUps(), archive.Code.WithRollUps()) {
		tierRow := func(name string, figure func(rig.Tier, counted) float64) {
			row(fmt.Sprintf("%s/: %s", table, name), func(o outcome) float64 {
				if tier, made := o.tiers[table]; made {
					return figure(tier, o.counted)
				}
				return rig.Absent
			})
		}
		tierRow("rows", func(t rig.Tier, _ counted) float64 { return float64(t.Rows) })
		tierRow("bytes a sample", func(t rig.Tier, c counted) float64 { return float64(t.Bytes) / float64(c.Samples) })
		tierRow("files", func(t rig.Tier, _ counted) float64 { return float64(t.Files) })
	}

	fmt.Printf("\n%-24s %8s %16s %16s\n", "Our tasks", "finished", "seconds in all", "the longest")
	var longest float64
	for _, kind := range slices.Sorted(maps.Keys(ours.rolling.tasks)) {
		seconds, sum := ours.rolling.tasks[kind], 0.0
		for _, each := range seconds {
			sum += each
		}
		longest = max(longest, slices.Max(seconds))
		fmt.Printf("  %-22s %8d %16.1f %16.1f\n", kind, len(seconds), sum, slices.Max(seconds))
	}
	fmt.Printf("  Workers were killed while writing %v. The work that was lost counts as CPU.\n", ours.rolling.killed)
	for _, warning := range ours.rolling.warnings {
		fmt.Println("  A worker warned:", warning)
	}

	fmt.Println()
	rig.AtMost("the longest task, seconds", longest, 120)
	rig.AtMost("a worker's peak while rolling up, MiB", float64(slices.Max(ours.rolling.peakMiB[:])), float64(s.memoryMiB))
	rig.AtMost("the roll-ups' CPU as a share of the counting's", share(ours), 0.2)
	fmt.Println("  DuckDB's totals equal what was sent, every tier's, and those of query.")
}
