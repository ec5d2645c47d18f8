package nightly

import (
	"crypto/sha256"
	"debug/dwarf"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/sinks"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// fleet is a store, and the binaries that its samples are of.
type fleet struct {
	*testing.T
	bucket   store.Folder
	binaries string
	files    int
}

func newFleet(t *testing.T) *fleet {
	return &fleet{T: t, bucket: store.Folder(t.TempDir()), binaries: t.TempDir()}
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

type release struct {
	buildID   string
	functions map[string]uint64 // and the last stretch of each "line N"
}

// build compiles a library with the named functions.
func (f *fleet) build(debugFlag string, functions ...string) release {
	var source strings.Builder
	for i, name := range functions {
		fmt.Fprintf(&source, "int %s(int x)\n{\n\treturn x * %d;\n}\n", name, 1001+i)
	}
	return f.compile(source.String(), debugFlag)
}

func (f *fleet) compile(source string, flags ...string) release {
	f.files++
	dir, path := f.TempDir(), filepath.Join(f.binaries, fmt.Sprint(f.files))
	f.must(os.WriteFile(filepath.Join(dir, "app.c"), []byte(source), 0o600))
	testenv.Run(f, dir, testenv.Program(f, "gcc"), append([]string{"-O2", "-shared", "-nostdlib", "-Wl,--build-id", "-o", path, "app.c"}, flags...)...)
	image, err := elfimage.Open(path)
	f.must(err)
	defer image.Close()
	symbols, err := image.Symbols()
	f.must(err)
	r := release{image.BuildID(), map[string]uint64{}}
	for _, symbol := range symbols {
		r.functions[symbol.Name] = symbol.Value
	}
	if data, err := image.DWARF(); err == nil {
		unit, err := data.Reader().Next()
		f.must(err)
		lines, err := data.LineReader(unit)
		f.must(err)
		var row, next dwarf.LineEntry
		for ; lines.Next(&next) == nil; row = next {
			if place := fmt.Sprint("line ", row.Line); next.Address > row.Address && !row.EndSequence {
				r.functions[place] = row.Address
			}
		}
	}
	return r
}

func day(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }

// samples is a row of the code table. Its zero fields mean /opt/app on x86-64, sampled by the clock at 1 kHz.
type samples struct {
	release
	function, service, host, path, event string
	arch                                 batch.Arch
	count, period                        int64
}

func (f *fleet) add(date int, all ...samples) {
	tally := aggregate.NewTally()
	for _, s := range all {
		series := &batch.Series{Service: s.service, Host: s.host, Arch: or(s.arch, batch.Arch_ARCH_X86_64), Event: or(s.event, "cpu")}
		tally.Add(nil, []aggregate.CodeRow{{
			FirstSeen: day(date).UnixMicro(), Series: aggregate.NewSeries(series), Binary: or(s.path, "/opt/app"), BuildID: s.buildID,
			Kind: aggregate.CodeSample, Address: s.functions[s.function], Samples: s.count, Value: s.count * or(s.period, 1e6),
		}})
	}
	f.files++
	f.must(f.bucket.Write(f.Context(), archive.Code.Key(day(date), fmt.Sprint(f.files)), func(w io.Writer) error {
		return sinks.WriteCode(w, tally.Code(day(date)))
	}))
}

func or[T comparable](value, fallback T) (zero T) {
	if value == zero {
		return fallback
	}
	return value
}

// publish runs the night for one day's samples binary by binary, as workers do, and returns each program's key or reason.
func (f *fleet) publish(date int, conditions ...selector.Matcher) (outcomes []string) {
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{f.binaries}})
	f.must(err)
	defer symbolizer.Close()
	options := Options{From: day(date), To: day(date + 1), Date: day(date), Select: conditions}
	binaries, err := Survey(f.Context(), f.bucket, options)
	f.must(err)
	for _, binary := range binaries {
		sent, err := json.Marshal(binary)
		f.must(err)
		options.Only = new(Binary)
		f.must(json.Unmarshal(sent, options.Only))
		results, err := Publish(f.Context(), f.bucket, symbolizer, options)
		f.must(err)
		for _, result := range results {
			outcomes = append(outcomes, result.Key+result.Reason)
		}
	}
	return outcomes
}

