//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// taskMemory is what a task may hold at the default --memory.
const taskMemory = 128 << 20

// cost is what one server took for the load.
type cost struct {
	store string
	// filled is the usage up to the end of the rest, and asked that after the queries.
	filled, asked rig.Usage
	queries       queryCosts
	tiers         rig.Tiers
}

func compareCost(ctx context.Context, contest rig.Contest, l *load) error {
	log.Printf("cost: uploading for %s, then resting for %s", l.duration(), l.rest)
	first, ours, err := onBoth(ctx, contest, l.measureCost)
	if err != nil {
		return err
	}
	rollUpCPU, err := rollUp(ctx, ours.store, l.hour)
	if err != nil {
		return err
	}
	if first.tiers, err = rig.ReadTiers(ctx, first.store, archive.Samples, archive.Code); err != nil {
		return err
	}
	if ours.tiers, err = rig.ReadTiers(ctx, ours.store, archive.Samples, archive.Code, archive.Hourly, archive.CodeHourly); err != nil {
		return err
	}
	l.printCost(first, ours, rollUpCPU)
	for _, c := range []cost{first, ours} {
		err = errors.Join(err, c.tiers.Check(l.totalSamples(), l.totalSamples()*period), c.queries.check(ctx, c.store))
	}
	if err == nil {
		fmt.Println("  DuckDB's totals equal what was sent, every tier's, and the servers' answers.")
	}
	return err
}

func (l *load) measureCost(ctx context.Context, s *server) (c cost, err error) {
	c.store = s.store
	if err := l.send(ctx, s, func(int) {}); err != nil {
		return c, err
	}
	if err := errors.Join(rig.Sleep(ctx, l.rest), s.settle(ctx)); err != nil {
		return c, err
	}
	if c.filled, err = s.Usage(); err != nil {
		return c, err
	}
	if c.queries, err = l.measureQueries(ctx, s); err != nil {
		return c, err
	}
	c.asked, err = s.Usage()
	return c, err
}

// rollUp does in this process what a worker does when the hour closes, and returns the CPU for each table.
func rollUp(ctx context.Context, folder string, hour time.Time) (map[archive.Table]time.Duration, error) {
	if parts, _ := filepath.Glob(rig.TableFiles(folder, archive.Hourly)); len(parts) > 0 {
		return nil, errors.New("the run took so long that the server rolled the hour up, which spoils its CPU; run it again")
	}
	runner, policy := maintain.Runner{Bucket: store.Folder(folder), MemoryBytes: taskMemory}, maintain.Policy{Now: hour.Add(time.Hour)}
	// A day's last hour closes the day too.
	runAllButDaily := func(ctx context.Context, tasks []maintain.Task) error {
		return rows.RunAll(runner)(ctx, slices.DeleteFunc(tasks, func(task maintain.Task) bool { return archive.TableOf(task.Keys[0]) == archive.Daily }))
	}
	used := map[archive.Table]time.Duration{}
	for _, table := range []archive.Table{archive.Hourly, archive.CodeHourly} {
		before := rig.OwnCPU()
		if _, err := policy.KeepUp(ctx, runner.Bucket, table.Base(), hour.Truncate(24*time.Hour), runAllButDaily); err != nil {
			return nil, err
		}
		used[table] = rig.OwnCPU() - before
	}
	return used, nil
}

func (l *load) printCost(first, ours cost, rollUpCPU map[archive.Table]time.Duration) {
	samples := float64(l.totalSamples())
	row := func(name string, figure func(cost) float64) { rig.Compare(name, figure(first), figure(ours)) }
	bytesIn := func(tables ...archive.Table) func(cost) float64 {
		return func(c cost) (sum float64) {
			for _, table := range tables {
				sum += float64(c.tiers[table].Bytes) / samples
			}
			return sum
		}
	}

	rig.Heading(fmt.Sprintf("%d samples from %d hosts in %s", l.totalSamples(), l.hosts, l.duration()))
	row("CPU-seconds for a million samples, or µs a sample", func(c cost) float64 { return c.filled.CPU.Seconds() * 1e6 / samples })
	row("peak memory, MiB", func(c cost) float64 { return float64(c.filled.PeakMiB) })
	row("peak memory with the queries, MiB", func(c cost) float64 { return float64(c.asked.PeakMiB) })
	row("rows a sample in samples/", func(c cost) float64 { return float64(c.tiers[archive.Samples].Rows) / samples })
	for _, table := range []archive.Table{archive.Samples, archive.Code} {
		row(fmt.Sprintf("bytes a sample in %s/", table), bytesIn(table))
		row(fmt.Sprintf("files a day in %s/, at this pace", table), func(c cost) float64 { return float64(c.tiers[table].Files) * 24 / l.duration().Hours() })
	}
	for _, table := range []archive.Table{archive.Hourly, archive.CodeHourly} {
		rig.Compare(fmt.Sprintf("bytes a sample in %s/", table), rig.Absent, bytesIn(table)(ours))
		rig.Compare(fmt.Sprintf("CPU for %s/, apart from the above, µs a sample", table), rig.Absent, rollUpCPU[table].Seconds()*1e6/samples)
	}
	row("flame graph of one service, first: CPU-seconds", func(c cost) float64 { return c.queries.flame.first })
	row("flame graph of one service, repeated", func(c cost) float64 { return c.queries.flame.repeated })
	row("label list, first: CPU-seconds", func(c cost) float64 { return c.queries.labels.first })
	row("label list, repeated", func(c cost) float64 { return c.queries.labels.repeated })

	fmt.Println()
	rig.AtMost("CPU, ours / first", ours.filled.CPU.Seconds()/first.filled.CPU.Seconds(), 1/2.5)
	rig.AtMost("bytes a sample in samples/ and code/", bytesIn(archive.Samples, archive.Code)(ours), 23)
	rig.AtMost("bytes a sample in hourly/", bytesIn(archive.Hourly)(ours), 8)
	rig.AtMost("repeated flame graph, ours / first", ours.queries.flame.repeated/first.queries.flame.repeated, 0.1)
	rig.AtMost("repeated label list, ours / first", ours.queries.labels.repeated/first.queries.labels.repeated, 0.1)
}
