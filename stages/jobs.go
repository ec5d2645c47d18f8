package stages

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Jobs configure the periodic work, which one worker of a fleet does at a time. With the zero
// value it publishes a pprof for each hour, rolls up each finished day, and repairs names when symbols come late.
type Jobs struct {
	// AutoFDO turns the nightly profiles on. They are made AutoFDOAt after midnight UTC.
	AutoFDO   bool
	AutoFDOAt time.Duration
	// AutoFDOWindow is how far back a night's samples reach. The default is 7 days.
	AutoFDOWindow time.Duration
	// AutoFDOSelect, such as {service="api"}, chooses the samples.
	AutoFDOSelect string

	// Retention deletes whole dates: those older than RetainFor, then the oldest until
	// the dated files fit in RetainBytes. Zero keeps everything.
	RetainFor   time.Duration
	RetainBytes int64
	// RetainMinutesFor, if set, leaves older dates only in the daily table.
	RetainMinutesFor time.Duration
}

const (
	day = 24 * time.Hour

	jobsFolder  = "_jobs/"
	jobsVersion = 1
	// A job rests this many times as long as it has just worked, so it never takes more than a twentieth of a core.
	restFactor = 20
	// maxMissedNights bounds catching up.
	maxMissedNights = 7
)

// progress is what a job has done, kept in the store so that any worker can go on from it.
type progress struct {
	Version int `json:"version"`
	// Commits holds the last commit of each shard that has been dealt with.
	Commits map[int]uint64 `json:"commits,omitempty"`
	// Time is the latest hour, night or symbol file that has been dealt with.
	Time time.Time `json:"time,omitzero"`
	// Failed holds the hours whose work failed, and is still to be done.
	Failed []time.Time `json:"failed,omitempty"`
	// Deleting is the date that retention has begun to delete.
	Deleting string `json:"deleting,omitempty"`
}

type job struct {
	name  string
	every time.Duration
	// run reports whether it changed the progress.
	run func(context.Context, *progress) (bool, error)
	due time.Time
	// healthy is set while the job is known to have no open incident.
	healthy bool
}

const failingJobIncident incident.Kind = "job-failing"

func (w *Worker) runJobs(ctx context.Context) {
	w.log.Info("took the periodic jobs")
	var lanes sync.WaitGroup
	// Retention must not run beside a job that writes under a date. Repair may take long, and guards against it itself.
	lanes.Go(func() { w.runInTurn(ctx, &job{name: "repair", every: 10 * time.Second, run: w.repairNames}) })
	w.runInTurn(ctx,
		&job{name: "retention", every: time.Minute, run: w.retain},
		&job{name: "pprof", every: 5 * time.Second, run: w.publishHours},
		&job{name: "daily", every: 5 * time.Second, run: w.rollUp},
		&job{name: "afdo", every: 5 * time.Second, run: w.publishNights},
		&job{name: "sweep", every: time.Hour, run: w.sweep},
		&job{name: "incidents", every: time.Minute, run: w.reviewIncidents},
	)
	lanes.Wait()
}

func (w *Worker) runInTurn(ctx context.Context, jobs ...*job) {
	for {
		next := slices.MinFunc(jobs, func(a, b *job) int { return a.due.Compare(b.due) })
		if !sleep(ctx, time.Until(next.due)) {
			return
		}
		started := time.Now()
		err := w.runJob(ctx, next)
		if ctx.Err() != nil {
			return
		}
		rest, result := max(next.every, min(restFactor*time.Since(started), 6*time.Hour)), "ok"
		if err != nil {
			rest, result = min(max(rest, 15*time.Second), 10*time.Minute), "error"
			w.log.Warn("a periodic job failed, and will be tried again", "job", next.name, "error", err)
		}
		w.recordOutcome(ctx, next, err)
		w.metrics.jobs.WithLabelValues(next.name, result).Inc()
		next.due = time.Now().Add(rest)
	}
}

// recordOutcome keeps an incident open for as long as a job fails.
func (w *Worker) recordOutcome(ctx context.Context, j *job, failure error) {
	if failure != nil {
		j.healthy = false
		_ = incident.Report(ctx, w.bucket, incident.Incident{ // The store may be what fails. The log has the cause too.
			Kind: failingJobIncident, Subject: j.name, Cause: failure.Error(), Remedy: "The job is tried again by itself, and the other jobs go on.",
		})
	} else if !j.healthy {
		j.healthy = incident.Clear(ctx, w.bucket, failingJobIncident, j.name) == nil
	}
}

