package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// tracesTable returns the rows of a table of the shared traces, without its heading.
func tracesTable(t *testing.T, name string) (rows [][]string) {
	t.Helper()
	text, err := os.ReadFile(testenv.Shared(t, "traces", name))
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(text)), "\n")[1:] {
		rows = append(rows, strings.Split(line, "\t"))
	}
	return rows
}

// tracedBinaries unpacks binaries of the shared traces into a new folder.
func tracedBinaries(t *testing.T, names ...string) string {
	t.Helper()
	folder := t.TempDir()
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(folder, filepath.Base(name)), testenv.Decompress(t, testenv.Shared(t, "traces", name+".zst")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// storeTraces runs files of the shared traces into one store, each as a service of its own name.
func storeTraces(t *testing.T, symbols string, names ...string) (store string) {
	t.Helper()
	store = t.TempDir()
	for _, name := range names {
		fleetprof(t, "run", testenv.Shared(t, "traces", name+".zst"), "--store", store, "--symbols", symbols, "--label", "service="+name)
	}
	return store
}

// wantExpectedTotals holds a store to each row of expected.tsv, for those files, that query has an answer to.
// query gives the file, the name of the total and its value. A total that it lacks is 0 if it matches covered.
func wantExpectedTotals(t *testing.T, files []string, covered, query string) {
	t.Helper()
	got := map[string]string{}
	for line := range strings.Lines(duckdb(t, query)) {
		at := strings.LastIndexByte(line, ',')
		got[strings.ReplaceAll(line[:at], `"`, "")] = strings.TrimSpace(line[at+1:])
	}
	compared, isCovered := 0, regexp.MustCompile(covered)
	for _, row := range tracesTable(t, "expected.tsv") {
		if slices.Contains(files, row[0]) && isCovered.MatchString(row[1]) {
			if compared++; got[row[0]+","+row[1]] != row[2] && (row[2] != "0" || got[row[0]+","+row[1]] != "") {
				t.Errorf("%s: %s is %q, want %s", row[0], row[1], got[row[0]+","+row[1]], row[2])
			}
		}
	}
	if compared < 6*len(files) {
		t.Errorf("only %d totals were compared", compared)
	}
}

func TestSPERecordsReachTheStore(t *testing.T) {
	t.Parallel()
	files := []string{"spe/spe-context.data", "spe/spe-context-v2.data", "spe/spe-switch.data", "spe/spe-thread.data"}
	symbols := tracedBinaries(t, "spe/spe-a", "spe/spe-b")
	store := storeTraces(t, symbols, files...)
	tables := fmt.Sprintf(`CREATE VIEW s AS FROM '%[1]s/samples/**/*.parquet';
		CREATE VIEW c AS SELECT *, parse_filename("binary") AS name FROM '%[1]s/code/**/*.parquet';`, store)
	// The store holds neither threads nor the classes of operations. The tests of ingest and of its decoder cover those totals.
	wantExpectedTotals(t, files, `^(records$|records in|retired (not_)?taken|distinct)`, tables+`
		SELECT service, 'records', sum(samples) FROM s WHERE event = 'arm_spe' GROUP BY ALL UNION ALL
		SELECT service, 'records in ' || replace(parse_filename(binaries[1]), '[kernel.kallsyms]', 'kernel'), sum(samples) FROM s GROUP BY ALL UNION ALL
		SELECT service, 'retired ' || replace(kind, 'branch', 'taken') || ' in ' || name, sum(samples) FROM c GROUP BY ALL UNION ALL
		SELECT service, 'distinct retired taken pairs in ' || name, count(DISTINCT (address, target)) FROM c WHERE kind = 'branch' GROUP BY ALL`)

	for _, file := range files {
		want := map[string]int{}
		for _, row := range tracesTable(t, strings.NewReplacer("-v2", "", ".data", ".tsv").Replace(file)) {
			name, class, retired, address, target := row[0], row[2], row[3] == "1", row[4], row[5]
			records, _ := strconv.Atoi(row[6])
			if name == "kernel" {
				continue
			}
			want[name+",sample,"+address+",0"] += records
			if kind := map[string]string{"taken": "branch", "not_taken": "not_taken"}[class]; kind != "" && retired {
				want[name+","+kind+","+address+","+target] += records
			}
		}
		got := map[string]int{}
		for line := range strings.Lines(duckdb(t, tables+`SELECT name, kind, printf('%x', address), printf('%x', target), sum(samples) FROM c WHERE service = '`+file+`' GROUP BY ALL`)) {
			at := strings.LastIndexByte(line, ',')
			got[line[:at]], _ = strconv.Atoi(strings.TrimSpace(line[at+1:]))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the code rows of %s (-want +got):\n%s", file, diff)
		}
	}
}

// With only branches recorded, samples say nothing of the instructions between them.
func TestAFDOFromSPEBranchesAgreesWithAllOperations(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(tracedBinaries(t, "spe/spe-a"), "spe-a")
	shares := func(name string) map[string]float64 {
		counts := afdoCounts(parseAFDO(t, createAFDO(t, testenv.Shared(t, "traces", "spe", name+".data.zst"), "--binary", binary)))
		var largest uint64
		for _, count := range counts {
			largest = max(largest, count)
		}
		shares := map[string]float64{}
		for key, count := range counts {
			shares[key] = float64(count) / float64(largest)
		}
		return shares
	}
	branches, all := shares("spe-switch"), shares("spe-context")
	for key, share := range all {
		if difference := branches[key] - share; max(difference, -difference) > 0.1 {
			t.Errorf("%s has %.2f of the largest count from branches, and %.2f from all operations", key, branches[key], share)
		}
	}
	if len(all) < 10 {
		t.Errorf("the profile holds only %v", all)
	}
}

func TestInjectTextReachesTheStore(t *testing.T) {
	t.Parallel()
	files := []string{"etm/perf_inject.data", "etm/perf_inject_small.data", "etm/inject_lbr.data"}
	store := storeTraces(t, tracedBinaries(t, "etm/etm_test_loop", "etm/etm_test_loop_small", "etm/lbr_test_loop"), files...)
	code := fmt.Sprintf("'%s/code/**/*.parquet'", store)
	wantExpectedTotals(t, files, ``, `SELECT service, kind || ' lines', count(*) FROM `+code+` GROUP BY ALL UNION ALL
		SELECT service, kind || ' total', sum(samples) FROM `+code+` GROUP BY ALL`)
	// simpleperf's output for BOLT has the ELF addresses of the same ranges.
	got := duckdb(t, `SELECT printf('F %x %x %d', address, target, samples) FROM `+code+` WHERE service = 'etm/perf_inject_small.data' AND kind = 'range' ORDER BY address`)
	want, _, _ := strings.Cut(string(testenv.Decompress(t, testenv.Shared(t, "traces", "etm", "perf_inject_small_bolt.data.zst"))), "\nB ")
	if diff := cmp.Diff(want, strings.ReplaceAll(got, `"`, "")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAFDOFromInjectText(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(tracedBinaries(t, "etm/lbr_test_loop"), "lbr_test_loop")
	counts := func(input string) map[string]uint64 {
		return afdoCounts(parseAFDO(t, createAFDO(t, input, "--binary", binary)))
	}
	sampled := counts(testenv.Shared(t, "traces", "etm", "inject_lbr.data.zst"))
	if len(sampled) == 0 {
		t.Fatal("the profile is empty")
	}
	// A trace has the same ranges and branches, and no addresses.
	trace := filepath.Join(t.TempDir(), "trace.txt")
	if err := os.WriteFile(trace, []byte("2\n910-91b:31\n940-94d:341\n0\n2\n91b->910:32\n94d->940:353\n// /home/lbr_test_loop\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(sampled, counts(trace)); diff != "" {
		t.Errorf("(-branch stacks +trace):\n%s", diff)
	}
}

func TestRawTraceIsAnsweredWithItsDecoder(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"perf_etm.data", "old_branch_list.data"} {
		got := attempt(t, nil, "run", testenv.Shared(t, "traces", "etm", name+".zst"), "--store", t.TempDir())
		if wantText(t, got.stderr, name, "simpleperf inject -i FILE"); got.status != 1 {
			t.Errorf("%s: exit status %d, want 1", name, got.status)
		}
	}
}
