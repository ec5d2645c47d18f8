// Package jobs owns the periodic work of a fleet. One worker at a time, the leader, looks at what is due
// and cuts it into small tasks, which every worker takes through NATS.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/stages/internal/wait"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	day = 24 * time.Hour

	// A job that failed is tried again after firstRetry, and then twice as late each time, up to longestRetry.
	firstRetry   = 15 * time.Second
	longestRetry = 10 * time.Minute

	failingJobIncident incident.Kind = "job-failing"
)

// Settings has the fields of stages.Jobs, which describes them.
type Settings struct {
	AutoFDO          bool
	AutoFDOAt        time.Duration
	AutoFDOWindow    time.Duration
	AutoFDOSelect    string
	RetainFor        time.Duration
	RetainBytes      int64
	RetainMinutesFor time.Duration
	RetainHourlyFor  time.Duration
	RetainCodeFor    time.Duration
}

// Runner runs the jobs for one worker. All fields but PartRows are required.
type Runner struct {
	Settings   Settings
	Bucket     store.Bucket
	Ledger     *ledger.Ledger
	Symbolizer *symbolize.Symbolizer
	// Flush is the longest that a worker holds a batch before it commits.
	Flush time.Duration
	// MemoryBytes is what one task may hold.
	MemoryBytes int64
	// PartRows, if set, replaces the usual size of a roll-up's parts.
	PartRows int64
	Log      *slog.Logger
	Now      func() time.Time
	// Ran is told the result of each pass of a job, and of each task of upkeep: ok or error.
	Ran func(name, result string)
}

// job is work that the leader does again and again.
type job struct {
	name string
	// After a pass the job rests for restFactor times as long as that took, but within these bounds.
	shortestRest, longestRest time.Duration
	restFactor                time.Duration
	// run reports whether it changed the progress.
	run func(context.Context, *progress) (bool, error)
}

// leader holds what the jobs remember while one worker leads.
type leader struct {
	*Runner
	execute executor
	dates   *dateUpkeep
}

func (r *Runner) newLeader(execute executor) *leader {
	l := &leader{Runner: r, execute: execute}
	l.dates = newDateUpkeep(l)
	return l
}

func (l *leader) jobs() []job {
	return []job{
		{"symbols", 10 * time.Second, 10 * time.Minute, 20, l.dates.watchSymbols},
		{"commits", 5 * time.Second, time.Minute, 20, l.dates.watchCommits},
		{"retention", time.Minute, 6 * time.Hour, 20, l.retain},
		{"pprof", 5 * time.Second, 10 * time.Minute, 60, l.publishHours},
		{"afdo", 5 * time.Second, time.Hour, 20, l.publishNights},
		{"sweep", time.Hour, 6 * time.Hour, 20, l.sweep},
		{"incidents", time.Minute, time.Hour, 20, l.reviewIncidents},
	}
}

// Lead plans the jobs until ctx ends. One worker of a fleet does so at a time, and it must [Runner.Serve] too.
func (r *Runner) Lead(ctx context.Context) {
	r.Log.Info("took the periodic jobs")
	l := r.newLeader(newDispatcher(r.Ledger.JetStream().Conn()).run)
	var running sync.WaitGroup
	for _, j := range l.jobs() {
		running.Go(func() { l.repeat(ctx, j) })
	}
	l.dates.run(ctx)
	running.Wait()
}

// RunOnce makes one pass of the named job in this process. The name "upkeep" stands for all that is due on every date.
func (r *Runner) RunOnce(ctx context.Context, name string) error {
	l := r.newLeader(r.runHere)
	if name == "upkeep" {
		return errors.Join(l.passOnce(ctx, "symbols", "commits"), l.dates.runDueOnce(ctx))
	}
	return l.passOnce(ctx, name)
}

func (l *leader) passOnce(ctx context.Context, names ...string) (failures error) {
	found := 0
	for _, j := range l.jobs() {
		if slices.Contains(names, j.name) {
			err := l.pass(ctx, j)
			l.recordOutcome(ctx, j.name, new(health), err)
			failures, found = errors.Join(failures, err), found+1
		}
	}
	if found < len(names) {
		return fmt.Errorf("there is no job %q", names)
	}
	return failures
}

func (l *leader) repeat(ctx context.Context, j job) {
	var state health
	for rest := time.Duration(0); wait.For(ctx, rest); {
		started := time.Now()
		err := l.pass(ctx, j)
		if ctx.Err() != nil {
			return
		}
		l.Ran(j.name, resultOf(err))
		l.recordOutcome(ctx, j.name, &state, err)
		rest = max(min(max(j.restFactor*time.Since(started), j.shortestRest), j.longestRest), state.retryAfter())
		if err != nil {
			rest = min(rest, longestRetry)
		}
	}
}

func (l *leader) pass(ctx context.Context, j job) (err error) {
	defer catchPanic(&err)
	if err := l.Ledger.CheckStore(ctx); err != nil {
		return err
	}
	done, err := l.loadProgress(ctx, j.name)
	if err != nil {
		return err
	}
	changed, err := j.run(ctx, done)
	if changed {
		err = errors.Join(err, l.saveProgress(ctx, j.name, done))
	}
	return err
}

// health is how a job has fared lately.
type health struct {
	failures int
	// cleared is set while the job is known to have no open incident.
	cleared bool
}

func (h *health) retryAfter() time.Duration {
	if h.failures == 0 {
		return 0
	}
	return min(firstRetry<<min(h.failures-1, 10), longestRetry)
}

// recordOutcome keeps an incident open for as long as a job fails.
func (r *Runner) recordOutcome(ctx context.Context, name string, state *health, failure error) {
	if failure == nil {
		state.failures, state.cleared = 0, state.cleared || incident.Clear(ctx, r.Bucket, failingJobIncident, name) == nil
		return
	}
	state.failures, state.cleared = state.failures+1, false
	r.Log.Warn("a periodic job failed, and will be tried again", "job", name, "error", failure)
	_ = incident.Report(ctx, r.Bucket, incident.Incident{ // The store may be what fails.
		Kind: failingJobIncident, Subject: name, Cause: failure.Error(), Remedy: "The job is tried again by itself, and the other jobs go on.",
	})
}