// read returns a manifest and the head counts of its profile, after checking the checksums.
func (f *fleet) read(key string) (*Manifest, map[string]uint64) {
	f.Helper()
	manifest, err := readManifest(f.Context(), f.bucket, strings.TrimSuffix(key, ".afdo"))
	if err != nil || manifest == nil {
		f.Fatalf("no manifest for %s: %v", key, err)
	}
	heads := map[string]uint64{}
	for _, file := range manifest.Files {
		data, err := store.Read(f.Context(), f.bucket, file.Key)
		f.must(err)
		profile, format, err := afdo.Parse(data)
		if err != nil || format != file.Format || fmt.Sprintf("%x", sha256.Sum256(data)) != file.SHA256 {
			f.Fatalf("%s does not match its manifest: %v", file.Key, err)
		}
		for symbol, function := range profile.Functions {
			heads[symbol.Name] = function.Head
		}
	}
	return manifest, heads
}

func (f *fleet) want(got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("(-want +got):\n%s", diff)
	}
}

const latestApp = "afdo/latest/x86-64/app.afdo"

func TestReleasesAndHostsMerge(t *testing.T) {
	f := newFleet(t)
	old, current, stripped := f.build("-g", "parse", "emit"), f.build("-g1", "added", "parse", "emit"), f.build("-g0", "parse", "emit")
	f.add(1,
		samples{release: old, function: "parse", host: "a", count: 1000},
		samples{release: current, function: "parse", host: "b", count: 1000, path: "/opt/v2/app (deleted)"},
		samples{release: current, function: "emit", host: "c", count: 100, period: 10e6},
		samples{release: current, function: "added", host: "c", count: 9000, event: "cache-misses"},
		samples{release: stripped, function: "emit", host: "d", count: 700})
	f.want(f.publish(1), []string{latestApp})

	manifest, heads := f.read(latestApp)
	if ratio := float64(heads["parse"]) / float64(heads["emit"]); len(heads) != 2 || ratio < 1.95 || ratio > 2.05 {
		t.Errorf("got %v; want parse twice as hot as emit, and no other event", heads)
	}
	f.want([]any{manifest.Hosts, manifest.Samples, manifest.Coverage, len(manifest.Builds), manifest.Builds[2].LeftOut != ""},
		[]any{[]string{"a", "b", "c"}, int64(2800), 0.75, 3, true})
	if !strings.HasPrefix(manifest.Compiler, "GNU C") {
		t.Errorf("the compiler is %q", manifest.Compiler)
	}
	dated, _ := f.read("afdo/2030-01-01/x86-64/app.afdo")
	f.want(dated.Files[0].SHA256, manifest.Files[0].SHA256)
}

func TestNamesakesStayApartAndInPlace(t *testing.T) {
	f := newFleet(t)
	parser, server := f.build("-g", "parse", "emit"), f.build("-g", "listen", "serve")
	f.add(1,
		samples{release: parser, function: "parse", count: 3000},
		samples{release: server, function: "serve", count: 2000, path: "/srv/app"},
		samples{release: f.build("-g", "emit", "parse"), function: "emit", count: 300, arch: batch.Arch_ARCH_ARM64, path: "/opt/../a b?"})
	first := f.publish(1)
	if len(first) != 3 || first[0] != "afdo/latest/arm64/a%20b%3F.afdo" || first[1] != latestApp || !strings.HasPrefix(first[2], "afdo/latest/x86-64/app~") {
		t.Fatalf("got %q", first)
	}

	// A new release of the second program, alone, must not take the plain name.
	f.add(2, samples{release: f.build("-g", "listen", "serve", "drain"), function: "drain", count: 5000, path: "/srv/app"})
	f.want(f.publish(2), first[2:])
	if _, heads := f.read(latestApp); len(heads) != 1 || heads["parse"] == 0 {
		t.Errorf("the first program's profile has %v", heads)
	}
	listed, err := List(t.Context(), f.bucket)
	f.must(err)
	f.want(len(listed.Profiles), 3)
}

