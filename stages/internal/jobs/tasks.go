package jobs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/maintain"
)

const (
	taskVersion = 1
	// These limits are far above what a task takes. They free a worker from a store that answers ever more slowly.
	upkeepLimit  = 20 * time.Minute
	profileLimit = 6 * time.Hour
)

// A worker takes one task at a time from each queue, so that a night's profiles do not hold up the archive.
const (
	upkeepQueue  = "upkeep"
	profileQueue = "profiles"
)

// Task is one piece of work that any worker can do. One of its pointers is set.
type Task struct {
	Version     int              `json:"version"`
	Upkeep      *maintain.Task   `json:"upkeep,omitempty"`
	Pprof       *pprofTask       `json:"pprof,omitempty"`
	AutoFDO     *afdoTask        `json:"afdo,omitempty"`
	Regressions *regressionsTask `json:"regressions,omitempty"`
}

func (t Task) queue() string {
	if t.Upkeep != nil {
		return upkeepQueue
	}
	return profileQueue
}

// Do runs a task in this process.
func (r *Runner) Do(ctx context.Context, t Task) (err error) {
	defer catchPanic(&err)
	limit := profileLimit
	if t.queue() == upkeepQueue {
		limit = upkeepLimit
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the task took over %s", limit))
	defer cancel()
	if err := r.Ledger.CheckStore(ctx); err != nil {
		return err
	}
	switch {
	case t.Version > taskVersion:
		return fmt.Errorf("a task has version %d, and this worker takes up to %d; upgrade fleetprof", t.Version, taskVersion)
	case t.Upkeep != nil:
		return r.doUpkeep(ctx, *t.Upkeep)
	case t.Pprof != nil:
		return r.doPprof(ctx, *t.Pprof)
	case t.AutoFDO != nil:
		return r.doAutoFDO(ctx, *t.AutoFDO)
	case t.Regressions != nil:
		return r.doRegressions(ctx, *t.Regressions)
	default:
		return errors.New("this worker does not know the kind of task; upgrade fleetprof")
	}
}

func (r *Runner) doUpkeep(ctx context.Context, t maintain.Task) error {
	started := time.Now()
	err := maintain.Runner{Bucket: r.Bucket, Symbolizer: r.Symbolizer, MemoryBytes: r.MemoryBytes, Settle: r.Ledger.Settle}.Run(ctx, t)
	if ctx.Err() == nil {
		r.Ran(string(t.Kind), resultOf(err))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t, err)
	}
	log := r.Log.Info
	if t.Kind == maintain.Index { // There is one for each commit.
		log = r.Log.Debug
	}
	log("finished a task", "task", t.String(), "seconds", time.Since(started).Round(time.Millisecond).Seconds())
	return nil
}

// catchPanic turns a panic into an error, since counting must go on whatever a job meets.
func catchPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("a fault in fleetprof, please report it: %v\n%s", cause, debug.Stack())
	}
}

func resultOf(err error) string {
	if err != nil {
		return "error"
	}
	return "ok"
}
