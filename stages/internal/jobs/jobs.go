// Package jobs owns the periodic work of a fleet. One worker at a time, the leader, looks at what is due
// and cuts it into small tasks, which every worker takes through NATS.
package jobs

import (
	"context"
	"log/slog"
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

// Job is work that the leader does again and again.
type Job struct {
	Name string
	// After a pass the job rests for restFactor times as long as that took, but within these bounds.
	shortestRest, longestRest time.Duration
	restFactor                time.Duration
	run                       func(context.Context) error
	health                    health
}

// Leader holds what the jobs remember while one worker leads.
type Leader struct {
	*Runner
	Jobs    []*Job
	execute Executor
	dates   *dateUpkeep
}

// NewLeader returns a leader that knows only what the store says.
func (r *Runner) NewLeader(execute Executor) *Leader {
	l := &Leader{Runner: r, execute: execute}
	l.dates = newDateUpkeep(l)
	l.Jobs = []*Job{
		{"symbols", 10 * time.Second, 10 * time.Minute, 20, l.dates.watchSymbols, health{}},
		{"commits", 5 * time.Second, time.Minute, 20, l.dates.watchCommits, health{}},
		{retentionJob, time.Minute, 6 * time.Hour, 20, l.resuming(retentionJob, l.retain), health{}},
		{pprofJob, 5 * time.Second, 10 * time.Minute, 60, l.resuming(pprofJob, l.publishHours), health{}},
		{afdoJob, 5 * time.Second, time.Hour, 20, l.resuming(afdoJob, l.publishNights), health{}},
		{regressionsJob, time.Minute, 6 * time.Hour, 20, l.resuming(regressionsJob, l.searchRegressions), health{}},
		{"sweep", time.Hour, 6 * time.Hour, 20, l.sweep, health{}},
		{"incidents", time.Minute, time.Hour, 20, l.reviewIncidents, health{}},
	}
	return l
}

// Lead plans the jobs until ctx ends. One worker of a fleet does so at a time, and it must [Runner.Serve] too.
func (r *Runner) Lead(ctx context.Context) {
	r.Log.Info("took the periodic jobs")
	l := r.NewLeader(newDispatcher(r.Ledger.JetStream().Conn()).run)
	var running sync.WaitGroup
	for _, j := range l.Jobs {
		running.Go(func() { l.repeat(ctx, j) })
	}
	l.dates.run(ctx)
	running.Wait()
}

func (l *Leader) repeat(ctx context.Context, j *Job) {
	for rest := time.Duration(0); wait.For(ctx, rest); {
		started := time.Now()
		err := l.Pass(ctx, j)
		rest = max(min(max(j.restFactor*time.Since(started), j.shortestRest), j.longestRest), j.health.retryAfter())
		if err != nil {
			rest = min(rest, longestRetry)
		}
	}
}

// Pass runs a job once, and records how that went.
func (l *Leader) Pass(ctx context.Context, j *Job) error {
	err := func() (err error) {
		defer catchPanic(&err)
		if err := l.Ledger.CheckStore(ctx); err != nil {
			return err
		}
		return j.run(ctx)
	}()
	if ctx.Err() == nil {
		l.Ran(j.Name, resultOf(err))
		l.recordOutcome(ctx, j.Name, &j.health, err)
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
