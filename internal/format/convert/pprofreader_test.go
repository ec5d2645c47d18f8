package convert

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func (t *Target) ownPprof(data []byte) error {
	p, err := t.ReadPprof(data)
	if err != nil {
		return err
	}
	return t.Pprof(p, nil)
}

// agree checks that both readers give the same batches, warnings and error. It reports whether ours took the profile.
func agree(t *testing.T, data []byte) (taken bool) {
	t.Helper()
	var batches [2][]*batch.Batch
	var outcomes [2]string
	for i, read := range []func(*Target, []byte) error{(*Target).referencePprof, (*Target).ownPprof} {
		target := &Target{Time: noon, MaxBytes: 1 << 24, Labels: map[string]string{"zone": "a"}}
		target.Identify = func(path string, _ batch.Arch) string { return fmt.Sprintf("%04x", len(path)) }
		target.Emit = func(b *batch.Batch) error {
			b.Producer, batches[i] = nil, append(batches[i], b)
			return nil
		}
		err := read(target, data)
		outcomes[i] = fmt.Sprintf("%v; %d samples, %d bytes of work, warnings %q", err, target.Samples, target.bounds.expanded, target.Warnings)
	}
	if outcomes[0] != outcomes[1] {
		t.Fatalf("%.300q\npackage profile: %s\nour reader: %s", data, outcomes[0], outcomes[1])
	}
	if !slices.EqualFunc(batches[0], batches[1], func(a, b *batch.Batch) bool { return proto.Equal(a, b) }) {
		t.Fatalf("%.300q\npackage profile: %.2000s\nour reader: %.2000s", data, fmt.Sprint(batches[0]), fmt.Sprint(batches[1]))
	}
	p, _ := (&Target{MaxBytes: 1 << 24}).readProtobuf(data)
	return p != nil
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomProfile returns a valid profile, with the oddities that real writers have.
func randomProfile(r *rand.Rand, samples int) *profile.Profile {
	text := func() string {
		if samples < 3 && r.IntN(50) == 0 {
			return strings.Repeat("é", 17000)
		}
		return pick(r, "", "a", "main", "a;b", "service", "zone", "bytes", "\xff\x00", "_ZN1a1bEv", fmt.Sprint("f", r.IntN(samples+1)))
	}
	number := func() int64 {
		return pick(r, 0, 1, 1, 7, 300, 1e7, 1e7, 1<<40, pick[int64](r, 2, 3, -5, math.MaxInt64, math.MinInt64))
	}
	p := profileOf(pick(r, "samples/count cpu/nanoseconds", "samples/count", "cpu/ms", "goroutine/count", "contentions/count delay/nanoseconds",
		"alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes", "/ x/"))
	p.Sample, p.Location, p.Function = nil, nil, nil
	p.PeriodType, p.Period = pick(r, nil, p.SampleType[0], p.SampleType[len(p.SampleType)-1]), number()
	p.TimeNanos, p.DurationNanos = pick(r, 0, 5, noon.Unix(), noon.UnixNano()), pick[int64](r, 0, 1e9, 60e9)
	p.Comments, p.DefaultSampleType = slices.Repeat([]string{pick(r, "", "note", "\xff")}, pick(r, 0, 0, 1, 70)), text()
	p.DropFrames, p.KeepFrames = pick(r, "", "", "f1.*", "("), pick(r, "", "f11")
	stride := pick[uint64](r, 1, 1, 3, 1<<50)
	for i := range uint64(r.IntN(4)) {
		p.Mapping = append(p.Mapping, &profile.Mapping{
			ID: (i + 1) * stride, Start: pick[uint64](r, 0, 4096), Limit: pick[uint64](r, 0, 1<<20, math.MaxUint64), Offset: pick[uint64](r, 0, 512),
			File: pick(r, "", "/bin/a", "/bin/a (deleted)", "[kernel.kallsyms]_text", "[vdso]"), BuildID: pick(r, "", "AB12", "go/id"), HasFunctions: true,
		})
	}
	for i := range uint64(1 + r.IntN(samples+1)) {
		p.Function = append(p.Function, &profile.Function{ID: (i + 1) * stride, Name: text(), SystemName: text(), Filename: text(), StartLine: number()})
	}
	for i := range uint64(1 + r.IntN(2*samples+1)) {
		location := &profile.Location{ID: (i + 1) * stride, Address: uint64(number()), Mapping: pick(r, append(p.Mapping, nil)...)}
		lines := r.IntN(4)
		if samples < 6 && r.IntN(50) == 0 {
			lines = 2 * batch.MaxInlineDepth
		}
		for range lines {
			location.Line = append(location.Line, profile.Line{Function: pick(r, p.Function...), Line: number(), Column: 3})
		}
		p.Location = append(p.Location, location)
	}
	r.Shuffle(len(p.Location), func(i, j int) { p.Location[i], p.Location[j] = p.Location[j], p.Location[i] })
	for range samples {
		s, depth := new(profile.Sample), r.IntN(8)
		if samples < 6 && r.IntN(30) == 0 {
			depth = batch.MaxDepth + r.IntN(3)
		}
		for range depth {
			s.Location = append(s.Location, pick(r, p.Location...))
		}
		for range p.SampleType {
			s.Value = append(s.Value, number())
		}
		for range pick(r, 0, 0, 1, 3) {
			switch key := pick(r, "", "bytes", "service", "zone", "\xff"); r.IntN(3) {
			case 0:
				appendTo(&s.Label, key, text())
			default:
				appendTo(&s.NumLabel, key, number())
				appendTo(&s.NumUnit, key, pick(r, "", "", "kb"))
			}
		}
		p.Sample = append(p.Sample, s)
	}
	return p
}

// shuffled puts a profile's fields in another order, apart from the string table's, and adds unknown ones.
func shuffled(r *rand.Rand, data []byte) []byte {
	var texts, others [][]byte
	var fields protoscan.Scanner
	fields.Reset(data)
	for at := 0; fields.Next(); at = fields.Offset() {
		if field := data[at:fields.Offset()]; fields.Number == fieldStringTable {
			texts = append(texts, field)
		} else {
			others = append(others, field)
		}
	}
	others = append(others, protowire.AppendFixed32(protowire.AppendTag(nil, 99, protowire.Fixed32Type), 1))
	r.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	return bytes.Join(slices.Insert(others, r.IntN(len(others)), texts...), nil)
}

func TestTheReadersAgreeOnGeneratedProfiles(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		samples := r.IntN(12)
		if seed == 0 {
			samples = 4000 // Several batches.
		}
		data := []byte(encoded(randomProfile(r, samples)))
		if !agree(t, data) || samples < 12 && !agree(t, shuffled(r, data)) {
			t.Fatalf("seed %d: our reader left a valid profile to package profile", seed)
		}
		if len(data) > 2000 {
			continue
		}
		agree(t, data[:r.IntN(len(data))])
		agree(t, slices.Concat(data, data))
		for range 10 {
			damaged := slices.Clone(data)
			damaged[r.IntN(len(data))] = pick(r, 0, 1, 2, 0x0b, 0x80, byte(r.Uint32()))
			agree(t, damaged)
		}
	}
}

