package ingest_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

func oneSample() *perftest.Capture {
	c := running(0)
	c.Sample(7, 0x10010)
	return c
}

// pprofOf returns a profile that is not compressed, with a sample for each row of values. types are "type/unit".
func pprofOf(period string, types []string, rows ...[]int64) []byte {
	valueType := func(text string) *profile.ValueType {
		name, unit, _ := strings.Cut(text, "/")
		return &profile.ValueType{Type: name, Unit: unit}
	}
	mapping := &profile.Mapping{ID: 1, Start: 0x5000, Limit: 0x9000, Offset: 0x1000, File: "/bin/app", BuildID: "ABCD"}
	function := &profile.Function{ID: 1, Name: "main"}
	p := &profile.Profile{
		PeriodType: valueType(period), Period: 10, Mapping: []*profile.Mapping{mapping}, Function: []*profile.Function{function},
		Location: []*profile.Location{{ID: 1, Mapping: mapping, Address: 0x5010}, {ID: 2, Line: []profile.Line{{Function: function}}}},
	}
	for _, text := range types {
		p.SampleType = append(p.SampleType, valueType(text))
	}
	for i, row := range rows {
		p.Sample = append(p.Sample, &profile.Sample{Location: p.Location, Value: row, NumLabel: map[string][]int64{"row": {int64(i + 1)}}})
	}
	var data bytes.Buffer
	_ = p.WriteUncompressed(&data)
	return data.Bytes()
}

func TestPprofSampleTypes(t *testing.T) {
	for _, c := range []struct {
		period string
		types  []string
		want   []string
	}{
		{"cpu/nanoseconds", []string{"samples/count", "cpu/nanoseconds"}, []string{"cpu nanoseconds KIND_SAMPLED 2 30 0"}},
		{"cpu/milliseconds", []string{"cpu/milliseconds"}, []string{"cpu nanoseconds KIND_SAMPLED 1 2000000 0"}},
		{"cpu/microseconds", []string{"samples/count"}, []string{"cpu nanoseconds KIND_SAMPLED 2 20000 0"}},
		{"cycles/count", []string{"samples/count", "cycles/count"}, []string{"cycles count KIND_SAMPLED 2 30 0"}},
		{"space/bytes", []string{"alloc_space/bytes", "inuse_space/bytes"}, []string{"alloc_space bytes KIND_TOTAL 1 2 0", "inuse_space bytes KIND_GAUGE 1 30 1"}},
	} {
		got := read(t, pprofOf(c.period, c.types, []int64{2, 30}[:len(c.types)], make([]int64, len(c.types))), ingest.Options{})
		var rows []string
		for _, s := range got.samples() {
			rows = append(rows, fmt.Sprint(s.series.Event, " ", s.series.Unit, " ", s.series.Kind, s.Count, s.Value, s.Snapshots))
		}
		equal(t, rows, c.want)
		equal(t, got.stacks()[0], "app: /bin/app+0x1010 main")
		equal(t, got.buildIDs(), map[string]string{"/bin/app": "abcd"})
	}
}

func TestTextAsPeopleSaveIt(t *testing.T) {
	const heap = "heap profile: 1: 8 [1: 8] @ heap/2\n1: 8 [1: 8] @ 0x1001 0x2001\n"
	const folded = "# a comment\nmain;operator new(unsigned long);a\\x3bb 3\n\nmain;größe\t2.0\n"
	equal(t, read(t, []byte(folded), ingest.Options{}).stacks(), []string{"unknown: a;b operator new(unsigned long) main", "unknown: größe main"})
	equal(t, read(t, []byte(folded), ingest.Options{}).totals(), map[string][2]int64{"samples": {5, 5}})
	for _, text := range []string{folded, heap} {
		want := read(t, []byte(text), ingest.Options{})
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		for _, variant := range []string{"\uFEFF" + text, strings.ReplaceAll(text, "\n", "\r"), strings.TrimSpace(text), wide, string(gzipped([]byte(text)))} {
			got := read(t, []byte(variant), ingest.Options{})
			equal(t, got.stacks(), want.stacks())
			equal(t, got.totals(), want.totals())
		}
	}
	mentions(t, read(t, []byte("a;b 1\na;c"), ingest.Options{}).Warnings, "cut short")
	deep := read(t, []byte(strings.Repeat("recurse;", 20000)+"leaf 1\n"), ingest.Options{})
	mentions(t, deep.Warnings, "innermost 4096")
	equal(t, deep.samples()[0].frames()[0], "leaf")
}

