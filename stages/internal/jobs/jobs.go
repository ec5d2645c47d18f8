// Package jobs owns the periodic work of a fleet: when each job runs, and how far it has got.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	day = 24 * time.Hour

	// A job rests this many times as long as it has just worked, so it never takes more than a twentieth of a core.
	restFactor = 20
)

type job struct {
	name  string
	every time.Duration
	// run reports whether it changed the progress.
	run func(context.Context, *progress) (bool, error)
	due time.Time
	// healthy is set while the job is known to have no open incident.
	healthy bool
}

const failingJobIncident incident.Kind = "job-failing"

// Settings has the fields of stages.Jobs, which describes them.
type Settings struct {
	AutoFDO          bool
	AutoFDOAt        time.Duration
	AutoFDOWindow    time.Duration
	AutoFDOSelect    string
	RetainFor        time.Duration
	RetainBytes      int64
	RetainMinutesFor time.Duration
}

// Runner runs the jobs for one worker. All fields are required.
type Runner struct {
	Settings   Settings
	Bucket     store.Bucket
	Ledger     *ledger.Ledger
	Symbolizer *symbolize.Symbolizer
	// Flush is the longest that a worker holds a batch before it commits.
	Flush       time.Duration
	MemoryBytes int64
	Log         *slog.Logger
	Now         func() time.Time
	// Ran is told the result of each pass: ok or error.
	Ran func(job, result string)
}

// jobs returns every job, repair first.
func (r *Runner) jobs() []*job {
	return []*job{
		{name: "repair", every: 10 * time.Second, run: r.repairNames},
		{name: "retention", every: time.Minute, run: r.retain},
		{name: "pprof", every: 5 * time.Second, run: r.publishHours},
		{name: "daily", every: 5 * time.Second, run: r.rollUp},
		{name: "afdo", every: 5 * time.Second, run: r.publishNights},
		{name: "sweep", every: time.Hour, run: r.sweep},
		{name: "incidents", every: time.Minute, run: r.reviewIncidents},
	}
}

// Lead runs the jobs until ctx ends. One worker of a fleet does so at a time.
func (r *Runner) Lead(ctx context.Context) {
	r.Log.Info("took the periodic jobs")
	jobs := r.jobs()
	var repair sync.WaitGroup
	// Retention must not run beside a job that writes under a date. Repair may take long, and guards against it itself.
	repair.Go(func() { r.runOneAtATime(ctx, jobs[0]) })
	r.runOneAtATime(ctx, jobs[1:]...)
	repair.Wait()
}

// RunOnce makes one pass of the named job now.
func (r *Runner) RunOnce(ctx context.Context, name string) error {
	for _, j := range r.jobs() {
		if j.name == name {
			err := r.runJob(ctx, j)
			r.recordOutcome(ctx, j, err)
			return err
		}
	}
	return fmt.Errorf("there is no job %q", name)
}

func (r *Runner) runOneAtATime(ctx context.Context, jobs ...*job) {
	for {
		next := slices.MinFunc(jobs, func(a, b *job) int { return a.due.Compare(b.due) })
		select {
		case <-time.After(time.Until(next.due)):
		case <-ctx.Done():
			return
		}
		started := time.Now()
		err := r.runJob(ctx, next)
		if ctx.Err() != nil {
			return
		}
		rest, result := max(next.every, min(restFactor*time.Since(started), 6*time.Hour)), "ok"
		if err != nil {
			rest, result = min(max(rest, 15*time.Second), 10*time.Minute), "error"
			r.Log.Warn("a periodic job failed, and will be tried again", "job", next.name, "error", err)
		}
		r.recordOutcome(ctx, next, err)
		r.Ran(next.name, result)
		next.due = time.Now().Add(rest)
	}
}

// recordOutcome keeps an incident open for as long as a job fails.
func (r *Runner) recordOutcome(ctx context.Context, j *job, failure error) {
	if failure != nil {
		j.healthy = false
		_ = incident.Report(ctx, r.Bucket, incident.Incident{ // The store may be what fails. The log has the cause too.
			Kind: failingJobIncident, Subject: j.name, Cause: failure.Error(), Remedy: "The job is tried again by itself, and the other jobs go on.",
		})
	} else if !j.healthy {
		j.healthy = incident.Clear(ctx, r.Bucket, failingJobIncident, j.name) == nil
	}
}

func (r *Runner) runJob(ctx context.Context, j *job) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // Counting must go on whatever a job meets.
			err = fmt.Errorf("a fault in fleetprof, please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	if err := r.Ledger.CheckStore(ctx); err != nil {
		return err
	}
	done, err := r.loadProgress(ctx, j.name)
	if err != nil {
		return err
	}
	changed, err := j.run(ctx, done)
	if changed {
		err = errors.Join(err, r.saveProgress(ctx, j.name, done))
	}
	return err
}
