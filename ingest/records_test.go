package ingest_test

import (
	"bytes"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	kernelAt = 0xffffffff9a000000
	round    = 68
)

// running returns a capture in which process 7 runs /app, mapped at 0x10000.
func running(parts uint64) *perftest.Capture {
	c := perftest.New("x86_64", parts, 0)
	c.Exec(7, "app")
	c.Map(7, 0x10000, 0x8000, 0x1000, "/app")
	return c
}

func TestEachSampleSeesTheMappingsOfItsTime(t *testing.T) {
	c := running(0)
	c.Sample(7, 0x20010)
	c.Map(7, 0x20000, 0x1000, 0, "/first.so")
	c.Sample(7, 0x20010)
	c.Task(perfevent.RecordFork, 8, 8, 7)
	c.Map(7, 0x20000, 0x1000, 0, "/second.so (deleted)")
	c.Sample(7, 0x20010)
	c.Sample(8, 0x20010)
	c.Exec(8, "bad\xffname")
	c.Sample(8, 0x20010)
	c.Task(perfevent.RecordExit, 8, 8, 7)
	c.Task(perfevent.RecordFork, 8, 8, 7)
	c.Sample(8, 0x20010)
	// The first thread may end long before its process.
	c.Task(perfevent.RecordFork, 7, 70, 7)
	c.Task(perfevent.RecordExit, 7, 7, 1)
	c.Now += 10e9
	c.Task(perfevent.RecordExit, 8, 8, 7)
	c.Sample(7, 0x10010)
	equal(t, read(t, c.File(), ingest.Options{}).stacks(), []string{
		"app: ?", "app: /first.so+0x10", "app: /second.so+0x10", "app: /first.so+0x10", "bad\uFFFDname: ?", "app: /second.so+0x10", "app: /app+0x1010",
	})
}

func TestRecordsOfOtherCPUsComeLate(t *testing.T) {
	for _, rounds := range []bool{true, false} {
		c := running(0)
		c.Now = 5e9
		c.Sample(7, 0x20010)
		if rounds {
			c.Add(round, 0)
		}
		c.Now = 4e9
		c.Sample(7, 0x20020)
		c.Map(7, 0x20000, 0x1000, 0, "/late.so")
		want := []string{"app: ?", "app: /late.so+0x10"}
		equal(t, read(t, c.File(), ingest.Options{}).stacks(), want)
		piped, err := readStream(t, c.Pipe(), ingest.Options{})
		equal(t, err, nil)
		equal(t, piped.stacks(), want)
	}
}

func TestAnonymousCopyOfText(t *testing.T) {
	c := running(0)
	c.MapData(7, 0x12000, 0x2000, "//anon")
	c.Map(7, 0x12000, 0x2000, 0x12000, "//anon")
	c.Sample(7, 0x12010)
	c.Map(7, 0x16000, 0x8000, 0x16000, "//anon") // It reaches past the file, so the file is gone.
	c.Sample(7, 0x16010)
	equal(t, read(t, c.File(), ingest.Options{}).stacks(), []string{"app: /app+0x3010", "app: [anon]+0x16010"})
}

func TestPaddedBuildIDs(t *testing.T) {
	c := running(0)
	id := bytes.Repeat([]byte{0xab}, 20)
	for i, path := range []string{"/md5", "/short", "/zero-ended", "/sized"} {
		c.Map(7, uint64(i+2)<<16, 0x1000, 0, path)
		c.Sample(7, uint64(i+2)<<16)
		c.BuildID(path, slices.Concat(id[:[]int{16, 8, 19, 15}[i]], []byte{0}), path == "/sized")
	}
	ab := func(n int) string { return string(bytes.Repeat([]byte("ab"), n)) }
	equal(t, read(t, c.File(), ingest.Options{}).buildIDs(), map[string]string{"/md5": ab(16), "/short": ab(8), "/zero-ended": ab(19) + "00", "/sized": ab(15) + "00"})
}

func TestLibrariesInOneAPKStayApart(t *testing.T) {
	c := running(0)
	c.Map(7, 0x20000, 0x1000, 0x5000, "/base.apk")
	c.Map(7, 0x30000, 0x1000, 0x9000, "/base.apk")
	c.Sample(7, 0x20010)
	c.Sample(7, 0x30010)
	got := read(t, c.File(), ingest.Options{IdentifyInArchive: func(path string, offset uint64, _ batch.Arch) (string, string, uint64) {
		if offset < 0x8000 {
			return "aa", path + "!/a.so", 0x4000
		}
		return "bb", path + "!/b.so", 0x9000
	}})
	equal(t, got.stacks(), []string{"app: /base.apk!/a.so+0x1010", "app: /base.apk!/b.so+0x10"})
	equal(t, got.buildIDs(), map[string]string{"/base.apk!/a.so": "aa", "/base.apk!/b.so": "bb"})
}

