package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
)

const pprofJob = "pprof"

// pprofTask is the profile of one hour, or the latest, which reaches from the hour before on so that it is never thin.
type pprofTask struct {
	Hour   time.Time `json:"hour"`
	Latest bool      `json:"latest,omitempty"`
	// Commits tells the task from one that began before the last commit, and is still under way.
	Commits map[int]uint64 `json:"commits,omitempty"`
}

// publishHours has the pprof of each hour that changed written again.
func (l *Leader) publishHours(ctx context.Context, done *progress) (bool, error) {
	hours, err := l.newHours(ctx, done)
	if err != nil || len(hours) == 0 {
		return false, err
	}
	var tasks []Task
	for _, hour := range slices.Backward(hours) {
		tasks = append(tasks, Task{Pprof: &pprofTask{Hour: hour, Commits: done.Commits}})
		if hour.After(done.Time) && hour.Before(l.Now().Add(time.Minute)) { // One fast clock must not hide the fleet.
			done.Time = hour
		}
	}
	if !hours[len(hours)-1].Before(done.Time.Add(-time.Hour)) {
		tasks = slices.Insert(tasks, 0, Task{Pprof: &pprofTask{Hour: done.Time, Latest: true, Commits: done.Commits}})
	}
	results := l.execute(ctx, tasks)
	for i, err := range results {
		if err != nil && tasks[i].Pprof.Latest {
			done.Failed = append(done.Failed, hours[len(hours)-1])
		} else if err != nil {
			done.Failed = append(done.Failed, tasks[i].Pprof.Hour)
		}
	}
	return true, cmp.Or(results...)
}

func (r *Runner) doPprof(ctx context.Context, t pprofTask) error {
	from, to, folder := t.Hour, t.Hour.Add(time.Hour), maintain.PeriodPprof(t.Hour)
	if t.Latest {
		from, to, folder = t.Hour.Add(-time.Hour), time.Time{}, maintain.LatestPprof
	}
	return archive.Recovering(ctx, r.Bucket, func() error {
		_, err := maintain.PublishPprof(ctx, r.Bucket, from, to, folder, r.MemoryBytes)
		return err
	})
}
