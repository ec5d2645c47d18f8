package sql

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func needDuckDB(t *testing.T) {
	if !Available {
		t.Skip("needs a build with DuckDB")
	}
}

func run(t *testing.T, options Options, format, statements string) string {
	t.Helper()
	result, err := Run(t.Context(), options, statements)
	testfleet.Must(t, err)
	var text strings.Builder
	testfleet.Must(t, result.Write(&text, format))
	return text.String()
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestABuildWithoutDuckDBSaysSo(t *testing.T) {
	_, err := Run(t.Context(), Options{Store: store.Folder(t.TempDir())}, "SELECT 1")
	if (err == nil) != Available || err != nil && !strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Errorf("got %v", err)
	}
}

// fleet has a release that made crc32 dearer, a week after the one before.
func fleet(t *testing.T, lastWeek, thisWeek time.Time) store.Bucket {
	locations := map[string]*aggregate.Location{}
	for i, name := range []string{"main", "handle", "parse", "crc32", "flush", "write"} {
		l := aggregate.Location{Binary: "/bin/app", BuildID: "aa01", Address: uint64(16 * (i + 1))}
		l.Frames = []aggregate.Frame{{Function: name, SystemName: name, File: name + ".c", Line: uint32(10 + i)}}
		switch name {
		case "crc32":
			l.Binary, l.BuildID = "/lib/libz.so.1", "bb02"
		case "handle":
			l.Binary, l.BuildID = "[python]", ""
		case "write":
			l.Binary, l.BuildID, l.Kernel = "[kernel.kallsyms]", "", true
		}
		locations[name] = aggregate.NewLocation(l)
	}
	var all []aggregate.Row
	add := func(at time.Time, series *batch.Series, stack, unwind string, counts aggregate.Counts) {
		var picked []*aggregate.Location
		for _, name := range slices.Backward(strings.Fields(stack)) {
			picked = append(picked, locations[name])
		}
		all = append(all, aggregate.Row{Time: at.UnixMicro(), Series: aggregate.NewSeries(series), Stack: aggregate.NewStack(picked), Unwind: unwind, Counts: counts})
	}
	seconds := func(n int64) aggregate.Counts { return aggregate.Counts{Samples: 20 * n, Value: n * 1e9} }
	old, current, db := rows.CPU("api", "h1", "release", "1.0").Series, rows.CPU("api", "h2", "release", "1.1").Series, rows.CPU("db", "h3").Series
	db.Arch = batch.Arch_ARCH_X86_64
	heap := &batch.Series{Service: "api", Host: "h2", Event: "inuse_space", Unit: "bytes", Kind: batch.Kind_KIND_GAUGE}
	add(lastWeek, old, "main handle crc32", "complete", seconds(10))
	add(lastWeek, old, "main handle parse parse", "complete", seconds(30))
	add(thisWeek, current, "main handle crc32", "complete", seconds(35))
	add(thisWeek, current, "main handle parse parse", "complete", seconds(25))
	add(thisWeek, db, "flush crc32", "no rule", seconds(4))
	add(thisWeek, db, "main flush write", "complete", seconds(16))
	add(lastWeek, heap, "main parse", "complete", aggregate.Counts{Value: 1000, Snapshots: 1})
	for request, snapshots := range map[string]int64{"1": 2, "2": 0} {
		labelled := proto.CloneOf(heap)
		labelled.Labels, labelled.NumericLabels = map[string]string{"request": request}, []*batch.NumericLabel{{Key: "request", Unit: batch.SampleLabelUnit}}
		add(thisWeek, labelled, "main parse", "complete", aggregate.Counts{Value: 4000, Snapshots: snapshots})
	}

	bucket := store.Folder(filepath.Join(t.TempDir(), "it's [a] st*re?", "date=x"))
	rows.Commit(t, bucket, "a", all)
	rows.RollUp(t, bucket, lastWeek.Truncate(24*time.Hour))
	return bucket
}