func TestAGoodProfileOutlivesBadNights(t *testing.T) {
	f := newFleet(t)
	app := f.build("-g", "parse", "emit")
	f.add(2, samples{release: app, function: "parse", count: 50000})
	f.publish(2)
	good, _ := f.read(latestApp)

	for i, night := range []struct {
		samples
		reason string
	}{
		{samples{release: app, function: "emit", count: 500}, "too thin: 500 samples"},
		{samples{release: app, function: "emit", count: 2000}, "under a tenth"},
		{samples{release: f.build("-g0", "parse", "emit"), function: "emit", count: 90000}, "no DWARF"},
	} {
		date := 3 + i
		f.add(date, night.samples)
		outcome := f.publish(date)[0]
		kept, _ := f.read(latestApp)
		dated, _ := f.read(fmt.Sprintf("afdo/2030-01-%02d/x86-64/app", date))
		f.want([]any{kept.Files, kept.Skipped, dated.Skipped, len(dated.Files)}, []any{good.Files, &Skip{day(date).Format(time.DateOnly), outcome}, kept.Skipped, 0})
		if !strings.Contains(outcome, night.reason) {
			t.Errorf("got %q, want %q", outcome, night.reason)
		}
	}

	f.add(1, samples{release: app, function: "emit", count: 60000})
	f.want(f.publish(1), []string{"afdo/2030-01-01/x86-64/app.afdo"}) // A night caught up late is not the latest.
	f.add(9, samples{release: app, function: "emit", count: 2000})
	f.want(f.publish(9), []string{latestApp}) // After a week, less traffic is no outage.
}

func TestSelectorLeavesOutSystemLibraries(t *testing.T) {
	f := newFleet(t)
	f.add(1,
		samples{release: f.build("-g", "parse"), function: "parse", count: 300},
		samples{release: f.build("-g", "copy"), function: "copy", count: 300, path: "/usr/lib/libc.so.6"})
	own, err := selector.Parse(`binary!~"/usr/lib/.*"`)
	f.must(err)
	f.want(f.publish(1, own...), []string{latestApp})
}

func TestALaterManifestIsRefused(t *testing.T) {
	f := newFleet(t)
	f.must(store.Put(t.Context(), f.bucket, Latest+"arm64/app.json", []byte(`{"version": 2}`)))
	listed, err := List(t.Context(), f.bucket)
	f.must(err)
	if len(listed.Profiles) > 0 || !strings.Contains(strings.Join(listed.Unreadable, ""), "upgrade") {
		t.Errorf("got %+v", listed)
	}
}

func TestBinariesOneByOneEqualTheWholeNight(t *testing.T) {
	f := newFleet(t)
	app := f.build("-g", "hot")
	paths := []string{"/opt/app", "/srv/app (deleted)", "app", "/opt/app/lib.so", "/opt/myapp", "/opt/c++ (1)", "/opt/a\xffb", "/opt/a\xfeb", "/", " (deleted)"}
	for i, path := range paths {
		f.add(1+i%3, samples{release: app, function: "hot", path: path, service: fmt.Sprint("s|\xff", i), count: 1 << i})
	}
	for i := range maxServices + 2 {
		f.add(2, samples{release: app, function: "hot", path: "/lib/libc.so", service: fmt.Sprint(i), count: 1})
	}
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{f.binaries}})
	f.must(err)
	defer symbolizer.Close()
	options := Options{From: day(1), To: day(4), Date: day(4)}
	binaries, err := Survey(f.Context(), f.bucket, options)
	f.must(err)
	var oneByOne []Result
	for _, binary := range binaries {
		options.Only = &binary
		results, err := Publish(f.Context(), f.bucket, symbolizer, options)
		f.must(err)
		oneByOne = append(oneByOne, results...)
	}
	options.Only = nil
	whole, err := Publish(f.Context(), f.bucket, symbolizer, options)
	f.must(err)
	var names []string
	for _, result := range whole {
		names = append(names, result.Binary)
	}
	f.want(names, []string{".", "/", "app", "a\ufffdb", "c++ (1)", "lib.so", "libc.so", "myapp"})
	f.want(oneByOne, whole)
}

func TestABinaryNeedsNothingOfAnother(t *testing.T) {
	f := newFleet(t)
	app := f.build("-g", "hot")
	f.add(1, samples{release: app, function: "hot", count: 5000})
	f.add(2, samples{release: app, function: "hot", path: "/opt/other", count: 5000})
	options := Options{From: day(1), To: day(3), Date: day(3)}
	binaries, err := Survey(f.Context(), f.bucket, options)
	f.must(err)
	for _, key := range []string{archive.Code.Key(day(2), fmt.Sprint(f.files)), Latest + "x86-64/other.json"} {
		f.must(store.Put(f.Context(), f.bucket, key, []byte("damaged")))
	}
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{f.binaries}})
	f.must(err)
	defer symbolizer.Close()
	options.Only = &binaries[0]
	results, err := Publish(f.Context(), f.bucket, symbolizer, options)
	f.must(err)
	f.want(results, []Result{{Binary: "app", Arch: "x86-64", Samples: 5000, Key: latestApp}})
}
