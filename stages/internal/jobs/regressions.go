package jobs

import (
	"context"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/regression"
)

const (
	regressionsJob = "regressions"
	// searchEvery is the width of a bin of the search, before which little can have changed.
	searchEvery = 30 * time.Minute
)

// regressionsTask is a search of the days before a time.
type regressionsTask struct {
	Now time.Time `json:"now"`
}

// searchRegressions has the store's findings made again, if samples have come since the last search.
func (l *Leader) searchRegressions(ctx context.Context, done *progress) (bool, error) {
	now := l.Now()
	if now.Sub(done.Time) < searchEvery {
		return false, nil
	}
	hours, err := l.newHours(ctx, done)
	if err != nil || len(hours) == 0 {
		return false, err
	}
	done.Time = now
	err = l.execute(ctx, []Task{{Regressions: &regressionsTask{now}}})[0]
	return err == nil, err
}

func (r *Runner) doRegressions(ctx context.Context, t regressionsTask) error {
	return archive.Recovering(ctx, r.Bucket, func() error { return regression.Refresh(ctx, r.Bucket, t.Now, r.MemoryBytes) })
}
