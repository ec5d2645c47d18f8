package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/sinks"
	"github.com/fleetprof/fleetprof/stages/internal/jobs"
	"github.com/fleetprof/fleetprof/symbolize"
)

const day = 24 * time.Hour

// jobRunner commits what is queued, on a new worker that knows only what the store says.
func (f *fleet) jobRunner(settings Jobs) *jobs.Runner {
	f.t.Helper()
	w, err := f.worker(f.bucket, WorkerOptions{Jobs: &settings, StopOnError: true})
	testfleet.Must(f.t, err)
	testfleet.Must(f.t, w.workOn(ended(), 0))
	return w.jobRunner()
}

// runOnce makes one pass of the named job in this process. The name "upkeep" stands for all that is due on every date.
func runOnce(ctx context.Context, runner *jobs.Runner, name string) (failures error) {
	leader := runner.NewLeader(func(ctx context.Context, tasks []jobs.Task) (results []error) {
		for _, task := range tasks {
			results = append(results, runner.Do(ctx, task))
		}
		return results
	})
	names := []string{name}
	if name == "upkeep" {
		names = []string{"symbols", "commits"}
	}
	for _, name := range names {
		failures = errors.Join(failures, leader.Pass(ctx, jobNamed(leader, name)))
	}
	for _, keepUp := range leader.DueUpkeep(math.MaxInt) {
		failures = errors.Join(failures, keepUp(ctx))
	}
	return failures
}

func jobNamed(leader *jobs.Leader, name string) *jobs.Job {
	return leader.Jobs[slices.IndexFunc(leader.Jobs, func(job *jobs.Job) bool { return job.Name == name })]
}

// runJob runs one job, and reports whether it wrote anything.
func (f *fleet) runJob(settings Jobs, name string) (wrote bool) {
	f.t.Helper()
	runner := f.jobRunner(settings)
	before, err := store.All(f.t.Context(), f.bucket, "")
	testfleet.Must(f.t, err)
	testfleet.Must(f.t, runOnce(f.t.Context(), runner, name))
	after, err := store.All(f.t.Context(), f.bucket, "")
	testfleet.Must(f.t, err)
	return !slices.Equal(before, after)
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
	if !f.runJob(Jobs{}, "pprof") || f.runJob(Jobs{}, "pprof") {
		t.Error("the job should work once")
	}
	f.send(testfleet.Batch("a", 10, 5, daysAgo(3)))
	f.runJob(Jobs{}, "pprof")
	got := []int64{f.pprofSamples(maintain.PeriodPprof(daysAgo(3))), f.pprofSamples(maintain.PeriodPprof(daysAgo(2))), f.pprofSamples(maintain.LatestPprof)}
	if !slices.Equal(got, []int64{15, 7, 7}) {
		t.Errorf("the two hours and the latest have %d samples", got)
	}
}

func TestARollUpIsRedoneAfterLateData(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 10, daysAgo(2)), liveBatch("today", 0, 10))
	f.runJob(Jobs{}, "upkeep")
	f.send(testfleet.Batch("a", 10, 5, daysAgo(2)))
	f.runJob(Jobs{}, "upkeep")
	if f.runJob(Jobs{}, "upkeep") || len(f.keys("daily/")) != 1 || len(f.keys("hourly/")) != 1 {
		t.Errorf("rolled up %q and %q, or did so again", f.keys("hourly/"), f.keys("daily/"))
	}
	f.runJob(Jobs{RetainMinutesFor: day}, "upkeep")
	if keys := f.keys("samples/"); len(keys) != 1 {
		t.Errorf("minute files: %q", keys)
	}
	f.want(map[string]int64{"a": 15, "today": 10})
}

func TestRetentionDeletesOldDatesWithTheirMarks(t *testing.T) {
	f := newFleet(t, soleWorker)
	files := []*batch.Batch{fileBatch("old", 0, 10, daysAgo(30), true), fileBatch("middle", 0, 10, daysAgo(5), true), fileBatch("new", 0, 10, daysAgo(2), true)}
	f.send(files...)
	f.runJob(Jobs{}, "pprof")
	f.runJob(Jobs{}, "upkeep")
	f.runJob(Jobs{}, "retention")
	f.want(map[string]int64{"old": 10, "middle": 10, "new": 10})

	f.runJob(Jobs{RetainFor: 7 * day}, "retention")
	f.want(map[string]int64{"middle": 10, "new": 10})
	if all := strings.Join(f.keys(""), "\n"); strings.Contains(all, daysAgo(30).Format(time.DateOnly)) {
		t.Errorf("left:\n%s", all)
	}
	f.runJob(Jobs{RetainBytes: 1}, "retention")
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
	settings := Jobs{AutoFDO: true}
	lastNight := fmt.Sprintf(`{"version": 1, "time": %q}`, daysAgo(3).Truncate(day).Format(time.RFC3339))
	testfleet.Must(t, store.Put(t.Context(), f.bucket, "_jobs/afdo.json", []byte(lastNight)))
	if !f.runJob(settings, "afdo") || f.runJob(settings, "afdo") {
		t.Error("the job should work once")
	}
	got, err := f.bucket.Folders(t.Context(), "afdo/")
	want := []string{daysAgo(2).Format(time.DateOnly), daysAgo(1).Format(time.DateOnly), daysAgo(0).Format(time.DateOnly), "latest"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("nights %q, want %q: %v", got, want, err)
	}
}