func TestCompressedRecordsOfBothTypes(t *testing.T) {
	c := running(0)
	for i := range 500 {
		c.Sample(7, 0x10000+uint64(i))
	}
	want, plain := read(t, c.File(), ingest.Options{}).stacks(), c.Data
	for _, kind := range []uint32{81, 83} {
		var packed bytes.Buffer
		encoder, _ := zstd.NewWriter(&packed)
		c.Data = nil
		for part := range slices.Chunk(plain, 1001) { // Records straddle the parts, and the frame never ends.
			if _, err := encoder.Write(part); err != nil || encoder.Flush() != nil {
				t.Fatal(err)
			}
			if n := packed.Len(); kind == 81 {
				c.Add(kind, 0, packed.Bytes())
			} else {
				c.Add(kind, 0, n, packed.Bytes(), make([]byte, -n&7))
			}
			packed.Reset()
			c.Add(round, 0)
		}
		for _, capture := range [][]byte{c.File(), c.Pipe()} {
			got, err := readStream(t, capture, ingest.Options{})
			equal(t, err, nil)
			equal(t, got.Warnings, nil)
			equal(t, got.stacks(), want)
		}
	}
}

func TestWhatLaterKernelsAdd(t *testing.T) {
	const anyBranch, hardwareIndex, counters, laterField = 1 << 3, 1 << 17, 1 << 19, 1 << 40
	c := running(perfevent.SampleBranches | laterField)
	c.AttrBytes, c.Events[0].BranchType = 200, anyBranch|hardwareIndex|counters
	c.Features[77] = []byte("unknown")
	c.Features[2] = []byte("a damaged table of build IDs")
	c.Add(40, 0, "unknown")
	c.Add(71, 0, 24, [40]byte{}) // AUX data follows its record.
	c.Data = append(c.Data, bytes.Repeat([]byte{0xff}, 24)...)
	c.Side(perfevent.RecordLost, 0, 7, 1, 5)
	c.Sample(7, 0x10010, 1, 0, 0x10020, 0x10030, ^uint64(0), 9, 1234)
	c.Side(perfevent.RecordLost, 0, 7, 1, 2)
	c.Side(perfevent.RecordLostSamples, 0, 7, 7) // perf sums the losses up again.
	got := read(t, c.File(), ingest.Options{})
	equal(t, got.stacks(), []string{"app: /app+0x1010"})
	equal(t, got.samples()[0].Branches, []uint64{0x10020, 0x10030})
	equal(t, []int64{got.Lost, int64(got.samples()[0].Lost)}, []int64{7, 7})
	mentions(t, got.Warnings, "1 records of unknown types")
	mentions(t, got.Warnings, "1 optional header sections")
}

func TestBranchStackAsCallStack(t *testing.T) {
	c := running(perfevent.SampleBranches | perfevent.SampleCallchain)
	c.Events[0].BranchType = 1 << 11
	c.Sample(7, 0x10010, perftest.Chain(perfevent.ContextUser, 0x10010, 0xbad), 2, 0x10100, 0x10000, 0, 0x10200, 0x100f0, 0)
	got := read(t, c.File(), ingest.Options{})
	equal(t, got.stacks(), []string{"app: /app+0x1010 /app+0x1101 /app+0x1201"})
	equal(t, len(got.samples()[0].Branches), 0)
}

func TestDeferredUserChains(t *testing.T) {
	c := running(perfevent.SampleCallchain)
	c.MapKernel(kernelAt, 1<<24, kernelAt, "[kernel.kallsyms]_text")
	for i, cookie := range []uint64{41, 41, 42} {
		ip := kernelAt + uint64(i)
		c.Sample(7, ip, perftest.Chain(perfevent.ContextKernel, ip, perfevent.ContextDeferred, cookie))
	}
	c.Side(perfevent.RecordDeferredChain, 2, 7, 41, perftest.Chain(0x10010, 0x10020))
	equal(t, read(t, c.File(), ingest.Options{}).stacks(), []string{
		"app: [kernel.kallsyms]+0x0 /app+0x1010 /app+0x1020", "app: [kernel.kallsyms]+0x1 /app+0x1010 /app+0x1020", "app: [kernel.kallsyms]+0x2",
	})
}