func (w *Worker) runJob(ctx context.Context, j *job) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // Counting must go on whatever a job meets.
			err = fmt.Errorf("a fault in fleetprof, please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	if err := w.ledger.CheckStore(ctx); err != nil {
		return err
	}
	done, err := w.loadProgress(ctx, j.name)
	if err != nil {
		return err
	}
	changed, err := j.run(ctx, done)
	if changed {
		err = errors.Join(err, w.saveProgress(ctx, j.name, done))
	}
	return err
}

func progressKey(job string) string { return jobsFolder + job + ".json" }

func (w *Worker) loadProgress(ctx context.Context, job string) (*progress, error) {
	data, err := store.Read(ctx, w.bucket, progressKey(job))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	done := new(progress)
	_ = json.Unmarshal(data, done) // Without its progress a job only repeats work.
	if done.Version > jobsVersion {
		return nil, fmt.Errorf("%s has version %d, and this release reads up to %d; upgrade fleetprof", w.bucket.Location(progressKey(job)), done.Version, jobsVersion)
	}
	if done.Commits == nil {
		done.Commits = map[int]uint64{}
	}
	if done.Time.After(w.now().Add(time.Hour)) { // A worker with a fast clock wrote it, and the job would rest until then.
		done.Time = time.Time{}
	}
	return done, nil
}

func (w *Worker) saveProgress(ctx context.Context, job string, done *progress) error {
	done.Version = jobsVersion
	data, err := json.Marshal(done)
	if err != nil {
		return err
	}
	return store.Put(ctx, w.bucket, progressKey(job), data)
}

// newHours returns, in order, the hours that gained visible samples since the job's last pass or that failed in it, and moves its progress on.
func (w *Worker) newHours(ctx context.Context, done *progress) (hours []time.Time, err error) {
	status, err := w.ledger.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, shard := range status.Shards {
		if done.Commits[shard.Shard] > shard.Commits { // The store's commits have been restored from an older copy.
			done.Commits[shard.Shard] = 0
		}
		if shard.Visible {
			hours = append(hours, shard.HoursSince(done.Commits[shard.Shard])...)
			done.Commits[shard.Shard] = shard.Commits
		}
	}
	hours, done.Failed = append(hours, done.Failed...), nil
	slices.SortFunc(hours, time.Time.Compare)
	return slices.CompactFunc(hours, time.Time.Equal), nil
}

// publishHours writes the pprof of each hour that changed. The latest spans two, so that it is never thin.
func (w *Worker) publishHours(ctx context.Context, done *progress) (bool, error) {
	hours, err := w.newHours(ctx, done)
	if err != nil || len(hours) == 0 {
		return false, err
	}
	publish := func(from, to time.Time, folder string) error {
		return archive.Recovering(ctx, w.bucket, func() error {
			_, err := archive.PublishPprof(ctx, w.bucket, from, to, folder, w.jobMemory())
			return err
		})
	}
	var failure error
	for _, hour := range hours {
		if err := publish(hour, hour.Add(time.Hour), archive.PeriodPprof(hour)); err != nil {
			failure, done.Failed = cmp.Or(failure, err), append(done.Failed, hour)
		}
		if hour.After(done.Time) && hour.Before(w.now().Add(time.Minute)) { // One fast clock must not hide the fleet.
			done.Time = hour
		}
	}
	if from, newest := done.Time.Add(-time.Hour), hours[len(hours)-1]; !newest.Before(from) {
		if err := publish(from, time.Time{}, archive.LatestPprof); err != nil {
			failure, done.Failed = cmp.Or(failure, err), append(done.Failed, newest)
		}
	}
	return true, failure
}

// rollUp looks at every finished date once a day, and at once at those that got late data.
func (w *Worker) rollUp(ctx context.Context, done *progress) (bool, error) {
	dates, err := w.newHours(ctx, done)
	if err != nil {
		return false, err
	}
	// A day is finished once every worker has committed its last minute.
	today := w.now().UTC().Add(-w.options.Flush - time.Minute).Truncate(day)
	if done.Time.Before(today) {
		if dates, err = archive.Dates(ctx, w.bucket, archive.Samples); err != nil {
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
			wrote, err := archive.RollUp(ctx, w.bucket, date)
			if err != nil {
				failure, done.Failed = cmp.Or(failure, err), append(done.Failed, date)
			} else if wrote {
				w.log.Info("rolled up", "date", date.Format(time.DateOnly))
			}
		}
	}
	done.Time = today
	return true, failure
}