func TestBadInputIsNamed(t *testing.T) {
	valid := pprofOf("cpu/nanoseconds", []string{"cpu/nanoseconds"}, []int64{1}, []int64{2}, []int64{3})
	for want, content := range map[string]string{
		"is empty":                "",
		"empty; record":           string(gzipped(nil)),
		"no capture or profile":   "Dear reader,\nthis is a letter.\n",
		"ELF binary":              "\x7fELF\x02\x01\x01",
		"big-endian":              "2ELIFREP\x00\x00\x00\x00\x00\x00\x00\x68",
		"header is cut short":     string(oneSample().File()[:60]),
		"before its first":        "FLR\x00\x00\x02",
		"xz -dc":                  "\xfd7zXZ\x00\x00",
		"output of perf script":   "app  1234 [001]  5.000001:  250000 cpu-clock:\n\t1234 main+0x1 (/app)\n",
		"speedscope":              `{"$schema":"https://www.speedscope.app/file-format-schema.json"}`,
		"--kallsyms":              "ffffffff81000000 T _stext\n",
		"line 2 has the count":    "a;b 1\na;c 1,5\na 1\n",
		"pprof profile that is":   string(valid[:len(valid)-30]),
		"cut short; copy it":      string(gzipped(valid)[:60]),
		"older than version 1.10": `{"resourceProfiles":[{"scopeProfiles":[{"profiles":[{"samples":[{"stackIndex":4}]}]}]}]}`,
	} {
		got, err := readStream(t, []byte(content), ingest.Options{})
		mentions(t, err, "upload: ")
		mentions(t, err, want)
		equal(t, len(got.batches), 0)
	}
	for _, content := range [][]byte{gzipped(bytes.Repeat([]byte("a 1\n"), 1<<19)), append(oneSample().File(), make([]byte, 2<<20)...), append(valid, bytes.Repeat([]byte{0x12, 0}, 1<<17)...)} {
		if _, err := readStream(t, content, ingest.Options{MaxCaptureBytes: 1 << 20, MaxProfileBytes: 1 << 20}); !errors.Is(err, ingest.ErrTooLarge) {
			t.Errorf("got %v, want ErrTooLarge", err)
		}
	}
	mentions(t, read(t, running(0).File(), ingest.Options{}).Warnings, "no samples")
}

