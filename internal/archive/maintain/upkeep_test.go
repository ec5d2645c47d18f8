package maintain_test

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	day            = 24 * time.Hour
	exampleBuildID = "8f86b929bfb3c4d23a9a2928c15de7e498edfe2a"
)

func dayAt(n int) time.Time { return rows.Start.AddDate(0, 0, n) }

// commitSamples stores samples of a host, at an address of the example program that has no name yet.
func commitSamples(t *testing.T, bucket store.Bucket, host string, at time.Time, samples int64) {
	t.Helper()
	nameless := aggregate.NewLocation(aggregate.Location{Binary: "/bin/gateway", BuildID: exampleBuildID, Address: 0x401380})
	rows.Commit(t, bucket, host, []aggregate.Row{{
		Time: at.UnixMicro(), Series: rows.CPU("api", host), Stack: aggregate.NewStack([]*aggregate.Location{nameless}), Counts: aggregate.Counts{Samples: samples},
	}})
}

func wantSamples(t *testing.T, bucket store.Bucket, want map[string]int64) {
	t.Helper()
	got := map[string]int64{}
	for host, total := range testfleet.Totals(t, bucket) {
		got[host] = total.Samples
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("samples by host (-want +got):\n%s", diff)
	}
}

func retain(t *testing.T, bucket store.Bucket, retention maintain.Retention, now time.Time) {
	t.Helper()
	_, err := retention.Apply(t.Context(), bucket, maintain.RetentionPass{Now: now})
	testfleet.Must(t, err)
	testfleet.Must(t, rows.CatchUp(t.Context(), maintain.Runner{Bucket: bucket}, maintain.Policy{Now: now, Retention: retention}))
}

// interrupted lets something happen just before the first replacement of a roll-up takes effect.
type interrupted struct {
	store.Folder
	meanwhile func()
}

func (s *interrupted) Replace(ctx context.Context, key string, unchanged store.Version, fill func(io.Writer) error) error {
	return s.Folder.Replace(ctx, key, unchanged, func(w io.Writer) error {
		err := fill(w)
		if meanwhile := s.meanwhile; meanwhile != nil && strings.HasPrefix(key, "daily/") {
			s.meanwhile = nil
			meanwhile()
		}
		return err
	})
}

func TestRepairKeepsWhatARollUpGainsMeanwhile(t *testing.T) {
	folder, thinning := store.Folder(t.TempDir()), maintain.Retention{MinutesFor: day, HourlyFor: day}
	commitSamples(t, folder, "early", dayAt(0), 100)
	retain(t, folder, thinning, dayAt(5))
	_, err := symbolize.Add(t.Context(), folder, symbolize.Source{Path: testenv.Root("examples", "fleet", "x86-64", "gateway")})
	testfleet.Must(t, err)
	symbolizer, err := symbolize.New(symbolize.Options{Store: folder})
	testfleet.Must(t, err)
	defer symbolizer.Close()

	repaired, err := maintain.Repair(t.Context(), &interrupted{folder, func() {
		commitSamples(t, folder, "late", dayAt(0), 23)
		retain(t, folder, thinning, dayAt(5))
	}}, symbolizer)
	if err != nil || repaired.Samples != 123 {
		t.Errorf("repaired %+v: %v", repaired, err)
	}
	wantSamples(t, folder, map[string]int64{"early": 100, "late": 23})
}

func TestTheSizeLimitSparesTodayFromAFastClock(t *testing.T) {
	folder := store.Folder(t.TempDir())
	for n, host := range []string{"yesterday", "today", "fast"} {
		commitSamples(t, folder, host, dayAt(n), 7)
	}
	retain(t, folder, maintain.Retention{Bytes: 1}, dayAt(1).Add(time.Hour))
	wantSamples(t, folder, map[string]int64{"today": 7, "fast": 7})
}

