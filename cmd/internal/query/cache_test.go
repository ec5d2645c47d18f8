package query

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/summary"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// busyRows has many stacks for each time and series, so that its files get summaries. It has CPU time, a gauge and running totals.
func busyRows(seed uint64, minutes ...int) (all []aggregate.Row) {
	random := rand.New(rand.NewPCG(seed, 0))
	for _, minute := range minutes {
		for _, source := range [][2]string{{"api", "h1"}, {"api", "h2"}, {"db", "h1"}} {
			cpu, heap, allocated := rows.CPU(source[0], source[1], "zone", "in-"+source[1]), rows.CPU(source[0], source[1]).Series, rows.CPU(source[0], source[1]).Series
			heap.Event, heap.Unit, heap.Kind = "inuse_space", "bytes", batch.Kind_KIND_GAUGE
			heap.Labels["tenant"], heap.NumericLabels = fmt.Sprint(minute%2), []*batch.NumericLabel{{Key: "tenant", Unit: batch.SampleLabelUnit}}
			allocated.Event, allocated.Unit, allocated.Kind = "alloc_space", "bytes", batch.Kind_KIND_TOTAL
			for _, series := range []*aggregate.Series{cpu, aggregate.NewSeries(heap), aggregate.NewSeries(allocated)} {
				for i := range 60 {
					r := row(minute, series, fmt.Sprintf("main f%d g%x", random.IntN(5), 0x9e3779b97f4a7c15*random.Uint64N(900)), 1+random.Int64N(9))
					if r.Value += random.Int64N(100); series != cpu && i == 0 {
						r.Snapshots = 1
					}
					all = append(all, r)
				}
			}
		}
	}
	return all
}

// everyAnswer asks a query in each way, at a time.
func everyAnswer(t *testing.T, e *Engine, parameters string, now time.Time) map[string]string {
	answers := map[string]string{}
	put := func(name string, value any, err error) {
		if answer, ok := value.(*Answer); ok && err == nil {
			if err = answer.LayOut(); err == nil {
				value = []any{answer.Event, answer.Notes, fmt.Sprintf("%q", served(t, e, answer))}
			}
		}
		if _, empty := errors.AsType[*EmptyError](err); empty {
			value, err = err.Error(), nil
		}
		must(t, err)
		text, err := json.Marshal(value)
		must(t, err)
		answers[name] = strings.ReplaceAll(string(text), e.Store.Location(""), "")
	}
	values, err := url.ParseQuery(parameters)
	must(t, err)
	var q *Query
	for _, format := range []string{"top", "folded", "pprof"} {
		values.Set("format", format)
		q, err = Parse(values, now)
		must(t, err)
		answer, err := e.Read(t.Context(), q)
		put(format, answer, err)
	}
	flame, err := e.FlameJSON(t.Context(), q, 500)
	put("flame", flame, err)
	catalog, err := e.Catalog(t.Context(), q.Selection)
	put("catalog", catalog, err)
	timeline, err := e.Timeline(t.Context(), *q)
	put("timeline", timeline, err)
	breakdown, err := e.Breakdown(t.Context(), *q, "host", "")
	put("breakdown", breakdown, err)
	return answers
}

var busyQuestions = []string{
	"", "select=service=api&from=-1h", "from=-150m&to=-30m&group-by=zone", "select=host=h1&focus=f1&from=-2h", "select=leaf=~g1.*",
	"select=host=h1&base-select=host=h2", "event=alloc_space&from=-1h", "event=inuse_space&from=-2h", "event=inuse_space&select=tenant=1&focus=f2",
}

