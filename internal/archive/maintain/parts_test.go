package maintain_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
	"github.com/fleetprof/fleetprof/symbolize"
)

// watched notes the Parquet files that are opened.
type watched struct {
	store.Folder
	mutex  sync.Mutex
	opened []string
}

func (s *watched) Open(ctx context.Context, key string) (store.Object, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if name := strings.Replace(strings.TrimSuffix(key, ".parquet"), "date=2026-03-01/", "", 1); archive.IsTableFile(key) && !slices.Contains(s.opened, name) {
		s.opened = append(s.opened, name)
	}
	return s.Folder.Open(ctx, key)
}

func (s *watched) wantOpened(t *testing.T, want ...string) {
	t.Helper()
	if slices.Sort(s.opened); !slices.Equal(s.opened, want) {
		t.Errorf("opened %q, want %q", s.opened, want)
	}
	s.opened = nil
}

// commitRows stores a row for each of some hosts, in each service.
func commitRows(t *testing.T, bucket store.Bucket, name string, at time.Time, hosts int, services ...string) {
	t.Helper()
	var all []aggregate.Row
	for _, service := range services {
		for host := range hosts {
			all = append(all, aggregate.Row{Time: at.UnixMicro(), Series: rows.CPU(service, fmt.Sprint(name, host)), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1}})
		}
	}
	rows.Commit(t, bucket, name, all)
}

func catchUp(t *testing.T, bucket store.Bucket, policy maintain.Policy) {
	t.Helper()
	testfleet.Must(t, rows.CatchUp(t.Context(), maintain.Runner{Bucket: bucket, MemoryBytes: 1 << 20}, policy))
}

func countRows(t *testing.T, bucket store.Bucket, request archive.Request) (count int) {
	t.Helper()
	testfleet.Must(t, archive.ScanGroups(t.Context(), bucket, request, func(group *archive.Group) error {
		count += group.Len()
		return nil
	}))
	return count
}

func partSizes(t *testing.T, bucket store.Bucket, table archive.Table) map[string]int64 {
	t.Helper()
	parts, err := archive.Files(t.Context(), bucket, table, dayAt(0))
	testfleet.Must(t, err)
	sizes := map[string]int64{}
	for _, part := range parts {
		testfleet.Must(t, archive.WithFile(t.Context(), bucket, part.Key, func(f *archive.File) error {
			sizes[strings.TrimPrefix(part.Key, table.Folder(dayAt(0)))] = f.NumRows()
			return nil
		}))
	}
	return sizes
}

func TestPartsStayWithinTheirBoundThroughLateData(t *testing.T) {
	folder, policy := store.Folder(t.TempDir()), maintain.Policy{Now: dayAt(1), PartRows: 20}
	for commit := range 30 {
		commitRows(t, folder, fmt.Sprint("c", commit), dayAt(0), 10, "large")
		commitRows(t, folder, fmt.Sprint("d", commit), dayAt(0), 1, "small", "tiny")
		if commit%10 == 9 || commit < 3 {
			catchUp(t, folder, policy)
		}
	}
	for table, bound := range map[archive.Table]int64{archive.Hourly: 2 * 20, archive.Daily: 2 * 8 * 20} {
		var total int64
		for name, size := range partSizes(t, folder, table) {
			if total += size; size > bound {
				t.Errorf("%s of %s has %d rows", name, table, size)
			}
		}
		if total != 360 {
			t.Errorf("%s has %d rows", table, total)
		}
	}
}

func TestAnHourIsRolledUpOnceItHasClosed(t *testing.T) {
	folder := store.Folder(t.TempDir())
	commitRows(t, folder, "a", dayAt(0).Add(30*time.Minute), 2, "api")
	commitRows(t, folder, "b", dayAt(0).Add(90*time.Minute), 3, "api")
	for _, c := range []struct {
		after time.Duration
		want  string
	}{
		{64 * time.Minute, "map[] map[]"},
		{65 * time.Minute, "map[00-0.parquet:2] map[]"},
		{day + 4*time.Minute, "map[00-0.parquet:2 01-0.parquet:3] map[]"},
		{day + 5*time.Minute, "map[00-0.parquet:2 01-0.parquet:3] map[hours.parquet:5]"},
	} {
		catchUp(t, folder, maintain.Policy{Now: dayAt(0).Add(c.after), CommitLag: 5 * time.Minute})
		if got := fmt.Sprint(partSizes(t, folder, archive.Hourly), partSizes(t, folder, archive.Daily)); got != c.want {
			t.Errorf("after %s: %s, want %s", c.after, got, c.want)
		}
	}
}

func TestAQueryOpensOnlyTheFilesOfItsTimesAndServices(t *testing.T) {
	folder := &watched{Folder: store.Folder(t.TempDir())}
	for hour := range 3 {
		for _, service := range []string{"api", "db"} {
			commitRows(t, folder, fmt.Sprint(service, hour), dayAt(0).Add(time.Duration(hour)*time.Hour), 10, service)
		}
	}
	catchUp(t, folder.Folder, maintain.Policy{Now: dayAt(0).Add(2 * time.Hour), PartRows: 10})
	commitRows(t, folder, "unindexed", dayAt(0).Add(2*time.Hour), 1, "api")
	request := archive.Request{Table: archive.Samples, From: dayAt(0).Add(time.Hour), Select: selector.Selector{selector.Equal("service", "db")}}
	if count := countRows(t, folder, request); count != 20 {
		t.Errorf("%d rows", count)
	}
	folder.wantOpened(t, "hourly/01-1", "samples/db2", "samples/unindexed")
}

