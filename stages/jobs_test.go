package stages

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// runJob commits what is queued and runs one job, on a new worker that knows only what the store says.
func (f *fleet) runJob(jobs Jobs, name string, run func(*Worker, context.Context, *progress) (bool, error)) (changed bool) {
	f.t.Helper()
	w, err := f.worker(f.bucket, WorkerOptions{Jobs: &jobs, StopOnError: true})
	testfleet.Must(f.t, err)
	testfleet.Must(f.t, w.workOn(ended(), 0))
	testfleet.Must(f.t, w.runJob(f.t.Context(), &job{name: name, run: func(ctx context.Context, done *progress) (_ bool, err error) {
		changed, err = run(w, ctx, done)
		return changed, err
	}}))
	return changed
}

func (f *fleet) pprofSamples(folder string) (total int64) {
	f.t.Helper()
	data, err := store.Read(f.t.Context(), f.bucket, folder+"cpu.pb.gz")
	testfleet.Must(f.t, err)
	parsed, err := profile.ParseData(data)
	testfleet.Must(f.t, err)
	for _, sample := range parsed.Sample {
		total += sample.Value[0]
	}
	return total
}

func daysAgo(n time.Duration) time.Time {
	return time.Now().UTC().Truncate(day).Add(-n*day + 12*time.Hour)
}

func TestEachHourGetsItsPprofAgainAfterLateData(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 10, daysAgo(3)), testfleet.Batch("b", 0, 7, daysAgo(2)))
	if !f.runJob(Jobs{}, "pprof", (*Worker).publishHours) || f.runJob(Jobs{}, "pprof", (*Worker).publishHours) {
		t.Error("the job should work once")
	}
	f.send(testfleet.Batch("a", 10, 5, daysAgo(3)))
	f.runJob(Jobs{}, "pprof", (*Worker).publishHours)
	got := []int64{f.pprofSamples(archive.PeriodPprof(daysAgo(3))), f.pprofSamples(archive.PeriodPprof(daysAgo(2))), f.pprofSamples(archive.LatestPprof)}
	if !slices.Equal(got, []int64{15, 7, 7}) {
		t.Errorf("the two hours and the latest have %d samples", got)
	}
}

func TestARollUpIsRedoneAfterLateData(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 10, daysAgo(2)), liveBatch("today", 0, 10))
	f.runJob(Jobs{}, "daily", (*Worker).rollUp)
	f.send(testfleet.Batch("a", 10, 5, daysAgo(2)))
	f.runJob(Jobs{}, "daily", (*Worker).rollUp)
	if again, err := archive.RollUp(t.Context(), f.bucket, daysAgo(2)); again || err != nil || len(f.keys("daily/")) != 1 {
		t.Errorf("rolled up %q; out of date: %v, %v", f.keys("daily/"), again, err)
	}
	f.runJob(Jobs{RetainMinutesFor: day}, "retention", (*Worker).retain)
	if keys := f.keys("samples/"); len(keys) != 1 {
		t.Errorf("minute files: %q", keys)
	}
	f.want(map[string]int64{"a": 15, "today": 10})
}

func TestRetentionDeletesOldDatesWithTheirMarks(t *testing.T) {
	f := newFleet(t, soleWorker)
	files := []*batch.Batch{fileBatch("old", 0, 10, daysAgo(30), true), fileBatch("middle", 0, 10, daysAgo(5), true), fileBatch("new", 0, 10, daysAgo(2), true)}
	f.send(files...)
	f.runJob(Jobs{}, "pprof", (*Worker).publishHours)
	f.runJob(Jobs{}, "daily", (*Worker).rollUp)
	f.runJob(Jobs{}, "retention", (*Worker).retain)
	f.want(map[string]int64{"old": 10, "middle": 10, "new": 10})

	f.runJob(Jobs{RetainFor: 7 * day}, "retention", (*Worker).retain)
	f.want(map[string]int64{"middle": 10, "new": 10})
	if all := strings.Join(f.keys(""), "\n"); strings.Contains(all, daysAgo(30).Format(time.DateOnly)) {
		t.Errorf("left:\n%s", all)
	}
	f.runJob(Jobs{RetainBytes: 1}, "retention", (*Worker).retain)
	f.want(map[string]int64{"new": 10})
	if seen := f.keys(ledger.SeenFolder); len(seen) != 1 {
		t.Errorf("marks: %q", seen)
	}

	f.send(files...)
	f.start(WorkerOptions{})()
	f.want(map[string]int64{"old": 10, "middle": 10, "new": 10})
}

