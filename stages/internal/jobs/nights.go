package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
)

const (
	afdoJob = "afdo"
	// maxMissedNights bounds catching up, and how long a binary that fails is tried again.
	maxMissedNights = 7
	// binariesPerSave is the most that a new leader does a second time.
	binariesPerSave = 32
)

// night is the rows that one night's AutoFDO profiles are made from.
type night struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Select string    `json:"select,omitempty"`
}

// openNight is a night that has begun, with the binaries that it has still to publish.
type openNight struct {
	night
	Surveyed bool             `json:"surveyed,omitempty"`
	Left     []nightly.Binary `json:"left,omitempty"`
}

// afdoTask is one binary's profiles of one night.
type afdoTask struct {
	night
	Binary nightly.Binary `json:"binary"`
}

func (n night) options() (nightly.Options, error) {
	selection, err := selector.Parse(n.Select)
	return nightly.Options{From: n.From, To: n.To, Date: n.To, Select: selection}, err
}

// publishNights has the profiles of each night that is due made, one night at a time. A new store starts with the latest.
// What fails stays open, and holds up neither other binaries nor later nights.
func (l *Leader) publishNights(ctx context.Context, done *progress) (changed bool, failure error) {
	settings := l.Settings
	if !settings.AutoFDO {
		return false, nil
	}
	newest := l.Now().UTC().Add(-settings.AutoFDOAt).Truncate(day).Add(settings.AutoFDOAt)
	missed := 1
	if !done.Time.IsZero() {
		missed = min(int((newest.Sub(done.Time)+day-1)/day), maxMissedNights)
	}
	for ; missed > 0; missed-- {
		done.Time = newest.Add(-time.Duration(missed-1) * day)
		// Rows are hourly, and the hour that has begun counts.
		from := done.Time.Add(-cmp.Or(settings.AutoFDOWindow, 7*day)).Truncate(time.Hour)
		done.Nights = append(done.Nights, openNight{night: night{from, done.Time, settings.AutoFDOSelect}})
	}
	changed = len(done.Nights) > 0
	done.Nights = slices.DeleteFunc(done.Nights, func(n openNight) bool {
		return n.To.After(newest.Add(day)) || newest.Sub(n.To) >= maxMissedNights*day
	})
	for i := range done.Nights {
		failure = cmp.Or(failure, l.publishNight(ctx, &done.Nights[i], func() error { return l.saveProgress(ctx, afdoJob, done) }))
	}
	done.Nights = slices.DeleteFunc(done.Nights, func(n openNight) bool { return n.Surveyed && len(n.Left) == 0 })
	return changed, failure
}

// publishNight offers a task for each binary that a night has left, and saves how far it has got as it goes.
func (l *Leader) publishNight(ctx context.Context, n *openNight, save func() error) (failure error) {
	if !n.Surveyed {
		options, err := n.options()
		if err != nil {
			return err
		}
		err = archive.Recovering(ctx, l.Bucket, func() (err error) {
			n.Left, err = nightly.Survey(ctx, l.Bucket, options)
			return err
		})
		if err != nil {
			return err
		}
		n.Surveyed = true
	}
	// Those that fail go to the back.
	for untried := len(n.Left); untried > 0; untried -= binariesPerSave {
		if err := cmp.Or(ctx.Err(), save()); err != nil {
			return err
		}
		tasks := make([]Task, min(untried, binariesPerSave))
		for i := range tasks {
			tasks[i].AutoFDO = &afdoTask{n.night, n.Left[i]}
		}
		n.Left = n.Left[len(tasks):]
		for i, err := range l.execute(ctx, tasks) {
			if err != nil {
				n.Left, failure = append(n.Left, tasks[i].AutoFDO.Binary), cmp.Or(failure, err)
			}
		}
	}
	return failure
}

func (r *Runner) doAutoFDO(ctx context.Context, t afdoTask) error {
	options, err := t.options()
	if err != nil {
		return err
	}
	options.Only = &t.Binary
	var results []nightly.Result
	err = archive.Recovering(ctx, r.Bucket, func() (err error) {
		results, err = nightly.Publish(ctx, r.Bucket, r.Symbolizer, options)
		return err
	})
	if err != nil {
		return fmt.Errorf("%q in the night of %s: %w", t.Binary.Name, t.To.Format(time.DateOnly), err)
	}
	for _, result := range results {
		if result.Key != "" {
			r.Log.Info("made an AutoFDO profile", "night", t.To.Format(time.DateOnly), "key", result.Key)
		} else {
			r.Log.Debug("made no AutoFDO profile", "night", t.To.Format(time.DateOnly), "binary", result.Binary, "reason", result.Reason)
		}
	}
	return nil
}
