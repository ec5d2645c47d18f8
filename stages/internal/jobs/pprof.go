package jobs

import (
	"cmp"
	"context"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
)

// publishHours writes the pprof of each hour that changed. The latest spans two, so that it is never thin.
func (r *Runner) publishHours(ctx context.Context, done *progress) (bool, error) {
	hours, err := r.newHours(ctx, done)
	if err != nil || len(hours) == 0 {
		return false, err
	}
	publish := func(from, to time.Time, folder string) error {
		return archive.Recovering(ctx, r.Bucket, func() error {
			_, err := maintain.PublishPprof(ctx, r.Bucket, from, to, folder, r.MemoryBytes)
			return err
		})
	}
	var failure error
	for _, hour := range hours {
		if err := publish(hour, hour.Add(time.Hour), maintain.PeriodPprof(hour)); err != nil {
			failure, done.Failed = cmp.Or(failure, err), append(done.Failed, hour)
		}
		if hour.After(done.Time) && hour.Before(r.Now().Add(time.Minute)) { // One fast clock must not hide the fleet.
			done.Time = hour
		}
	}
	if from, newest := done.Time.Add(-time.Hour), hours[len(hours)-1]; !newest.Before(from) {
		if err := publish(from, time.Time{}, maintain.LatestPprof); err != nil {
			failure, done.Failed = cmp.Or(failure, err), append(done.Failed, newest)
		}
	}
	return true, failure
}