func unpacked(t testing.TB, path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	in, err := unpack.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	data, err := io.ReadAll(in)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestTheReadersAgreeOnOtherProducers(t *testing.T) {
	folder := testenv.Unpack(t, testenv.Shared(t, "producers", "abseil.tar.zst"), testenv.Shared(t, "producers", "pprof.tar.zst"))
	paths, _ := filepath.Glob(filepath.Join(folder, "*", "*.*"))
	profiles := 0
	for _, path := range append(paths, testenv.Shared(t, "load", "source.pb.gz")) {
		data := unpacked(t, path)
		agree(t, data)
		// The legacy forms are read once more, as protobuf.
		if p, err := profile.ParseData(data); err == nil {
			if profiles++; !strings.HasSuffix(path, ".gz") && !agree(t, []byte(encoded(p))) {
				t.Errorf("our reader left %s to package profile", path)
			}
		}
	}
	if profiles < 8 {
		t.Errorf("only %d profiles among %q", profiles, paths)
	}
}

func FuzzPprofReader(f *testing.F) {
	for seed := range uint64(20) {
		if data := encoded(randomProfile(rand.New(rand.NewPCG(seed, 2)), 3)); len(data) < 2000 {
			f.Add([]byte(data))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) { agree(t, data) })
}

// An upload must be refused by a budget that is smaller than what reading it allocates.
func TestTheReaderIsChargedForWhatItAllocates(t *testing.T) {
	const leastReserve = 96 << 20
	field := func(number protowire.Number, content string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
	}
	numbered := func(i int) string { return string(protowire.AppendVarint(nil, uint64(i+10)<<20)) }
	for name, part := range map[string]func(i int) string{
		"samples":   func(int) string { return field(fieldSample, "\x10\x01") },
		"frames":    func(int) string { return field(fieldSample, "\x10\x01"+field(1, strings.Repeat("\x01", 100))) },
		"labels":    func(i int) string { return field(fieldSample, "\x10\x01"+field(3, "\x20\x01\x18"+numbered(i))) },
		"mappings":  func(i int) string { return field(fieldMapping, "\x08"+numbered(i)) },
		"locations": func(i int) string { return field(fieldLocation, "\x08"+numbered(i)) },
		"lines": func(i int) string {
			return field(fieldLocation, "\x08"+numbered(i)+strings.Repeat(field(4, "\x08\x01"), 10))
		},
		"functions": func(i int) string { return field(fieldFunction, "\x08"+numbered(i)) },
		"strings":   func(int) string { return field(fieldStringTable, "a") },
		"comments":  func(int) string { return field(fieldComment, strings.Repeat("\x01", 100)) },
	} {
		data := []byte(encoded(profileOf("cpu/nanoseconds", 1)))
		for i := range 15000 {
			data = append(data, part(i)...)
		}
		ctx, end := budget.New(0).Open(t.Context())
		target := &Target{Context: ctx, MaxBytes: 1 << 26}
		var before, after runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&before)
		p, err := target.readProtobuf(data)
		if p == nil {
			t.Fatalf("%s: %v", name, err)
		}
		target.makeFrames(p)
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(p)
		budget.Refund(ctx, buildingMemory(data))
		if held := int64(after.HeapAlloc - before.HeapAlloc); budget.Charge(ctx, leastReserve-held) == nil {
			t.Errorf("%s take %d bytes, and were charged less", name, held)
		}
		end()
	}
}

// BenchmarkPprof turns an SDK's upload into batches.
func BenchmarkPprof(b *testing.B) {
	p, err := profile.ParseData(unpacked(b, testenv.Shared(b, "load", "source.pb.gz")))
	if err != nil {
		b.Fatal(err)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(p.Sample), func(i, j int) { p.Sample[i], p.Sample[j] = p.Sample[j], p.Sample[i] })
	p.Sample = p.Sample[:1200]
	data := []byte(encoded(p.Compact()))
	for name, read := range map[string]func(*Target, []byte) error{"own": (*Target).ownPprof, "google": (*Target).referencePprof} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := read(&Target{Time: noon, MaxBytes: 1 << 26, Emit: func(*batch.Batch) error { return nil }}, data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
