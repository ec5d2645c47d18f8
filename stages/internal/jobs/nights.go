package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
)

// maxMissedNights bounds catching up.
const maxMissedNights = 7

// publishNights makes the profiles of each night that is due. A new store starts with the latest.
func (r *Runner) publishNights(ctx context.Context, done *progress) (changed bool, err error) {
	jobs := r.Settings
	if !jobs.AutoFDO {
		return false, nil
	}
	selection, err := selector.Parse(jobs.AutoFDOSelect)
	if err != nil {
		return false, err
	}
	latest := r.Now().UTC().Add(-jobs.AutoFDOAt).Truncate(day).Add(jobs.AutoFDOAt)
	missed := 1
	if !done.Time.IsZero() {
		missed = min(int((latest.Sub(done.Time)+day-1)/day), maxMissedNights)
	}
	// A night that fails is tried again, and does not hold up the later ones.
	var failure error
	for ; missed > 0 && ctx.Err() == nil; missed-- {
		night := latest.Add(-time.Duration(missed-1) * day)
		// Rows are hourly, and the hour that has begun counts.
		from := night.Add(-cmp.Or(jobs.AutoFDOWindow, 7*day)).Truncate(time.Hour)
		var results []nightly.Result
		err := archive.Recovering(ctx, r.Bucket, func() (err error) {
			results, err = nightly.Publish(ctx, r.Bucket, r.Symbolizer, nightly.Options{From: from, To: night, Date: night, Select: selection})
			return err
		})
		failure = cmp.Or(failure, err)
		published := slices.DeleteFunc(slices.Clone(results), func(result nightly.Result) bool { return result.Key == "" })
		if len(results) > 0 {
			r.Log.Info("made the AutoFDO profiles", "night", night.Format(time.DateOnly), "published", len(published), "skipped", len(results)-len(published))
		}
		if failure == nil {
			done.Time, changed = night, true
		}
	}
	return changed, failure
}