func TestEveryQueryOfTheManual(t *testing.T) {
	needDuckDB(t)
	lastWeek, thisWeek := time.Now().UTC().AddDate(0, 0, -9), time.Now().UTC().AddDate(0, 0, -2)
	options := Options{Store: fleet(t, lastWeek, thisWeek)}
	manual, err := os.ReadFile(testenv.Root("docs", "sql.md"))
	testfleet.Must(t, err)
	var got []string
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		got = append(got, strings.Join(strings.Fields(run(t, options, "csv", block[1])), " "))
	}
	same(t, got, []string{
		"service,seconds,hosts api,100,2 db,20,1",
		"function,self_seconds,total_seconds parse,55,55 crc32,45,45 handle,0,100 main,0,100",
		"library,seconds,services libz.so.1,49,2",
		"function,growth crc32,23.8 write,20",
		"arch,percent armv7,45 x86-64,20",
		"release,host,seconds 1.1,h2,35 1.0,h1,10 ,h3,4",
		"date,seconds " + lastWeek.Format(time.DateOnly) + ",10 " + thisWeek.Format(time.DateOnly) + ",39",
		"caller,seconds handle,45 flush,4",
		"callee,seconds parse,55 crc32,45",
		"file,line,leaf,seconds parse.c,12,parse,55 crc32.c,13,crc32,49 write.c,15,write,16",
		"service,percent db,80 api,0",
		"service,language,seconds,own_seconds api,[python],100,0 db,native,20,20",
		"unwind_binary,reason,samples /bin/app,no rule,80",
		"function,bytes parse,3000",
		"binary,build_id,samples /bin/app,aa01,1100",
	})
}

func TestViewsCountEachRowOnce(t *testing.T) {
	needDuckDB(t)
	options := Options{Store: store.Folder(t.TempDir())}
	totals := func() string {
		return run(t, options, "csv", "SELECT (SELECT sum(samples) FROM samples) s, (SELECT sum(samples) FROM hourly) h, (SELECT sum(samples) FROM daily) d")
	}
	commit := func(name string, minute time.Duration, samples int64) {
		at := rows.Start.Add(minute * time.Minute).UnixMicro()
		rows.Commit(t, options.Store, name, []aggregate.Row{{Time: at, Series: rows.CPU("api", "h1"), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: samples}}})
	}
	same(t, totals(), "s,h,d\n,,\n")
	commit("a", 5, 1)
	rows.RollUp(t, options.Store, rows.Start)
	commit("b", 70, 10)
	same(t, totals(), "s,h,d\n11,11,1\n")
	same(t, run(t, options, "csv", "SELECT time FROM hourly ORDER BY ALL"), "time\n2026-03-01T00:00:00Z\n2026-03-01T01:00:00Z\n")
	testfleet.Must(t, options.Store.Delete(t.Context(), archive.Samples.Key(rows.Start, "a")))
	same(t, totals(), "s,h,d\n11,11,1\n")
	options.From = rows.Start.Add(time.Hour)
	same(t, totals(), "s,h,d\n10,10,\n")
}

func TestMacrosAgreeWithTheEngine(t *testing.T) {
	needDuckDB(t)
	engine := query.Engine{Store: store.Folder(t.TempDir())}
	rows.Commit(t, engine.Store, "a", rows.Random(4, 600))
	flame, err := engine.Flame(t.Context(), &query.Query{}, 1)
	testfleet.Must(t, err)
	var want, got []string
	for i, name := range flame.Names {
		want = append(want, fmt.Sprintln(name, flame.Functions.Self[i], flame.Functions.Total[i]))
	}
	function, err := engine.Function(t.Context(), query.Query{}, "a;b")
	testfleet.Must(t, err)
	for mark, neighbours := range [][]query.Neighbour{function.Callers, function.Callees} {
		for _, neighbour := range neighbours {
			want = append(want, fmt.Sprintln(neighbour.Name, -1-mark, neighbour.Value))
		}
	}
	result, err := Run(t.Context(), Options{Store: engine.Store}, `WITH cpu AS (FROM samples WHERE event = 'cpu')
		SELECT function, self, total FROM functions(cpu) UNION ALL SELECT caller, -1, total FROM callers(cpu, 'a;b') UNION ALL SELECT callee, -2, total FROM callees(cpu, 'a;b')`)
	testfleet.Must(t, err)
	for _, row := range result.Rows {
		got = append(got, fmt.Sprintln(row...))
	}
	if len(function.Callers) == 0 || len(function.Callees) == 0 {
		t.Fatal("the rows lack the function")
	}
	same(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func TestGaugesAgreeWithTheEngineOverARollout(t *testing.T) {
	needDuckDB(t)
	var all []aggregate.Row
	for host, life := range map[string]struct{ from, to, pace time.Duration }{
		"steady": {0, 300, 1}, "old": {0, 70, 1}, "new": {70, 300, 1}, "brief": {100, 130, 5},
		"outOfStep": {7, 295, 10}, "late": {21, 300, 10}, "hourly": {180, 300, 60}, "once": {50, 51, 1},
	} {
		series := aggregate.NewSeries(&batch.Series{Service: "api", Host: host, Event: "inuse_space", Unit: "bytes", Kind: batch.Kind_KIND_GAUGE})
		for minute := life.from; minute < life.to; minute += life.pace {
			all = append(all, aggregate.Row{
				Time: rows.Start.Add(minute * time.Minute).UnixMicro(), Series: series, Stack: rows.Stack(host), Counts: aggregate.Counts{Value: 30000, Snapshots: 1},
			})
		}
	}
	engine := query.Engine{Store: store.Folder(t.TempDir())}
	rows.Commit(t, engine.Store, "a", all)
	for range 2 {
		flame, err := engine.Flame(t.Context(), &query.Query{}, 1)
		testfleet.Must(t, err)
		want, got := map[string]float64{}, map[string]float64{}
		for i, name := range flame.Names {
			want[name] = float64(flame.Functions.Self[i])
		}
		same(t, []float64{want["steady"], want["old"], want["new"]}, []float64{30000, 7000, 23000})
		var levels []struct {
			Function string
			Self     float64
		}
		testfleet.Must(t, json.Unmarshal([]byte(run(t, Options{Store: engine.Store}, "json", "SELECT function, self FROM functions(samples)")), &levels))
		for _, level := range levels {
			got[level.Function] = level.Self
		}
		// The engine carries what rounding leaves over to the next stack.
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1)); diff != "" {
			t.Error(diff)
		}
		rows.RollUp(t, engine.Store, rows.Start)
	}
}

