//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
)

// workers is also the number of shards.
const workers = 2

// taskName finds the kind and the table in what a worker logs of a task.
var taskName = regexp.MustCompile(`^(\w+) of .*?(\w+/)date=`)

// shift is what the workers took for one stage, over all their restarts.
type shift struct {
	cpu, wall time.Duration
	peakMiB   [workers]int
	// tasks holds the seconds of each finished task, by its kind and table.
	tasks map[string][]float64
	// killed holds the table that was being written at each kill.
	killed   []archive.Table
	warnings []string
}

// crew is the running workers of one stage.
type crew struct {
	shift
	fleet     *rig.Fleet
	memoryMiB int
	began     time.Time
	running   [workers]*rig.Daemon
}

// startCrew starts the workers. They are killed when ctx ends.
func startCrew(ctx context.Context, fleet *rig.Fleet, memoryMiB int) (*crew, error) {
	c := &crew{shift: shift{tasks: map[string][]float64{}}, fleet: fleet, memoryMiB: memoryMiB, began: time.Now()}
	for worker := range workers {
		if err := c.start(ctx, worker); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *crew) start(ctx context.Context, worker int) (err error) {
	c.running[worker], err = rig.StartDaemon(ctx, filepath.Dir(c.fleet.Store), c.fleet.Program, "worker",
		"--nats", c.fleet.NATS, "--store", c.fleet.Store, "--shards", fmt.Sprint(workers), "--memory", fmt.Sprint(c.memoryMiB, "MiB"),
		"--afdo-at", "off", "--log-level", "debug") // Some tasks are logged only at that level.
	return err
}

// account adds what a worker that is about to end has taken.
func (c *crew) account(worker int) error {
	usage, err := c.running[worker].Usage()
	c.cpu, c.peakMiB[worker] = c.cpu+usage.CPU, max(c.peakMiB[worker], usage.PeakMiB)
	for _, entry := range c.running[worker].Log() {
		if entry.Msg == "finished a task" {
			kind := entry.Task
			if match := taskName.FindStringSubmatch(kind); match != nil {
				kind = match[1] + " of " + match[2]
			}
			c.tasks[kind] = append(c.tasks[kind], entry.Seconds)
		} else if entry.Level == "WARN" || entry.Level == "ERROR" {
			c.warnings = append(c.warnings, entry.Msg+": "+entry.Error)
		}
	}
	return err
}

// writing returns the table in which a worker has an unfinished file, if any.
func (c *crew) writing(worker int) (archive.Table, bool) {
	for _, path := range c.running[worker].OpenFiles() {
		if strings.HasSuffix(path, ".partial") {
			return archive.Table(filepath.Base(filepath.Dir(filepath.Dir(path)))), true
		}
	}
	return "", false
}

func (c *crew) killAndRestart(ctx context.Context, worker int) error {
	err := c.account(worker)
	c.running[worker].Kill()
	return errors.Join(err, c.start(ctx, worker))
}

func (c *crew) alive() (failures error) {
	for _, daemon := range c.running {
		failures = errors.Join(failures, daemon.Alive())
	}
	return failures
}

func (c *crew) stop() (_ shift, failures error) {
	c.wall = time.Since(c.began)
	for worker := range workers {
		failures = errors.Join(failures, c.account(worker))
	}
	for _, daemon := range c.running {
		failures = errors.Join(failures, daemon.Stop())
	}
	return c.shift, failures
}
