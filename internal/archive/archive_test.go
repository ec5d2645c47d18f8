package archive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
)

func rowKey(row *aggregate.Row) string {
	return fmt.Sprint(row.Series.Series, row.Stack.ID, row.Unwind)
}

func scan(t *testing.T, bucket store.Bucket, request archive.Request) map[string]int64 {
	t.Helper()
	totals := map[string]int64{}
	var decoder aggregate.Decoder
	if request.Table == "" {
		request.Table = archive.Samples
	}
	err := archive.Scan(t.Context(), bucket, request, func(record arrow.Record) error {
		for row := range decoder.Samples(record) {
			totals[rowKey(row)] += row.Value
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return totals
}

func selected(all []aggregate.Row, request archive.Request) map[string]int64 {
	totals := map[string]int64{}
	for _, row := range all {
		minute := time.UnixMicro(row.Time).Truncate(time.Minute)
		columns := map[string]string{"service": row.Series.Service, "host": row.Series.Host, "arch": row.Series.Arch.Name(), "event": row.Series.Event}
		if !minute.Before(request.From) && (request.To.IsZero() || minute.Before(request.To)) &&
			request.Select.Matches(func(name string) string { return columns[name] + row.Series.Labels[name] }) {
			totals[rowKey(&row)] += row.Value
		}
	}
	return totals
}

// keepUp does the jobs' work as of a time after the three days, and returns the kinds of task that it took.
func keepUp(t *testing.T, bucket store.Bucket, policy maintain.Policy) (kinds []maintain.Kind) {
	t.Helper()
	policy.Now = rows.Start.AddDate(0, 0, 3).Add(time.Second)
	for day := range 3 {
		_, err := policy.KeepUp(t.Context(), bucket, archive.Samples, rows.Start.AddDate(0, 0, day), func(ctx context.Context, tasks []maintain.Task) error {
			kinds = append(kinds, tasks[0].Kind)
			return rows.RunAll(maintain.Runner{Bucket: bucket, MemoryBytes: 1 << 20})(ctx, tasks)
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return kinds
}

func TestScansAgreeWithTheRowsThroughRollUpsAndLateData(t *testing.T) {
	for name, partRows := range map[string]int64{"whole parts": 0, "parts cut by service and by source": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testScansAgree(t, maintain.Policy{PartRows: partRows})
		})
	}
}

func testScansAgree(t *testing.T, policy maintain.Policy) {
	bucket, random := store.Folder(t.TempDir()), rand.New(rand.NewPCG(1, 2))
	conditions := []string{`service="api"`, `service!="db"`, `service="zzz"`, `host=~"h[12]"`, `arch!~"arm.*"`, `event="cpu"`, `zone="eu"`, `zone=""`, `release=~"1.*"`, `nothing!="x"`}
	var all []aggregate.Row
	commit := func(seed uint64) {
		added := rows.Random(seed, 200)
		all = append(all, added...)
		rows.Commit(t, bucket, fmt.Sprint("0-", seed), added)
	}
	check := func(stage string, step time.Duration) {
		for range 15 {
			var request archive.Request
			if random.IntN(4) > 0 {
				request.From = rows.Start.Add(time.Duration(random.Int64N(int64(48*time.Hour/step))) * step)
				request.To = request.From.Add(time.Duration(random.Int64N(int64(48*time.Hour/step))) * step)
			}
			request.Select, _ = selector.Parse(conditions[random.IntN(len(conditions))] + "," + conditions[random.IntN(len(conditions))])
			if diff := cmp.Diff(selected(all, request), scan(t, bucket, request)); diff != "" {
				t.Fatalf("%s, %s from %v to %v:\n%s", stage, request.Select, request.From, request.To, diff)
			}
		}
	}
	commit(1)
	commit(2)
	check("before the roll-up", 10*time.Minute)
	keepUp(t, bucket, policy)
	if kinds := keepUp(t, bucket, policy); kinds != nil {
		t.Errorf("a second pass had work: %q", kinds)
	}
	check("after the roll-up", 30*time.Minute)
	commit(3)
	check("with late data", 30*time.Minute)
	removeAll := func(folder string) {
		if err := os.RemoveAll(bucket.Location(folder)); err != nil {
			t.Fatal(err)
		}
	}
	removeAll(archive.IndexFolder)
	check("without the index", 30*time.Minute)
	wantOnly := func(table archive.Table, gone ...archive.Table) {
		t.Helper()
		if diff := cmp.Diff(selected(all, archive.Request{}), scan(t, bucket, archive.Request{Table: table})); diff != "" {
			t.Fatalf("all files of %s together:\n%s", table, diff)
		}
		for _, other := range gone {
			if left, err := store.All(t.Context(), bucket, string(other)+"/"); len(left) > 0 || err != nil {
				t.Fatalf("%s still has %v, %v", other, left, err)
			}
		}
	}
	policy.Retention.MinutesFor = time.Nanosecond
	keepUp(t, bucket, policy)
	wantOnly(archive.Hourly, archive.Samples)
	check("with the minutes left to the hourly table", 10*time.Minute)
	policy.Retention.HourlyFor = time.Nanosecond
	keepUp(t, bucket, policy)
	check("with only the daily table left", time.Hour)
	commit(4)
	check("with late data beside it", time.Hour)
	keepUp(t, bucket, policy)
	wantOnly(archive.Daily, archive.Samples, archive.Hourly)
	check("with that rolled up", time.Hour)
}

func TestUnreadableFilesAreNamed(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	rows.Commit(t, bucket, "a", rows.Random(1, 300))
	key := archive.Samples.Key(rows.Start, "a")
	sound, err := store.Read(t.Context(), bucket, key)
	if err != nil {
		t.Fatal(err)
	}
	flipped := bytes.Clone(sound)
	for i := 100; i < len(flipped)/4; i += 97 {
		flipped[i] ^= 0x55
	}
	var later bytes.Buffer
	file, err := sinks.NewParquet(&later, tables.Samples())
	if err := errors.Join(err, file.Close(map[string]string{tables.VersionKey: "2"})); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":         {nil, "cannot read"},
		"cut short":     {sound[:len(sound)/2], "cannot read"},
		"flipped bits":  {flipped, "cannot read"},
		"later version": {later.Bytes(), "format version 2"},
		"foreign":       {bytes.ReplaceAll(sound, []byte(tables.VersionKey), []byte("someother.version")), "not written by fleetprof"},
	} {
		if err := store.Put(t.Context(), bucket, key, c.content); err != nil {
			t.Fatal(err)
		}
		err := archive.Scan(t.Context(), bucket, archive.Request{Table: archive.Samples}, func(arrow.Record) error { return nil })
		if err == nil || !strings.Contains(err.Error(), bucket.Location(key)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want the file's name and %q", name, err, c.want)
		}
	}
}

func TestPublishedProfilesSumCountersAndAverageGauges(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	gauge := aggregate.NewSeries(&batch.Series{Service: "api", Event: "../inuse", Unit: "bytes", Kind: batch.Kind_KIND_GAUGE})
	for i, level := range []int64{100, 200, 600} {
		at := rows.Start.Add(time.Duration(i) * 20 * time.Hour).UnixMicro()
		rows.Commit(t, bucket, fmt.Sprint(i), []aggregate.Row{
			{Time: at, Series: gauge, Stack: rows.Stack("main cache"), Counts: aggregate.Counts{Samples: 1, Value: level, Snapshots: 1}},
			{Time: at, Series: rows.CPU("api", fmt.Sprint(i)), Stack: rows.Stack("main work"), Counts: aggregate.Counts{Samples: 2, Value: level}},
		})
	}
	keys, err := maintain.PublishPprof(t.Context(), bucket, time.Time{}, time.Time{}, maintain.LatestPprof, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, key := range keys {
		data, err := store.Read(t.Context(), bucket, key)
		if err != nil {
			t.Fatal(err)
		}
		p, err := profile.ParseData(data)
		if err != nil {
			t.Fatal(err)
		}
		for _, sample := range p.Sample {
			got[key] += fmt.Sprintf("%s %v", sample.Location[0].Line[0].Function.Name, sample.Value)
		}
	}
	want := map[string]string{"pprof/latest/cpu.pb.gz": "work [6 900]", "pprof/latest/%2E.%2Finuse.pb.gz": "cache [300]"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzScan(f *testing.F) {
	bucket := store.Folder(f.TempDir())
	rows.Commit(f, bucket, "a", rows.Random(1, 12))
	seed, err := store.Read(f.Context(), bucket, archive.Samples.Key(rows.Start, "a"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, content []byte) {
		bucket := store.Folder(t.TempDir())
		key := archive.Samples.Key(rows.Start, "a")
		if err := store.Put(t.Context(), bucket, key, content); err != nil {
			t.Fatal(err)
		}
		_, err := maintain.PublishPprof(t.Context(), bucket, time.Time{}, time.Time{}, maintain.LatestPprof, 1<<30)
		if err != nil && !strings.Contains(err.Error(), bucket.Location(key)) {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