func TestEveryTypeIsPrinted(t *testing.T) {
	needDuckDB(t)
	same(t, run(t, Options{Store: store.Folder(t.TempDir())}, "json", `SELECT 1; SELECT NULL a, true a, 18446744073709551616 b, -1.50 c, 1e10::DOUBLE d, 'nan'::DOUBLE e,
		DATE '2026-03-01' f, [1, NULL] g, MAP {'z': '<', 'y': 'x'} h, {k: 1.5::FLOAT} i, INTERVAL 90 SECOND j, 'a'::BLOB k`),
		`[{"a":null,"a_1":true,"b":18446744073709551616,"c":-1.5,"d":10000000000,"e":"NaN","f":"2026-03-01","g":[1,null],"h":{"z":"<","y":"x"},"i":{"k":1.5},"j":"P0M0DT90S","k":"\\x61"}]`+"\n")
}

func TestCellsStayText(t *testing.T) {
	result := Result{[]string{"=name", "n"}, [][]any{{"=1+1", json.Number("-5")}, {" @x", nil}, {"a,\"b\nc", json.Number("10")}}}
	var text, table strings.Builder
	testfleet.Must(t, result.Write(&text, "csv"))
	records, err := csv.NewReader(strings.NewReader(text.String())).ReadAll()
	testfleet.Must(t, err)
	same(t, records, [][]string{{"'=name", "n"}, {"'=1+1", "-5"}, {"' @x", ""}, {"a,\"b\nc", "10"}})
	testfleet.Must(t, result.Write(&table, "table"))
	same(t, table.String(), "=name          n\n=1+1          -5\n @x         NULL\n\"a,\\\"b\\nc\"    10\n")
}

func TestExtensionsComeFromNowhere(t *testing.T) {
	needDuckDB(t)
	same(t, run(t, Options{Store: store.Folder(t.TempDir())}, "csv", `SELECT current_setting('autoinstall_known_extensions') AS install,
		current_setting('autoload_known_extensions') AS loads, current_setting('custom_extension_repository') LIKE '/%' AS folder`), "install,loads,folder\nfalse,false,true\n")
}

func TestADamagedFileIsNamed(t *testing.T) {
	needDuckDB(t)
	bucket := store.Folder(t.TempDir())
	rows.Commit(t, bucket, "a", rows.Random(1, 100))
	path := bucket.Location(archive.Samples.Key(rows.Start, "a"))
	whole, err := os.ReadFile(path)
	testfleet.Must(t, err)
	for _, damaged := range [][]byte{whole[:len(whole)/2], slices.Concat(whole[:40], make([]byte, 1000), whole[1040:])} {
		testfleet.Must(t, os.WriteFile(path, damaged, 0o666))
		if _, err := Run(t.Context(), Options{Store: bucket}, "FROM samples"); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v", err)
		}
	}
}

func TestS3IsReadThroughCopies(t *testing.T) {
	needDuckDB(t)
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"} {
		t.Setenv(name, value)
	}
	bucket, err := storeurl.Open(t.Context(), testfleet.S3Store(testfleet.S3(t), "sql"))
	testfleet.Must(t, err)
	options := Options{Store: bucket, Cache: t.TempDir()}
	for _, count := range []int{50, 80} {
		all, want := rows.Random(1, count), int64(0)
		for _, row := range all {
			want += row.Value
		}
		rows.Commit(t, bucket, "replaced", all)
		for range 2 {
			same(t, run(t, options, "csv", "SELECT sum(value) AS v FROM samples"), fmt.Sprintf("v\n%d\n", want))
		}
	}
	copies, _ := os.ReadDir(filepath.Join(options.Cache, "sql"))
	same(t, len(copies), 6)
}