// publishNights makes the profiles of each night that is due. A new store starts with the latest.
func (w *Worker) publishNights(ctx context.Context, done *progress) (changed bool, err error) {
	jobs := w.options.Jobs
	if !jobs.AutoFDO {
		return false, nil
	}
	selection, err := selector.Parse(jobs.AutoFDOSelect)
	if err != nil {
		return false, err
	}
	latest := w.now().UTC().Add(-jobs.AutoFDOAt).Truncate(day).Add(jobs.AutoFDOAt)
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
		err := archive.Recovering(ctx, w.bucket, func() (err error) {
			results, err = nightly.Publish(ctx, w.bucket, w.options.Symbolizer, nightly.Options{From: from, To: night, Date: night, Select: selection})
			return err
		})
		failure = cmp.Or(failure, err)
		published := slices.DeleteFunc(slices.Clone(results), func(result nightly.Result) bool { return result.Key == "" })
		if len(results) > 0 {
			w.log.Info("made the AutoFDO profiles", "night", night.Format(time.DateOnly), "published", len(published), "skipped", len(results)-len(published))
		}
		if failure == nil {
			done.Time, changed = night, true
		}
	}
	return changed, failure
}

// repairNames goes through the archive when the symbol store has gained a file.
func (w *Worker) repairNames(ctx context.Context, done *progress) (bool, error) {
	// A worker may go on for a moment without a new file, and then holds those rows until its next commit.
	settled := w.now().Add(-w.options.Flush - 10*time.Second)
	files, err := symbolize.List(ctx, w.bucket)
	var fresh []symbolize.Stored
	for _, file := range files {
		if file.Modified.After(done.Time) && file.Modified.Before(settled) {
			fresh = append(fresh, file)
			w.options.Symbolizer.Forget(file.BuildID) // It may remember that there was no such file.
		}
	}
	if err != nil || len(fresh) == 0 {
		return false, err
	}
	repaired, err := archive.Repair(ctx, w.bucket, w.options.Symbolizer)
	if err != nil {
		return false, err
	}
	if repaired.Files > 0 {
		w.log.Info("added late names", "files", repaired.Files, "samples", repaired.Samples)
	}
	done.Time = slices.MaxFunc(fresh, func(a, b symbolize.Stored) int { return a.Modified.Compare(b.Modified) }).Modified
	return true, nil
}

func (w *Worker) retain(ctx context.Context, done *progress) (bool, error) {
	jobs := w.options.Jobs
	if jobs.RetainFor <= 0 && jobs.RetainBytes <= 0 && jobs.RetainMinutesFor <= 0 {
		return false, nil
	}
	// Deleting cannot be undone, so the slower of two clocks decides.
	now := w.now()
	if serverTime, err := w.ledger.ServerTime(ctx); err == nil && !serverTime.IsZero() && serverTime.Before(now) {
		now = serverTime
	}
	retention := archive.Retention{For: jobs.RetainFor, Bytes: jobs.RetainBytes, MinutesFor: jobs.RetainMinutesFor}
	freed, err := retention.Apply(ctx, w.bucket, archive.RetentionPass{
		Now: now, Settle: w.ledger.Settle, Unfinished: done.Deleting,
		Begin: func(date string) {
			if date != done.Deleting {
				done.Deleting = date
				_ = w.saveProgress(ctx, "retention", done) // A full disk is when deleting matters most.
			}
		},
	})
	if freed > 0 {
		w.log.Info("retention deleted old data", "bytes", freed)
	}
	return false, err
}

// sweep removes what killed writers and retention left in a local store.
func (w *Worker) sweep(context.Context, *progress) (bool, error) {
	if local, ok := w.bucket.(store.Folder); ok {
		for _, folder := range append([]string{ledger.StagingFolder, ledger.SeenFolder, "symbols/", incident.Folder, jobsFolder}, archive.DatedFolders...) {
			local.Sweep(folder, time.Now().Add(-time.Hour))
		}
	}
	return false, nil
}

// reviewIncidents closes the incidents that have been dealt with, or that nobody has met for a week.
func (w *Worker) reviewIncidents(ctx context.Context, _ *progress) (bool, error) {
	return false, errors.Join(archive.ReviewSetAside(ctx, w.bucket), incident.Expire(ctx, w.bucket, w.now()))
}