func TestCachedAnswersFollowEveryChange(t *testing.T) {
	folder := t.TempDir()
	plain := &Engine{Store: store.Folder(folder)}
	engines := map[string]*Engine{"roomy": {Store: plain.Store, Cache: NewCache(0)}, "cramped": {Store: plain.Store, Cache: NewCache(800 << 10)}}
	now := rows.Start.Add(2 * time.Hour)
	remove := func(table archive.Table) { must(t, os.RemoveAll(filepath.Join(folder, string(table)))) }
	for _, stage := range []struct {
		name   string
		change func()
	}{
		{"a commit", func() { rows.Commit(t, plain.Store, "a", busyRows(1, 0, 60, 61)) }},
		{"another", func() { rows.Commit(t, plain.Store, "b", busyRows(2, 61, 90)) }},
		{"a second later", func() { now = now.Add(time.Second) }},
		{"a file rewritten with other names", func() {
			renamed := busyRows(2, 61, 90)
			renamed[0].Stack = rows.Stack("main f1 repaired")
			rows.Commit(t, plain.Store, "b", renamed)
		}},
		{"a file set aside", func() {
			rows.Commit(t, plain.Store, "c", busyRows(3, 62))
			everyAnswer(t, engines["roomy"], "", now)
			must(t, store.Put(t.Context(), plain.Store, archive.Samples.Key(rows.Start, "c"), []byte("PAR1")))
			must(t, archive.Recovering(t.Context(), plain.Store, func() error {
				_, err := engines["roomy"].Catalog(t.Context(), Selection{})
				return err
			}))
		}},
		{"rolled up", func() { rows.RollUp(t, plain.Store, rows.Start) }},
		{"late rows, a minute later", func() { rows.Commit(t, plain.Store, "d", busyRows(4, 63)); now = now.Add(time.Minute) }},
		{"only the daily roll-up", func() { rows.RollUp(t, plain.Store, rows.Start); remove(archive.Samples); remove(archive.Hourly) }},
	} {
		stage.change()
		for i, parameters := range busyQuestions {
			want := everyAnswer(t, plain, parameters, now)
			for name, e := range engines {
				if name == "cramped" && i > 1 {
					continue
				}
				if diff := cmp.Diff(want, everyAnswer(t, e, parameters, now)); diff != "" {
					t.Fatalf("after %s, %q differs with a %s cache:\n%.2000s", stage.name, parameters, name, diff)
				}
			}
		}
	}
	cramped := engines["cramped"].Cache
	if cramped.entries.CleanUp(); cramped.entries.WeightedSize() > 200<<10 {
		t.Errorf("the cache holds %d bytes", cramped.entries.WeightedSize())
	}
}

// summaryOf returns where a file's summary lies. The length is 0 if it has none.
func summaryOf(t *testing.T, bucket store.Bucket, key string) (offset, length int) {
	must(t, archive.WithFile(t.Context(), bucket, key, func(f *archive.File) error {
		place, _ := f.Lookup(summary.Key)
		_, _ = fmt.Sscanf(place, "v1 offset=%d length=%d", &offset, &length)
		return nil
	}))
	return offset, length
}

func TestASummarySaysWhatItsRowsDo(t *testing.T) {
	all, key, now := busyRows(1, 0, 1, 60, 61, 62, 90), archive.Samples.Key(rows.Start, "a"), rows.Start.Add(2*time.Hour)
	// wiped returns a store whose file has zeros in place of its summary, or else of its rows.
	wiped := func(ofSummary bool) *Engine {
		e := engineOf(t, all...)
		offset, length := summaryOf(t, e.Store, key)
		content, err := os.ReadFile(e.Store.Location(key))
		if must(t, err); length == 0 {
			t.Fatal("the file has no summary")
		}
		if ofSummary {
			clear(content[offset : offset+length])
		} else {
			clear(content[4:offset])
		}
		must(t, store.Put(t.Context(), e.Store, key, content))
		return e
	}
	whole, rowsAlone, summaryAlone := engineOf(t, all...), wiped(true), wiped(false)
	for _, parameters := range busyQuestions {
		same(t, everyAnswer(t, whole, parameters, now), everyAnswer(t, rowsAlone, parameters, now))
	}
	for _, parameters := range []string{"", "event=inuse_space&select=tenant=1", "event=alloc_space"} {
		var answers [2][]any
		for i, e := range []*Engine{rowsAlone, summaryAlone} {
			q := parse(t, parameters)
			catalog, catalogErr := e.Catalog(t.Context(), q.Selection)
			timeline, timelineErr := e.Timeline(t.Context(), *q)
			breakdown, breakdownErr := e.Breakdown(t.Context(), *q, "host", "")
			must(t, errors.Join(catalogErr, timelineErr, breakdownErr))
			answers[i] = []any{catalog.Events, catalog.Labels, catalog.End, timeline, breakdown}
		}
		same(t, answers[1], answers[0])
	}

	var want int64
	for _, r := range all {
		want += r.Value
	}
	got := testenv.Run(t, t.TempDir(), testenv.Program(t, "duckdb"), "-csv", "-noheader", "-c", "SELECT sum(value) FROM "+sqlText(whole.Store.Location(key)))
	same(t, strings.TrimSpace(got), fmt.Sprint(want))
}

