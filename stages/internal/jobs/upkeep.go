package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/symbolize"
)

// rollUp looks at every finished date once a day, and at once at those that got late data.
func (r *Runner) rollUp(ctx context.Context, done *progress) (bool, error) {
	dates, err := r.newHours(ctx, done)
	if err != nil {
		return false, err
	}
	// A day is finished once every worker has committed its last minute.
	today := r.Now().UTC().Add(-r.Flush - time.Minute).Truncate(day)
	if done.Time.Before(today) {
		if dates, err = archive.Dates(ctx, r.Bucket, archive.Samples); err != nil {
			return false, err
		}
	} else if len(dates) == 0 {
		return false, nil
	}
	for i := range dates {
		dates[i] = dates[i].Truncate(day)
	}
	var failure error
	for _, date := range slices.CompactFunc(dates, time.Time.Equal) {
		if date.Before(today) {
			wrote, err := maintain.RollUp(ctx, r.Bucket, date)
			if err != nil {
				failure, done.Failed = cmp.Or(failure, err), append(done.Failed, date)
			} else if wrote {
				r.Log.Info("rolled up", "date", date.Format(time.DateOnly))
			}
		}
	}
	done.Time = today
	return true, failure
}

// repairNames goes through the archive when the symbol store has gained a file.
func (r *Runner) repairNames(ctx context.Context, done *progress) (bool, error) {
	// A worker may go on for a moment without a new file, and then holds those rows until its next commit.
	settled := r.Now().Add(-r.Flush - 10*time.Second)
	files, err := symbolize.List(ctx, r.Bucket)
	var fresh []symbolize.Stored
	for _, file := range files {
		if file.Modified.After(done.Time) && file.Modified.Before(settled) {
			fresh = append(fresh, file)
			r.Symbolizer.Forget(file.BuildID) // It may remember that there was no such file.
		}
	}
	if err != nil || len(fresh) == 0 {
		return false, err
	}
	repaired, err := maintain.Repair(ctx, r.Bucket, r.Symbolizer)
	if err != nil {
		return false, err
	}
	if repaired.Files > 0 {
		r.Log.Info("added late names", "files", repaired.Files, "samples", repaired.Samples)
	}
	done.Time = slices.MaxFunc(fresh, func(a, b symbolize.Stored) int { return a.Modified.Compare(b.Modified) }).Modified
	return true, nil
}

func (r *Runner) retain(ctx context.Context, done *progress) (bool, error) {
	jobs := r.Settings
	if jobs.RetainFor <= 0 && jobs.RetainBytes <= 0 && jobs.RetainMinutesFor <= 0 {
		return false, nil
	}
	// Deleting cannot be undone, so the slower of two clocks decides.
	now := r.Now()
	if serverTime, err := r.Ledger.ServerTime(ctx); err == nil && !serverTime.IsZero() && serverTime.Before(now) {
		now = serverTime
	}
	retention := maintain.Retention{For: jobs.RetainFor, Bytes: jobs.RetainBytes, MinutesFor: jobs.RetainMinutesFor}
	freed, err := retention.Apply(ctx, r.Bucket, maintain.RetentionPass{
		Now: now, Settle: r.Ledger.Settle, Unfinished: done.Deleting,
		Begin: func(date string) {
			if date != done.Deleting {
				done.Deleting = date
				_ = r.saveProgress(ctx, "retention", done) // A full disk is when deleting matters most.
			}
		},
	})
	if freed > 0 {
		r.Log.Info("retention deleted old data", "bytes", freed)
	}
	return false, err
}

// sweep removes what killed writers and retention left in a local store.
func (r *Runner) sweep(context.Context, *progress) (bool, error) {
	if local, ok := r.Bucket.(store.Folder); ok {
		for _, folder := range append([]string{ledger.StagingFolder, ledger.SeenFolder, "symbols/", incident.Folder, jobsFolder}, maintain.DatedFolders...) {
			local.Sweep(folder, time.Now().Add(-time.Hour))
		}
	}
	return false, nil
}

// reviewIncidents closes the incidents that have been dealt with, or that nobody has met for a week.
func (r *Runner) reviewIncidents(ctx context.Context, _ *progress) (bool, error) {
	return false, errors.Join(archive.ReviewSetAside(ctx, r.Bucket), incident.Expire(ctx, r.Bucket, r.Now()))
}