func TestReadingStopsWithItsCaller(t *testing.T) {
	c := running(0)
	for range 20000 {
		c.Sample(7, 0x10010)
		c.Add(round, 0)
	}
	for _, capture := range [][]byte{c.File(), c.Pipe()} {
		// Even the error that marks a capture's end must not be taken for it.
		calls, full := 0, fmt.Errorf("the disk is full: %w", io.ErrUnexpectedEOF)
		_, err := ingest.Read(t.Context(), "x", bytes.NewReader(capture), ingest.Options{}, func(*batch.Batch) error { calls++; return full })
		if !errors.Is(err, full) || calls != 1 {
			t.Errorf("got %v after %d calls", err, calls)
		}
		ctx, cancel := context.WithCancel(t.Context())
		_, err = ingest.Read(ctx, "x", bytes.NewReader(capture), ingest.Options{}, func(*batch.Batch) error { cancel(); return nil })
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestIdentity(t *testing.T) {
	identity := func(r *result) string { return fmt.Sprintf("%x %v", r.batches[0].Producer, r.batches[0].FromFile) }
	labels := ingest.Options{Labels: map[string]string{"a": "bc", "d": "e"}}
	// Stores remember identities, so these may never change.
	equal(t, identity(read(t, []byte("main 1\n"), labels)), "28ea6d8bba3689db971cac0afa2003da true")
	for _, data := range [][]byte{oneSample().File(), []byte("main 1\n")} {
		want := identity(read(t, data, labels))
		streamed, _ := readStream(t, gzipped(data), labels)
		equal(t, identity(streamed), want)
		equal(t, identity(read(t, zstd.EncodeTo(nil, data), labels)), want)
		for _, other := range []ingest.Options{{}, {Labels: map[string]string{"ab": "c", "d": "e"}}, {Labels: labels.Labels, Anonymous: true}} {
			if identity(read(t, data, other)) == want {
				t.Errorf("%+v gives the same identity", other)
			}
		}
	}
	pipe := oneSample().Pipe()
	equal(t, identity(read(t, pipe, labels)), identity(read(t, gzipped(pipe), labels)))
	first, _ := readStream(t, pipe, labels)
	if second, _ := readStream(t, pipe, labels); identity(first) == identity(second) || first.batches[0].FromFile {
		t.Error("a pipe must get a fresh identity")
	}
}

func TestExpand(t *testing.T) {
	root, capture := t.TempDir(), oneSample().File()
	for name, content := range map[string]string{
		"a/perf.data.gz": string(gzipped(capture)), "a/out.folded": "a;b 1\n", "a/deep/app": "\x7fELF",
		"b/stacks.txt": "a;b 1\n", "b/cpu": string(gzipped(pprofOf("cpu/nanoseconds", []string{"cpu/nanoseconds"}, []int64{1}))), "b/perf.data": "",
		"b/README.md": "# Notes\nSee page 3\n", "b/go.mod": "go 1.26\n", "b/main.c": "int a; // 1\nint b;\n", "b/picture": "\x89PNG\r\n\x1a\n\x00\x00",
		"threads/data": string(capture), "threads/data.0": "",
		"store/_commits/0/1.json": "{}", "store/pprof/latest/cpu.pb.gz": "",
		"none/notes.txt": "nothing",
	} {
		write(t, root, name, []byte(content))
	}
	in := func(names ...string) []string {
		for i, name := range names {
			names[i] = filepath.Join(root, name)
		}
		return names
	}
	captures, binaries, err := ingest.Expand(append(in("", "b/cpu", "missing"), "-"))
	equal(t, err, nil)
	equal(t, captures, append(in("a/perf.data.gz", "b/cpu", "b/perf.data", "b/stacks.txt", "threads", "missing"), "-"))
	equal(t, binaries, in("a/deep/app"))
	_, _, err = ingest.Expand(in("none"))
	mentions(t, err, "no capture")
}

// fuzz checks that whatever is read makes valid batches.
func fuzz(f *testing.F, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, _ := readStream(t, data, ingest.Options{MaxCaptureBytes: 1 << 20, MaxProfileBytes: 1 << 20})
		for _, s := range got.samples() {
			if len(s.State) > 0 {
				s.state(t)
			}
		}
	})
}

func FuzzPerfData(f *testing.F) {
	var seeds [][]byte
	for machine, mask := range map[string]uint64{"x86_64": 3 << 7, "armv7l": 5 << 13, "aarch64": 3 << 31} {
		c := perftest.New(machine, perfevent.SampleCallchain|perfevent.SampleBranches|withStacks, mask)
		c.MapKernel(kernelAt, 1<<20, kernelAt, "[kernel.kallsyms]_text")
		c.Exec(7, "app")
		c.Map(7, 0x10000, 0x8000, 0, "/app")
		c.Task(perfevent.RecordFork, 8, 8, 7)
		c.Map(8, 0x11000, 0x1000, 0, "//anon")
		c.Sample(8, kernelAt, perftest.Chain(perfevent.ContextKernel, kernelAt), 1, 0x10000, 0x10020, 0, perfevent.ABI64, 0x70000, 0x10010, perftest.Stack(perftest.Pack(0x10020, 0x70008)))
		c.BuildID("/app", []byte{1, 2}, true)
		seeds = append(seeds, c.File(), c.Pipe())
		file := perftest.Pack([]byte("/app\x00"), uint32(2), 0, uint32(1), 0, uint32(64), []byte("main\x00"), 0)
		c.Features[128], c.Features[132] = perftest.Pack(uint32(len(file)), file), perftest.Pack(uint32(6), []byte("\x0a\x02/a\x22\x00"))
		packed := zstd.EncodeTo(nil, c.Data)
		c.Add(81, 0, packed)
		seeds = append(seeds, c.File())
	}
	fuzz(f, seeds...)
}

func FuzzProfiles(f *testing.F) {
	fuzz(f, pprofOf("cpu/nanoseconds", []string{"samples/count", "cpu/nanoseconds"}, []int64{1, 2}), []byte("a;b 1\n"),
		[]byte("heap profile: 1: 8 [1: 8] @ heap/2\n1: 8 [1: 8] @ 0x1001 0x2001\n"), perftest.Pack(0, 3, 0, 100, 0, 1, 1, 0x1000, 0, 1, 0))
}
