package sql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// servicesStore notes what it commits, by service and hour.
type servicesStore struct {
	store.Folder
	committed map[string]int64
}

func (s *servicesStore) commit(t *testing.T, name string, samples int64) {
	var all []aggregate.Row
	for _, service := range []string{"'; DROP", "api", "db", "naïve"} {
		for hour := range 2 {
			for host := range 8 {
				at := rows.Start.Add(time.Duration(hour)*time.Hour + time.Duration(host)*time.Minute)
				all = append(all, aggregate.Row{Time: at.UnixMicro(), Series: rows.CPU(service, fmt.Sprint(host)), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: samples}})
				s.committed[fmt.Sprintf("%s,%d", service, hour)] += samples
			}
		}
	}
	rows.Commit(t, s.Folder, name, all)
}

// keepUp does the tasks that pass a test.
func (s *servicesStore) keepUp(t *testing.T, retention maintain.Retention, passes func(maintain.Task) bool) {
	runner, policy := maintain.Runner{Bucket: s.Folder, MemoryBytes: 1 << 20}, maintain.Policy{Now: time.Now().AddDate(1, 0, 0), PartRows: 16, Retention: retention}
	_, err := policy.KeepUp(t.Context(), s.Folder, archive.Samples, rows.Start, func(ctx context.Context, tasks []maintain.Task) error {
		return rows.RunAll(runner)(ctx, slices.DeleteFunc(tasks, func(task maintain.Task) bool { return !passes(task) }))
	})
	if err != nil {
		t.Error(err)
	}
}

func everyTask(maintain.Task) bool { return true }

func (s *servicesStore) want() (text string) {
	for _, key := range slices.Sorted(maps.Keys(s.committed)) {
		text += fmt.Sprintf("%s,%d\n", key, s.committed[key])
	}
	return text
}

func byServiceAndHour(t *testing.T, bucket store.Bucket, view string) string {
	return strings.TrimPrefix(run(t, Options{Store: bucket}, "csv", "SELECT service, hour(time) h, sum(samples) n FROM "+view+" GROUP BY ALL ORDER BY ALL"), "service,h,n\n")
}

func TestViewsOverPartsThatArePartlySuperseded(t *testing.T) {
	needDuckDB(t)
	s := &servicesStore{store.Folder(t.TempDir()), map[string]int64{}}
	s.commit(t, "a", 1)
	s.keepUp(t, maintain.Retention{}, everyTask)
	early := s.want()

	// Only some hourly parts gain the late rows, and then the commit file of the early ones is gone.
	s.commit(t, "b", 100)
	s.keepUp(t, maintain.Retention{}, func(task maintain.Task) bool {
		return task.Kind == maintain.Index || task.Keys[0] == archive.Hourly.Key(rows.Start, "00-1") || task.Keys[0] == archive.Hourly.Key(rows.Start, "01-0")
	})
	testfleet.Must(t, s.Delete(t.Context(), archive.Samples.Key(rows.Start, "a")))
	sources, err := archive.Sources(t.Context(), s, archive.Request{Table: archive.Samples, ByMinute: true})
	testfleet.Must(t, err)
	if !slices.ContainsFunc(sources, func(source archive.Source) bool {
		return slices.ContainsFunc(source.Regions, func(r archive.Region) bool { return r.Services != archive.Services{} })
	}) {
		t.Fatalf("no source is cut by service: %+v", sources)
	}
	same(t, byServiceAndHour(t, s, "samples"), s.want())
	same(t, byServiceAndHour(t, s, "hourly"), s.want())
	same(t, byServiceAndHour(t, s, "daily"), early)
	same(t, run(t, Options{Store: s}, "csv", "SELECT count(DISTINCT time) n FROM samples"), "n\n16\n")

	s.keepUp(t, maintain.Retention{MinutesFor: time.Hour}, everyTask)
	for _, view := range []string{"samples", "hourly", "daily"} {
		same(t, byServiceAndHour(t, s, view), s.want())
	}
}

// interrupted runs a job as soon as a commit file has been opened.
type interrupted struct {
	store.Bucket
	job func()
}

func (s interrupted) Open(ctx context.Context, key string) (store.Object, error) {
	if archive.TableOf(key) == archive.Samples {
		defer s.job()
	}
	return s.Bucket.Open(ctx, key)
}

func TestAQueryStartsAgainWhenAJobDeletesItsFile(t *testing.T) {
	needDuckDB(t)
	s := &servicesStore{store.Folder(t.TempDir()), map[string]int64{}}
	s.commit(t, "a", 3)
	thin := sync.OnceFunc(func() { s.keepUp(t, maintain.Retention{MinutesFor: time.Hour}, everyTask) })
	same(t, byServiceAndHour(t, interrupted{s, thin}, "samples"), s.want())
	if left, _ := store.All(t.Context(), s, "samples/"); len(left) > 0 {
		t.Errorf("the job left %v", left)
	}
}
