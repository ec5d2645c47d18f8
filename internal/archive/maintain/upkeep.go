// Package maintain owns the work that keeps the archive cheap and current: indexing, roll-ups, repair, retention and published pprofs.
//
// The state of that work is in the store, so planning it is looking at a date and seeing what is missing.
// Each task is small, may be done twice or side by side with any other, and leaves every total as it was.
package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

const day = 24 * time.Hour

// Kind is what a task does.
type Kind string

// The kinds of task, in the order in which a date goes through them.
const (
	// Index enters files in their date's index.
	Index Kind = "index"
	// RollUp writes one part with all that is planned for it.
	RollUp Kind = "rollup"
	// Rename gives files the names that symbols which came late can supply.
	Rename Kind = "repair"
	// Thin deletes files whose rows a roll-up holds.
	Thin Kind = "thin"
)

// Task is a small piece of work on one date. It travels between workers as JSON.
type Task struct {
	Kind  Kind          `json:"kind"`
	Table archive.Table `json:"table"`
	Date  time.Time     `json:"date"`
	Keys  []string      `json:"keys"`

	// NameLag and NamedBefore tell [Index] which symbols a commit file has: those stored
	// that long before it, and in any case those before that time.
	NameLag     time.Duration `json:"name_lag,omitempty"`
	NamedBefore time.Time     `json:"named_before,omitzero"`
	// Symbols tells [Rename] when each build ID that matters last gained a file.
	Symbols map[string]time.Time `json:"symbols,omitempty"`
	// HeldBy tells [Thin] which roll-ups must hold the rows. The first is read back whole.
	HeldBy []archive.Table `json:"held_by,omitempty"`
}

func (t Task) String() string {
	if len(t.Keys) == 1 {
		return fmt.Sprintf("%s of %s", t.Kind, t.Keys[0])
	}
	return fmt.Sprintf("%s of %d files in %s", t.Kind, len(t.Keys), t.Table.Folder(t.Date))
}

// Policy is what planning needs to know beyond the store.
type Policy struct {
	Now time.Time
	// CommitLag is the longest that a worker holds a sample. An hour is closed once that has passed since its end.
	CommitLag time.Duration
	Retention Retention
	// Symbols holds when each build ID last gained a symbol file.
	Symbols map[string]time.Time
	// NamedBefore is the time up to which an earlier release has applied all symbols.
	NamedBefore time.Time
	// PartRows is about how many rows go into one hourly part. Zero means [DefaultPartRows].
	PartRows int64
}

// Outcome is what is left to know of a date after its upkeep.
type Outcome struct {
	// Again, unless zero, is when work that was put off is due.
	Again time.Time
	// BuildIDs are those for which new symbols would matter.
	BuildIDs []string
}

// KeepUp brings one date up to date. It plans one kind of task after another, and has run do each lot.
// A task that fails holds up nothing that can do without it.
func (p Policy) KeepUp(ctx context.Context, bucket store.Bucket, table archive.Table, date time.Time, run func(context.Context, []Task) error) (Outcome, error) {
	if isBefore(date.Add(day), p.Now, p.Retention.For) {
		return Outcome{}, nil
	}
	d := &datePlanner{Policy: p, bucket: bucket}
	steps := []func(context.Context) ([]Task, error){d.indexTasks, d.markDeleted}
	for _, rollUp := range table.RollUps() {
		steps = append(steps, func(ctx context.Context) ([]Task, error) { return d.rollUpTasks(ctx, rollUp) })
	}
	steps = append(steps, d.thinFileTasks, d.markDeleted, d.thinPartTasks, d.repairTasks)

	var failures error
	stale := true
	for _, step := range steps {
		var tasks []Task
		err := archive.Recovering(ctx, bucket, func() (err error) {
			if stale {
				if d.Listing, err = archive.List(ctx, bucket, table, date); err != nil {
					return err
				}
				d.listedIndex = d.Index
			}
			tasks, err = step(ctx)
			stale = err != nil || len(tasks) > 0
			return err
		})
		if err == nil && len(tasks) > 0 {
			err = run(ctx, tasks)
		}
		if failures = errors.Join(failures, err); d.Listing == nil || ctx.Err() != nil {
			return d.outcome, errors.Join(failures, ctx.Err())
		}
	}
	d.outcome.BuildIDs = d.Index.BuildIDs
	return d.outcome, failures
}

// datePlanner plans the tasks of one date from its listing.
type datePlanner struct {
	Policy
	*archive.Listing
	bucket  store.Bucket
	outcome Outcome
	// listedIndex is the index as the listing found it. Planning may move on to one that knows later commit files.
	listedIndex *archive.Index
}

func (d *datePlanner) task(kind Kind, keys ...string) Task {
	return Task{Kind: kind, Table: d.Table, Date: d.Date, Keys: keys}
}

func (d *datePlanner) putOff(until time.Time) {
	if d.outcome.Again.IsZero() || until.Before(d.outcome.Again) {
		d.outcome.Again = until
	}
}

// isBefore reports whether a time is at least an age ago. No age is never reached.
func isBefore(t, now time.Time, age time.Duration) bool { return age > 0 && !t.After(now.Add(-age)) }

// Runner does tasks.
type Runner struct {
	Bucket     store.Bucket
	Symbolizer *symbolize.Symbolizer
	// MemoryBytes bounds the rows that a task holds.
	MemoryBytes int64
	// Settle, which may be nil, finishes the commits that are under way. Their recovery would miss a file that was deleted before.
	Settle func(context.Context) error
}

// Run does one task.
func (r Runner) Run(ctx context.Context, task Task) error {
	if len(task.Keys) == 0 || slices.ContainsFunc(task.Keys, func(key string) bool { return !archive.IsTableFile(key) || archive.TableOf(key).Base() != task.Table }) {
		return fmt.Errorf("a task of the kind %q names files outside its table", task.Kind)
	}
	switch task.Kind {
	case Index:
		return r.index(ctx, task)
	case RollUp:
		return archive.Recovering(ctx, r.Bucket, func() error { return r.rollUp(ctx, task) })
	case Rename:
		return r.repair(ctx, task)
	case Thin:
		return archive.Recovering(ctx, r.Bucket, func() error { return r.thin(ctx, task) })
	default:
		return fmt.Errorf("this release knows no task of the kind %q; upgrade fleetprof", task.Kind)
	}
}
