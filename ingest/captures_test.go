package ingest_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func content(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestPublicCaptures(t *testing.T) {
	testenv.Long(t)
	folder := testenv.Shared(t, "perfdata")
	facts := map[string]map[string]map[string]string{}
	for _, row := range strings.Split(strings.TrimSpace(string(content(t, filepath.Join(folder, "expected.tsv")))), "\n")[1:] {
		f := strings.Split(row, "\t")
		if facts[f[0]] == nil {
			facts[f[0]] = map[string]map[string]string{}
		}
		if facts[f[0]][f[1]] == nil {
			facts[f[0]][f[1]] = map[string]string{}
		}
		facts[f[0]][f[1]][f[2]] = f[3]
	}
	for name, want := range facts {
		t.Run(name, func(t *testing.T) {
			got := readFile(t, filepath.Join(folder, name+".zst"), ingest.Options{})
			if strings.Contains(name, "intel_pt") {
				mentions(t, got.Warnings, "perf inject")
				got.Warnings = got.Warnings[1:]
			}
			equal(t, append([]string(nil), got.Warnings...), nil)
			totals := map[string][2]int64{}
			for event, samples := range want["samples"] {
				count, _ := strconv.ParseInt(samples, 10, 64)
				period, _ := strconv.ParseInt(want["period_sum"][event], 10, 64)
				event = regexp.MustCompile(`:[upH]+(/?)$`).ReplaceAllString(event, "$1")
				event = strings.Replace(event, "cpu_core/cycles/", "cycles", 1)
				totals[strings.TrimSuffix(event, "-clock")] = [2]int64{count, period}
			}
			equal(t, got.totals(), totals)

			branches := 0
			for _, s := range got.samples() {
				branches += len(s.Branches) / 2
			}
			if listed, ok := want["branch_entries"]["-"]; ok {
				equal(t, strconv.Itoa(branches), listed)
			}
			padded := func(id string) string { return id + strings.Repeat("0", 40-len(id)) }
			compared := 0
			for path, id := range got.buildIDs() {
				if listed, ok := want["build_id"][path]; ok {
					compared++
					if padded(id) != padded(listed) {
						t.Errorf("%s has build ID %q, want %s", path, id, listed)
					}
				}
			}
			if compared == 0 && len(want["build_id"]) > 0 {
				t.Errorf("none of the binaries %v is among %v", got.buildIDs(), want["build_id"])
			}
		})
	}
}

func TestArchitectureAndBuildIDsOfTheCorpus(t *testing.T) {
	for name, want := range map[string]batch.Arch{
		"armv7-pipe-zstd": batch.Arch_ARCH_ARM, "armv7-compat": batch.Arch_ARCH_ARM,
		"arm64-fp": batch.Arch_ARCH_ARM64, "x86-64-buildid-mmap": batch.Arch_ARCH_X86_64,
	} {
		got := readFile(t, testenv.Shared(t, "corpus", name, "perf.data.zst"), ingest.Options{})
		if s := got.samples()[got.Samples/2]; s.series.Arch != want || s.series.Service != "orders" || s.series.Event != "cpu" {
			t.Errorf("%s: series %v", name, s.series)
		}
		ids := got.buildIDs()
		if len(ids["/opt/orders/orders"]) != 40 {
			t.Errorf("%s: build IDs %v", name, ids)
		}
		if id, listed := ids["[vdso]"]; name == "armv7-compat" && (id != "" || !listed) {
			t.Errorf("a 32-bit task's vDSO has the ID %q of the 64-bit one", id)
		}
	}
}

func TestCutCaptureKeepsItsWholeSamples(t *testing.T) {
	for _, name := range []string{"armv7-thumb-gcc", "x86-64-zstd", "x86-64-pipe"} {
		packed := testenv.Shared(t, "corpus", name, "perf.data.zst")
		plain := testenv.Decompress(t, packed)
		whole := read(t, plain, ingest.Options{}).samples()
		for _, cut := range [][]byte{plain[:len(plain)/2+3], content(t, packed)[:400_000]} {
			got := read(t, cut, ingest.Options{})
			mentions(t, got.Warnings, "cut short")
			if n := got.Samples; n < int64(len(whole))/4 || n >= int64(len(whole)) {
				t.Errorf("%s: %d of %d samples", name, n, len(whole))
			}
			equal(t, got.samples()[100].series.Arch, whole[100].series.Arch)
			if name == "armv7-thumb-gcc" { // It has one CPU, so no other's records are among the lost.
				equal(t, got.samples()[100].State, whole[100].State)
			}
		}
	}
}

func TestKilledPerf(t *testing.T) {
	data := testenv.Decompress(t, testenv.Shared(t, "corpus", "arm64-gcc", "perf.data.zst"))
	data = data[:len(data)/2]
	clear(data[48:56]) // perf writes the size of its records when it ends.
	got := read(t, data, ingest.Options{Identify: func(path string, arch batch.Arch) string {
		return map[bool]string{true: "abcd"}[path == "/opt/orders/orders" && arch == batch.Arch_ARCH_ARM64]
	}})
	mentions(t, got.Warnings, "did not finish")
	equal(t, got.buildIDs()["/opt/orders/orders"], "abcd")
	if got.Samples < 700 {
		t.Errorf("got %d samples", got.Samples)
	}
}

func TestTotalsOfOtherProducers(t *testing.T) {
	root := testenv.Unpack(t, testenv.Shared(t, "producers", "pprof.tar.zst"), testenv.Shared(t, "producers", "android.tar.zst"))
	for name, want := range map[string]map[string]int64{
		"cppbench.contention": {"contentions": 3500, "delay": 690_508_213},
		"cppbench.cpu":        {"samples": 712, "cpu": 7_120_000_000},
		"cppbench.heap":       {"objects": 41_063, "space": 80_935_293},
		"go.crc32.cpu":        {"samples": 211, "cpu": 2_110_000_000},
		"gobench.heap":        {"alloc_objects": 83_134, "alloc_space": 350_314_738, "inuse_objects": 11_445, "inuse_space": 7_721_316},
		"java.cpu":            {"samples": 7, "cpu": 70_000_000},
	} {
		got := map[string]int64{}
		for event, sums := range readFile(t, filepath.Join(root, "pprof", name), ingest.Options{}).totals() {
			if got[event] = sums[1]; event == "cpu" {
				got["samples"] = sums[0]
			}
		}
		equal(t, got, want)
	}
	for name, want := range map[string]int64{"display_bitmaps": 525, "with_two_event_types": 10, "with_callchain_record": 21, "with_arm_regs": 1} {
		got := readFile(t, filepath.Join(root, "android", "perf_"+name+".data"), ingest.Options{})
		equal(t, got.Samples, want)
		equal(t, got.Warnings, nil)
	}
}

func TestSimpleperfsTimeOffTheCPU(t *testing.T) {
	folder := filepath.Join(testenv.Unpack(t, testenv.Shared(t, "producers", "android.tar.zst")), "android")
	totals := readFile(t, filepath.Join(folder, "perf_with_trace_offcpu_v2.data"), ingest.Options{}).totals()
	equal(t, totals["cpu"][0]+totals["sched:sched_switch"][0], 304)
	equal(t, totals["off-cpu"][1]/1e6, 359) // The sum over its switch records.
}

func TestSimpleperfNamesAgreeWithItsOwnListing(t *testing.T) {
	folder := filepath.Join(testenv.Unpack(t, testenv.Shared(t, "producers", "android.tar.zst")), "android")
	got := readFile(t, filepath.Join(folder, "perf_display_bitmaps.data"), ingest.Options{})
	counts := map[string]int{}
	for _, s := range got.samples() {
		for _, frame := range s.frames() {
			counts[frame]++
		}
	}
	// Java, kernel and C names need no demangling. The listing hides the frames of ART's interpreter.
	listed := map[string]int{}
	for _, m := range regexp.MustCompile(`(?m)^\s+[0-9a-f]+ ([\w.$]+) \(`).FindAllSubmatch(content(t, filepath.Join(folder, "perf_display_bitmaps.perf-script")), -1) {
		if name := string(m[1]); !strings.HasPrefix(name, "art_") {
			listed[name]++
		}
	}
	if len(listed) < 400 {
		t.Fatalf("found only %d names in the listing", len(listed))
	}
	for name, want := range listed {
		if counts[name] != want {
			t.Errorf("%s is in %d frames, want %d", name, counts[name], want)
		}
	}
}

func TestAbseilProfile(t *testing.T) {
	got := readFile(t, filepath.Join(testenv.Unpack(t, testenv.Shared(t, "producers", "abseil.tar.zst")), "abseil", "heap.pb"), ingest.Options{})
	equal(t, got.totals(), map[string][2]int64{"space": {9, 12_795}})
	s := got.samples()[0]
	equal(t, s.frames()[:2], []string{"/srv/emit/emit+0x1e52", "/srv/emit/emit+0x1eba"})
	equal(t, got.buildIDs()["/srv/emit/emit"], "dca6617e95f46d9e")
	equal(t, []any{s.series.Service, s.series.DropFrames, s.series.DefaultSampleType, s.series.Comments, s.series.NumericLabels[0].Value},
		[]any{"emit", "Record", "space", []string{"table growth"}, int64(4096)})
}

func TestRecordingsOfThisMachine(t *testing.T) {
	perf, folder := testenv.Program(t, "perf"), t.TempDir()
	if output, err := exec.CommandContext(t.Context(), perf, "stat", "-e", "cpu-clock:u", "true").CombinedOutput(); err != nil {
		testenv.Skip(t, "needs permission to use perf: %s", output)
	}
	const busy = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"
	for name, options := range map[string][]string{
		"threads":            {"-e", "cpu-clock:u", "--threads", "-g"},
		"compressed threads": {"-e", "cpu-clock:u", "--threads", "-z", "--call-graph", "dwarf"},
		"two clocks":         {"-e", "task-clock:u,cpu-clock:u", "-k", "monotonic"},
		"group":              {"-e", "{cpu-clock,task-clock}:Su"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(folder, name)
			testenv.Run(t, folder, perf, slices.Concat([]string{"record", "-q", "-N", "--no-bpf-event", "-o", path}, options, []string{"sh", "-c", busy})...)
			listing := testenv.Run(t, folder, perf, "script", "-i", path, "-G", "-F", "period")
			var want, sum int64
			for period := range strings.FieldsSeq(listing) {
				n, _ := strconv.ParseInt(period, 10, 64)
				want += n
			}
			got := readFile(t, path, ingest.Options{})
			for _, s := range got.samples() {
				sum += s.Value
			}
			if sum != want || got.totals()["cpu"][0] == 0 || len(got.Warnings) > 0 {
				t.Errorf("got %v and %q, want periods of %d in all", got.totals(), got.Warnings, want)
			}
			if strings.Contains(options[1], ",") && len(got.totals()) != 2 {
				t.Errorf("the second clock must keep its name: %v", got.totals())
			}
			if info, _ := os.Stat(path); info.IsDir() {
				captures, _, _ := ingest.Expand([]string{path})
				equal(t, captures, []string{path})
				_, err := ingest.Read(t.Context(), "data", bytes.NewReader(content(t, filepath.Join(path, "data"))), ingest.Options{}, nil)
				mentions(t, err, "--threads")
			}
		})
	}
}
