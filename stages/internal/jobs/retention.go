package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

const retentionJob = "retention"

// forgetEvery is how often the marks of files are gone through, even if no date has been deleted.
const forgetEvery = 6 * time.Hour

func (r *Runner) retention() maintain.Retention {
	s := r.Settings
	return maintain.Retention{For: s.RetainFor, Bytes: s.RetainBytes, MinutesFor: s.RetainMinutesFor, HourlyFor: s.RetainHourlyFor, CodeFor: s.RetainCodeFor}
}

// cautiousNow returns the time by the slower of two clocks, since deleting cannot be undone.
func (r *Runner) cautiousNow(ctx context.Context) time.Time {
	now := r.Now()
	if serverTime, err := r.Ledger.ServerTime(ctx); err == nil && !serverTime.IsZero() && serverTime.Before(now) {
		return serverTime
	}
	return now
}

// retain deletes whole dates. The leader does that itself, so that it needs neither a free worker nor free space.
func (r *Runner) retain(ctx context.Context, done *progress) (bool, error) {
	if r.Settings.RetainFor <= 0 && r.Settings.RetainBytes <= 0 {
		return false, nil
	}
	now := r.cautiousNow(ctx)
	forget := now.Sub(done.Time) > forgetEvery
	freed, err := r.retention().Apply(ctx, r.Bucket, maintain.RetentionPass{
		Now: now, Settle: r.Ledger.Settle, Unfinished: done.Deleting, Forget: forget,
		Begin: func(date string) {
			if date != done.Deleting {
				done.Deleting = date
				_ = r.saveProgress(ctx, retentionJob, done) // A full disk is when deleting matters most.
			}
		},
	})
	if freed > 0 {
		r.Log.Info("retention deleted old data", "bytes", freed)
	}
	done.Time = now
	return forget && err == nil, err
}

// sweep removes what killed writers and retention left in a local store.
func (r *Runner) sweep(context.Context) error {
	if local, ok := r.Bucket.(store.Folder); ok {
		for _, folder := range append([]string{ledger.StagingFolder, ledger.SeenFolder, ledger.MarksFolder, "symbols/", incident.Folder, jobsFolder, regression.Folder}, maintain.DatedFolders...) {
			local.Sweep(folder, time.Now().Add(-time.Hour))
		}
	}
	return nil
}

// reviewIncidents closes the incidents that have been dealt with, or that nobody has met for a week.
func (r *Runner) reviewIncidents(ctx context.Context) error {
	return errors.Join(archive.ReviewSetAside(ctx, r.Bucket), incident.Expire(ctx, r.Bucket, r.Now()))
}