func TestNightsAreCaughtUpOnce(t *testing.T) {
	f := newFleet(t, soleWorker)
	path, _ := exampleBinary(t)
	_, err := symbolize.Add(t.Context(), f.bucket, symbolize.Source{Path: path})
	testfleet.Must(t, err)
	_, err = ingest.ReadFile(t.Context(), testenv.Root("examples", "fleet", "arm64", "perf.data.zst"), ingest.Options{}, func(b *batch.Batch) error {
		b.Samples.TimeDeltas[0] = daysAgo(4).UnixMicro()
		return f.publisher.Publish(t.Context(), b)
	})
	testfleet.Must(t, err)
	jobs := Jobs{AutoFDO: true}
	f.runJob(jobs, "afdo", func(_ *Worker, _ context.Context, done *progress) (bool, error) {
		done.Time = daysAgo(3).Truncate(day)
		return true, nil
	})
	if !f.runJob(jobs, "afdo", (*Worker).publishNights) || f.runJob(jobs, "afdo", (*Worker).publishNights) {
		t.Error("the job should work once")
	}
	got, err := f.bucket.Folders(t.Context(), "afdo/")
	want := []string{daysAgo(2).Format(time.DateOnly), daysAgo(1).Format(time.DateOnly), daysAgo(0).Format(time.DateOnly), "latest"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("nights %q, want %q: %v", got, want, err)
	}
}

func TestAFastWorkerClockDeletesNothing(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 10, daysAgo(2)))
	f.runJob(Jobs{RetainFor: 7 * day}, "retention", func(w *Worker, ctx context.Context, done *progress) (bool, error) {
		w.now = func() time.Time { return time.Now().AddDate(1, 0, 0) }
		return w.retain(ctx, done)
	})
	f.want(map[string]int64{"a": 10})
}

func TestAnHourThatFailsHoldsUpNoOtherAndIsNamed(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 15, daysAgo(3)), testfleet.Batch("b", 0, 8, daysAgo(2)))
	// A file where the hour's folder belongs makes writing there fail.
	obstacle := strings.TrimSuffix(archive.PeriodPprof(daysAgo(3)), "/")
	testfleet.Must(t, store.Put(t.Context(), f.bucket, obstacle, nil))
	w, err := f.worker(f.bucket, WorkerOptions{Jobs: &Jobs{}, StopOnError: true})
	testfleet.Must(t, err)
	testfleet.Must(t, w.workOn(ended(), 0))
	pprof := &job{name: "pprof", run: w.publishHours}

	w.recordOutcome(t.Context(), pprof, w.runJob(t.Context(), pprof))
	if incidents := f.status().Incidents; f.pprofSamples(archive.LatestPprof) != 8 || incidents.Counts[failingJobIncident] != 1 || !strings.Contains(incidents.Latest[0].Cause, obstacle) {
		t.Errorf("%+v", incidents)
	}
	testfleet.Must(t, f.bucket.Delete(t.Context(), obstacle))
	w.recordOutcome(t.Context(), pprof, w.runJob(t.Context(), pprof))
	if incidents := f.status().Incidents; f.pprofSamples(archive.PeriodPprof(daysAgo(3))) != 15 || len(incidents.Counts) != 0 {
		t.Errorf("%+v", incidents)
	}
}