func TestRepairOpensOnlyTheFilesThatLackTheNewSymbols(t *testing.T) {
	folder := &watched{Folder: store.Folder(t.TempDir())}
	commitSamples(t, folder, "nameless", dayAt(0), 7)
	commitRows(t, folder, "other", dayAt(0).Add(time.Hour), 1, "api")
	policy := maintain.Policy{Now: dayAt(1)}
	catchUp(t, folder.Folder, policy)
	_, err := symbolize.Add(t.Context(), folder, symbolize.Source{Path: testenv.Root("examples", "fleet", "x86-64", "gateway")})
	testfleet.Must(t, err)
	symbolizer, err := symbolize.New(symbolize.Options{Store: folder})
	testfleet.Must(t, err)
	defer symbolizer.Close()

	runner := maintain.Runner{Bucket: folder, Symbolizer: symbolizer}
	policy.Symbols = map[string]time.Time{"abcd": time.Now().Add(time.Minute)}
	testfleet.Must(t, rows.CatchUp(t.Context(), runner, policy))
	folder.wantOpened(t)
	policy.Symbols[exampleBuildID] = time.Now().Add(time.Minute)
	for range 2 { // The second pass enters the new versions in the index.
		testfleet.Must(t, rows.CatchUp(t.Context(), runner, policy))
	}
	folder.wantOpened(t, "daily/hours", "hourly/00-0", "samples/nameless")
	testfleet.Must(t, rows.CatchUp(t.Context(), runner, policy))
	folder.wantOpened(t)
	for _, table := range archive.Samples.WithRollUps() {
		if count := countRows(t, folder, archive.Request{Table: table, Select: selector.Selector{selector.Equal("leaf", "crc32")}}); count != 1 {
			t.Errorf("%s has %d named rows", table, count)
		}
	}
}

// The first release lists whole commit files in its roll-up, and may have deleted them.
func TestARollUpOfTheFirstReleaseIsExtended(t *testing.T) {
	folder := store.Folder(t.TempDir())
	tally := aggregate.NewTallyBy(time.Hour)
	for _, host := range []string{"deleted", "kept"} {
		tally.Add([]aggregate.Row{{Time: dayAt(0).UnixMicro(), Series: rows.CPU("api", host), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 7}}}, nil)
	}
	testfleet.Must(t, folder.Write(t.Context(), archive.Daily.Key(dayAt(0), "hours"), func(w io.Writer) error {
		file, err := sinks.NewParquet(w, tables.Samples())
		testfleet.Must(t, err)
		for record := range tally.Samples(dayAt(0)) {
			testfleet.Must(t, file.Add(record))
		}
		return file.Close(map[string]string{"fleetprof.sources": `["deleted.parquet","kept.parquet"]`})
	}))
	commitSamples(t, folder, "kept", dayAt(0), 7)
	commitSamples(t, folder, "late", dayAt(0), 3)
	want := map[string]int64{"deleted": 7, "kept": 7, "late": 3}
	for _, retention := range []maintain.Retention{{}, {MinutesFor: day}, {MinutesFor: day, HourlyFor: day}} {
		wantSamples(t, folder, want)
		retain(t, folder, retention, dayAt(5))
	}
	wantSamples(t, folder, want)
	if got := fmt.Sprint(partSizes(t, folder, archive.Samples), partSizes(t, folder, archive.Hourly), partSizes(t, folder, archive.Daily)); got != "map[] map[] map[hours.parquet:3]" {
		t.Errorf("left %s", got)
	}
}

// overtaken lets something happen once, after a reader has listed the commit files.
type overtaken struct {
	store.Folder
	meanwhile func()
}

func (s overtaken) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if strings.HasPrefix(folder, "hourly/") {
		s.meanwhile()
	}
	return s.Folder.List(ctx, folder)
}

func TestACommitThatIsRolledUpDuringAQueryIsSeenWhole(t *testing.T) {
	folder := store.Folder(t.TempDir())
	commitRows(t, folder, "first", dayAt(0), 1, "api")
	reader := overtaken{folder, sync.OnceFunc(func() {
		row := aggregate.Row{Time: dayAt(0).UnixMicro(), Series: rows.CPU("api", "h"), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1}}
		inOpenHour := row
		inOpenHour.Time = dayAt(0).Add(5 * time.Hour).UnixMicro()
		rows.Commit(t, folder, "second", []aggregate.Row{row, inOpenHour})
		catchUp(t, folder, maintain.Policy{Now: dayAt(0).Add(2 * time.Hour)})
	})}
	if count := countRows(t, reader, archive.Request{Table: archive.Samples}); count != 3 {
		t.Errorf("%d rows", count)
	}
}