func TestEventNames(t *testing.T) {
	c := running(0)
	attr := c.Events[0].Attr
	c.Events = nil
	for i, e := range []struct {
		kind uint32
		name string
	}{{1, "task-clock:u"}, {1, "cpu-clock"}, {0, "cycles:ppp"}, {4, "cpu/event=0x3c/k"}, {2, "sched:sched_switch"}, {2, "probe:up"}, {0, ""}} {
		attr.Type = e.kind
		c.Events = append(c.Events, perftest.Event{Attr: attr, Name: e.name})
		c.SampleOf(i, 7, 0x10010)
	}
	var got []string
	for _, s := range read(t, c.File(), ingest.Options{Labels: map[string]string{"service": "shop", "host": "h", "zone": "a"}}).samples() {
		got = append(got, s.series.Event+" "+s.series.Unit+" "+s.series.Labels["modifiers"])
		equal(t, []string{s.series.Service, s.series.Host, s.series.Process, s.series.Labels["zone"], s.series.Labels["host"]}, []string{"shop", "h", "app", "a", ""})
	}
	equal(t, got, []string{
		"cpu nanoseconds u", "cpu-clock nanoseconds ", "cycles count ppp", "cpu/event=0x3c/ count k", "sched:sched_switch count ", "probe:up count ", "cycles count ",
	})
}

func TestKernelAndJITNames(t *testing.T) {
	const moduleAt, programAt = 0xffffffffc0400000, 0xffffffffc0900000
	c := running(perfevent.SampleCallchain)
	c.MapKernel(kernelAt, 1<<24, kernelAt, "[kernel.kallsyms]_stext")
	c.MapKernel(moduleAt, 0x4000, 0, "/lib/modules/6.1/kernel/my-driver.ko.xz")
	c.Side(perfevent.RecordKsymbol, 0, 0, uint64(programAt), uint32(0x100), uint32(1), "bpf_prog_filter")
	c.Map(7, 0x70000, 0x1000, 0x70000, "//anon")
	c.Sample(7, programAt+8, perftest.Chain(perfevent.ContextKernel, programAt+8, moduleAt+0x50, kernelAt+0x110, perfevent.ContextUser, 0x70010, 0x70050))

	// The list is of another boot, and went through a terminal.
	folder := t.TempDir()
	kallsyms := write(t, folder, "kallsyms", []byte("\uFEFFffffffff81000000 T _stext\r\nffffffff81000100 t __alias\r\nffffffff81000100 T do_syscall\r\n"+
		"ffffffff81000108 t $x\r\nffffffff81000200 T unused\r\nffffffffc0001040 t drive\t[my_driver]\r\n"))
	write(t, folder, "perf-7.map", []byte("70000 100 old code\n0x70040 0x20 JS:*later main.js:1\r\n700"))
	got := readFile(t, write(t, folder, "perf.data", c.File()), ingest.Options{Kallsyms: kallsyms})
	equal(t, got.samples()[0].frames(), []string{"bpf_prog_filter", "drive", "do_syscall", "old code", "JS:*later main.js:1"})
	symbolCounts := map[string]int{}
	for _, binary := range got.batches[0].Binaries {
		symbolCounts[binary.Path] += len(binary.Symbols)
	}
	if symbolCounts["[kernel.kallsyms]"] != 1 {
		t.Errorf("only the one needed kernel symbol should travel: %v", symbolCounts)
	}
	for text, want := range map[string]string{"0000000000000000 T _stext\n": "kptr_restrict", "hello\n": "ADDRESS TYPE NAME"} {
		_, err := readStream(t, c.File(), ingest.Options{Kallsyms: write(t, folder, "bad", []byte(text))})
		mentions(t, err, want)
	}
}

func TestWallClock(t *testing.T) {
	midnight := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	c := running(0)
	for _, seconds := range []uint64{50, 59, 61} {
		c.Now = seconds*1e9 - 1000
		c.Sample(7, 0x10010)
	}
	check := func(got *result) {
		t.Helper()
		var times []time.Duration
		for _, s := range got.samples() {
			times = append(times, time.UnixMicro(s.Time).Sub(midnight))
		}
		equal(t, times, []time.Duration{-10 * time.Second, -time.Second, time.Second})
		equal(t, len(got.batches), 2)
	}
	path := write(t, t.TempDir(), "perf.data", c.File())
	if err := os.Chtimes(path, time.Time{}, midnight.Add(time.Second)); err != nil {
		t.Fatal(err)
	}
	check(readFile(t, path, ingest.Options{}))
	c.Features[29] = perftest.Pack(uint32(1), uint32(1), midnight.UnixNano(), uint64(60e9))
	check(read(t, c.File(), ingest.Options{}))
}

func TestSilentPipeEmitsWhatItHas(t *testing.T) {
	t.Parallel()
	c := running(0)
	c.Sample(7, 0x10010)
	c.Add(round, 0)
	reader, writer := io.Pipe()
	go func() { _, _ = writer.Write(c.Pipe()) }()
	// The pipe ends only once its sample is out.
	report, err := ingest.Read(t.Context(), "pipe", reader, ingest.Options{}, func(b *batch.Batch) error {
		if age := time.Since(time.UnixMicro(b.Samples.TimeDeltas[0])); b.FromFile || age < 0 || age > time.Minute {
			t.Errorf("the sample is %v old; from a file: %v", age, b.FromFile)
		}
		return writer.Close()
	})
	if err != nil || report.Samples != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
}