func TestALabelForEachRequestGetsNoSummary(t *testing.T) {
	all := busyRows(1, 0, 1, 2)
	for i := range all {
		all[i].Series = rows.CPU("api", "h1", "request", fmt.Sprint(i))
	}
	_, length := summaryOf(t, engineOf(t, all...).Store, archive.Samples.Key(rows.Start, "a"))
	same(t, length, 0)
}

// countingBucket notes the files that are opened.
type countingBucket struct {
	store.Bucket
	mutex  sync.Mutex
	opened []string
}

func (b *countingBucket) Open(ctx context.Context, key string) (store.Object, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if name := filepath.Base(key); archive.IsTableFile(name) && !slices.Contains(b.opened, name) {
		b.opened = append(b.opened, name)
	}
	return b.Bucket.Open(ctx, key)
}

func TestOnlyWhatChangedIsReadAgain(t *testing.T) {
	bucket := &countingBucket{Bucket: store.Folder(t.TempDir())}
	e := &Engine{Store: bucket, Cache: NewCache(0)}
	flame := func(parameters string, wantOpened ...string) *byte {
		t.Helper()
		bucket.opened = nil
		answer, err := e.FlameJSON(t.Context(), parse(t, "select=service=api&"+parameters), 500)
		must(t, err)
		gzipped, err := e.Gzipped(t.Context(), answer)
		must(t, err)
		same(t, bucket.opened, wantOpened)
		return &gzipped[0]
	}
	rows.Commit(t, bucket, "a", busyRows(1, 10, 11))
	first := flame("from=2026-03-01T00:01", "a.parquet")
	rows.Commit(t, bucket, "b", []aggregate.Row{row(12, rows.CPU("db", "h1"), "main", 1)})
	if flame("from=2026-03-01T00:02", "b.parquet") != first || flame("from=2026-03-01T00:03&to=2026-03-02") != first {
		t.Error("the same rows were encoded again")
	}
	rows.Commit(t, bucket, "c", []aggregate.Row{row(13, rows.CPU("api", "h1"), "main", 1)})
	if flame("from=2026-03-01T00:04", "c.parquet") == first {
		t.Error("a new sample changed nothing")
	}
}

func TestCallersShareOneComputationAndOutliveItsClient(t *testing.T) {
	cache, started := NewCache(0), make(chan struct{})
	var computed atomic.Int32
	var callers sync.WaitGroup
	leaving, leave := context.WithCancel(t.Context())
	callers.Go(func() {
		_, _ = cached(leaving, cache, "key", func() (extent, error) {
			close(started)
			<-leaving.Done()
			return extent{}, leaving.Err()
		})
	})
	<-started
	for range 8 {
		callers.Go(func() {
			got, err := cached(t.Context(), cache, "key", func() (extent, error) {
				computed.Add(1)
				return extent{First: rows.Start}, nil
			})
			if err != nil || got.First != rows.Start {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
	leave()
	callers.Wait()
	same(t, computed.Load(), int32(1))
}