func TestTheSizeLimitFinishesADateThatItBegan(t *testing.T) {
	folder := store.Folder(t.TempDir())
	for n, host := range []string{"half deleted", "yesterday", "today"} {
		commitSamples(t, folder, host, dayAt(n), 7)
	}
	_, err := maintain.Retention{Bytes: 1 << 30}.Apply(t.Context(), folder, maintain.RetentionPass{Now: dayAt(2), Unfinished: dayAt(0).Format(time.DateOnly)})
	testfleet.Must(t, err)
	wantSamples(t, folder, map[string]int64{"yesterday": 7, "today": 7})
}

func damagedFiles(t *testing.T, bucket store.Bucket) int {
	t.Helper()
	testfleet.Must(t, archive.ReviewSetAside(t.Context(), bucket))
	summary, err := incident.Summarize(t.Context(), bucket)
	testfleet.Must(t, err)
	return summary.Counts[archive.DamagedFileIncident]
}

func TestADamagedFileIsSetAsideAndNamedUntilItIsDealtWith(t *testing.T) {
	folder := store.Folder(t.TempDir())
	for host, n := range map[string]int{"expired": 0, "cut": 10, "beside it": 10, "later": 11} {
		commitSamples(t, folder, host, dayAt(n), 7)
	}
	cut := archive.Samples.Key(dayAt(10), "cut")
	sound, err := store.Read(t.Context(), folder, cut)
	testfleet.Must(t, err)
	testfleet.Must(t, errors.Join(os.Truncate(folder.Location(cut), 100), os.Truncate(folder.Location(archive.Samples.Key(dayAt(0), "expired")), 0)))

	retain(t, folder, maintain.Retention{For: 15 * day, MinutesFor: day}, dayAt(20))
	wantSamples(t, folder, map[string]int64{"beside it": 7, "later": 7})
	for from, want := range map[int]int{10: 1, 11: 0} {
		if count, err := archive.CountSetAside(t.Context(), folder, archive.Request{From: dayAt(from)}); count != want || err != nil {
			t.Errorf("from day %d, %d files are set aside: %v", from, count, err)
		}
	}
	if count := damagedFiles(t, folder); count != 1 {
		t.Errorf("%d incidents", count)
	}

	testfleet.Must(t, errors.Join(store.Put(t.Context(), folder, cut, sound), os.RemoveAll(folder.Location(archive.DamagedFolder))))
	wantSamples(t, folder, map[string]int64{"cut": 7, "beside it": 7, "later": 7})
	if count := damagedFiles(t, folder); count != 0 {
		t.Errorf("%d incidents are left", count)
	}
}

func TestMinutesAreNotDeletedForADamagedRollUp(t *testing.T) {
	folder := store.Folder(t.TempDir())
	commitSamples(t, folder, "a", dayAt(0), 7)
	rows.RollUp(t, folder, dayAt(0))
	key := archive.Daily.Key(dayAt(0), "hours")
	content, err := store.Read(t.Context(), folder, key)
	testfleet.Must(t, err)
	testfleet.Must(t, store.Put(t.Context(), folder, key, slices.Replace(content, 10, 200, make([]byte, 190)...)))
	retain(t, folder, maintain.Retention{MinutesFor: day, HourlyFor: day}, dayAt(5))
	wantSamples(t, folder, map[string]int64{"a": 7})
}

type unreadable struct{ store.Folder }

type unreadableObject struct{ store.Object }

func (s unreadable) Open(ctx context.Context, key string) (store.Object, error) {
	object, err := s.Folder.Open(ctx, key)
	return unreadableObject{object}, err
}

func (unreadableObject) ReadAt([]byte, int64) (int, error) { return 0, syscall.ETIMEDOUT }

func TestAFailingStoreIsNotTakenForDamage(t *testing.T) {
	folder := store.Folder(t.TempDir())
	commitSamples(t, folder, "a", dayAt(0), 7)
	if err := rows.CatchUp(t.Context(), maintain.Runner{Bucket: unreadable{folder}}, maintain.Policy{Now: dayAt(2)}); !errors.Is(err, syscall.ETIMEDOUT) || errors.As(err, new(*archive.DamageError)) {
		t.Errorf("got %v", err)
	}
	wantSamples(t, folder, map[string]int64{"a": 7})
}