func TestANightResumesWithTheBinariesThatAreLeft(t *testing.T) {
	const binaries, failing, lastBeforeTheKill = 70, "app-03", "app-40"
	f := newFleet(t, soleWorker)
	tally, date := aggregate.NewTally(), daysAgo(2).Truncate(day)
	for i := range binaries {
		tally.Add(nil, []aggregate.CodeRow{{
			FirstSeen: date.UnixMicro(), Series: rows.CPU("api", "a"), Binary: fmt.Sprintf("/bin/app-%02d", i), BuildID: "c0de", Kind: aggregate.CodeSample, Samples: 1,
		}})
	}
	runner := f.jobRunner(Jobs{AutoFDO: true})
	testfleet.Must(t, f.bucket.Write(t.Context(), archive.Code.Key(date, "0-1"), func(w io.Writer) error { return sinks.WriteCode(w, tally.Code(date)) }))

	// lead returns the binaries for which a new leader offers tasks.
	lead := func(fails, killsLeader string) (offered []string, _ error) {
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		leader := runner.NewLeader(func(ctx context.Context, tasks []jobs.Task) (results []error) {
			for _, task := range tasks {
				sent, err := json.Marshal(task)
				testfleet.Must(t, err)
				var received jobs.Task
				testfleet.Must(t, json.Unmarshal(sent, &received))
				offered, err = append(offered, received.AutoFDO.Binary.Name), runner.Do(ctx, received)
				switch received.AutoFDO.Binary.Name {
				case fails:
					err = io.ErrUnexpectedEOF
				case killsLeader:
					kill()
					runtime.Goexit()
				}
				results = append(results, err)
			}
			return results
		})
		var err error
		var leading sync.WaitGroup
		leading.Go(func() { err = leader.Pass(ctx, jobNamed(leader, "afdo")) })
		leading.Wait()
		return offered, err
	}
	if offered, _ := lead(failing, lastBeforeTheKill); len(offered) != 41 {
		t.Errorf("the first leader offered %q", offered)
	}
	if offered, err := lead(failing, ""); err == nil || len(offered) != binaries-32+1 || offered[0] != "app-32" {
		t.Errorf("the second leader offered %q: %v", offered, err)
	}
	for _, want := range [][]string{{failing}, nil} {
		if offered, err := lead("", ""); err != nil || !slices.Equal(offered, want) {
			t.Errorf("offered %q, want %q: %v", offered, want, err)
		}
	}
}

func TestAFastWorkerClockDeletesNothing(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 10, daysAgo(2)))
	runner := f.jobRunner(Jobs{RetainFor: 7 * day})
	runner.Now = func() time.Time { return time.Now().AddDate(1, 0, 0) }
	testfleet.Must(t, runOnce(t.Context(), runner, "retention"))
	f.want(map[string]int64{"a": 10})
}

func TestAnHourThatFailsHoldsUpNoOtherAndIsNamed(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(testfleet.Batch("a", 0, 15, daysAgo(3)), testfleet.Batch("b", 0, 8, daysAgo(2)))
	// A file where the hour's folder belongs makes writing there fail.
	obstacle := strings.TrimSuffix(maintain.PeriodPprof(daysAgo(3)), "/")
	testfleet.Must(t, store.Put(t.Context(), f.bucket, obstacle, nil))
	if err := runOnce(t.Context(), f.jobRunner(Jobs{}), "pprof"); err == nil {
		t.Error("the job should fail")
	}
	if incidents := f.status().Incidents; f.pprofSamples(maintain.LatestPprof) != 8 || incidents.Counts["job-failing"] != 1 || !strings.Contains(incidents.Latest[0].Cause, obstacle) {
		t.Errorf("%+v", incidents)
	}
	testfleet.Must(t, f.bucket.Delete(t.Context(), obstacle))
	f.runJob(Jobs{}, "pprof")
	if incidents := f.status().Incidents; f.pprofSamples(maintain.PeriodPprof(daysAgo(3))) != 15 || len(incidents.Counts) != 0 {
		t.Errorf("%+v", incidents)
	}
}

func TestRegressionsAreSearchedWhenSamplesHaveCome(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(liveBatch("today", 0, 10))
	if !f.runJob(Jobs{}, "regressions") || f.runJob(Jobs{}, "regressions") || len(f.keys("regressions/")) != 1 {
		t.Errorf("the job should work once, and left %q", f.keys("regressions/"))
	}
}
