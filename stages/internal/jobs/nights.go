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

// nightTask is the AutoFDO profiles of one night.
type nightTask struct {
	From   time.Time `json:"from"`
	Night  time.Time `json:"night"`
	Select string    `json:"select,omitempty"`
}

// publishNights has the profiles of each night that is due made, one night at a time. A new store starts with the latest.
func (l *leader) publishNights(ctx context.Context, done *progress) (changed bool, failure error) {
	settings := l.Settings
	if !settings.AutoFDO {
		return false, nil
	}
	newest := l.Now().UTC().Add(-settings.AutoFDOAt).Truncate(day).Add(settings.AutoFDOAt)
	missed := 1
	if !done.Time.IsZero() {
		missed = min(int((newest.Sub(done.Time)+day-1)/day), maxMissedNights)
	}
	// A night that fails is tried again, and does not hold up the later ones.
	for ; missed > 0 && ctx.Err() == nil; missed-- {
		night := newest.Add(-time.Duration(missed-1) * day)
		// Rows are hourly, and the hour that has begun counts.
		from := night.Add(-cmp.Or(settings.AutoFDOWindow, 7*day)).Truncate(time.Hour)
		if failure = cmp.Or(failure, l.execute(ctx, []task{{Night: &nightTask{from, night, settings.AutoFDOSelect}}})[0]); failure == nil {
			done.Time, changed = night, true
		}
	}
	return changed, failure
}

func (r *Runner) doNight(ctx context.Context, t nightTask) error {
	selection, err := selector.Parse(t.Select)
	if err != nil {
		return err
	}
	var results []nightly.Result
	err = archive.Recovering(ctx, r.Bucket, func() (err error) {
		results, err = nightly.Publish(ctx, r.Bucket, r.Symbolizer, nightly.Options{From: t.From, To: t.Night, Date: t.Night, Select: selection})
		return err
	})
	if len(results) > 0 {
		published := len(slices.DeleteFunc(slices.Clone(results), func(result nightly.Result) bool { return result.Key == "" }))
		r.Log.Info("made the AutoFDO profiles", "night", t.Night.Format(time.DateOnly), "published", published, "skipped", len(results)-published)
	}
	return err
}
