package afdo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

var formats = []Format{Gcov3, Gcov2, LLVM}

func parse(t rapid.TB, data []byte) *Profile {
	t.Helper()
	profile, _, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return profile
}

func listing(t rapid.TB, p *Profile) string {
	t.Helper()
	var text strings.Builder
	if err := p.Dump(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestUpstreamFiles(t *testing.T) {
	for _, name := range []string{"sim-vm", "sim-icall", "sim-loops", "ip-vm", "ip-scan"} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.Shared(t, "afdo", "cases", name)
			data, err := os.ReadFile(filepath.Join(dir, "upstream.afdo"))
			wantListing, listingErr := os.ReadFile(filepath.Join(dir, "upstream.txt"))
			if err := errors.Join(err, listingErr); err != nil {
				t.Fatal(err)
			}
			profile := parse(t, data)
			if diff := cmp.Diff(string(wantListing), listing(t, profile)); diff != "" {
				t.Errorf("listing (-upstream +ours):\n%s", diff)
			}
			written := profile.encode(Gcov3)
			if diff := cmp.Diff(profile, parse(t, written)); diff != "" {
				t.Errorf("round trip (-read +reread):\n%s", diff)
			}
			const summaryEnd = 16 + summaryHeadBytes + 8 + len(cutoffs)*summaryRowBytes
			// The summary of sim-loops counts its repeated locations one by one.
			if name != "sim-loops" && !bytes.Equal(data[:summaryEnd], written[:summaryEnd]) {
				t.Errorf("our summary differs from upstream's: %+v", profile.sortedFor(Gcov3).summary())
			}
		})
	}
}

func anySymbol(t *rapid.T) Symbol {
	return Symbol{
		rapid.SampledFrom([]string{"f", "g", "f.part.0", "f.lto_priv.1", "_Z1hv", "tw<int>", "a::b"}).Draw(t, "name"),
		rapid.SampledFrom([]string{"", "a/util.c", "b/util.c", "main.c"}).Draw(t, "file"),
	}
}

func anyLocation(t *rapid.T) Location {
	return Location{rapid.SampledFrom([]uint16{0, 1, 2, 65535}).Draw(t, "line"), rapid.Uint16Max(2).Draw(t, "discriminator")}
}

func fillInstance(t *rapid.T, in *Instance, depth int) {
	for range rapid.IntRange(0, 3).Draw(t, "positions") {
		position := in.Position(anyLocation(t))
		position.Count = rapid.Uint64().Draw(t, "count")
		for range rapid.IntRange(0, 2).Draw(t, "targets") {
			position.AddTarget(anySymbol(t), rapid.Uint64().Draw(t, "calls"))
		}
	}
	for range rapid.IntRange(0, depth).Draw(t, "callsites") {
		fillInstance(t, in.Inline(Callsite{anyLocation(t), anySymbol(t)}), depth-1)
	}
}

func anyProfile(t *rapid.T) *Profile {
	profile := &Profile{}
	for range rapid.IntRange(1, 4).Draw(t, "functions") {
		function := profile.Function(anySymbol(t))
		function.Head, function.Timestamp = rapid.Uint64().Draw(t, "head"), rapid.Uint64Max(3).Draw(t, "time")
		fillInstance(t, &function.Instance, 2)
	}
	return profile
}

func TestWriteReadWriteGivesEqualBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		profile := anyProfile(t)
		for _, format := range formats {
			first := profile.encode(format)
			if second := parse(t, first).encode(format); !bytes.Equal(first, second) {
				t.Fatalf("%s:\n%s", format, cmp.Diff(first, second))
			}
		}
	})
}

func TestMergeOrderDoesNotMatter(t *testing.T) {
	type input struct {
		profile *Profile
		weight  uint64
	}
	merge := func(inputs []input) []byte {
		var merged Profile
		for _, in := range inputs {
			merged.Merge(in.profile, in.weight)
		}
		return merged.encode(Gcov3)
	}
	rapid.Check(t, func(t *rapid.T) {
		inputs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) input {
			return input{anyProfile(t), rapid.Uint64Range(1, 5).Draw(t, "weight")}
		}), 2, 4).Draw(t, "inputs")
		if !bytes.Equal(merge(inputs), merge(rapid.Permutation(inputs).Draw(t, "order"))) {
			t.Fatal("two orders gave two results")
		}
	})
}

func TestMergeWeighsAndSaturates(t *testing.T) {
	var merged Profile
	merged.Merge(parse(t, []byte("f:0:2\n 1: 10 g:3\n 2: 18446744073709551610\n")), 1)
	merged.Merge(parse(t, []byte("f.cold:0:1\r\n 1: 5 g:1\r\n 2: 4\r\n")), 3)
	want := "f:18446744073709551615:5\n 1: 25 g:6\n 2: 18446744073709551615\n"
	if got := string(merged.encode(LLVM)); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestWithoutDiscriminators(t *testing.T) {
	profile := parse(t, []byte("f:0:1\n 1: 5\n 1.2: 9\n 2.1: g:0\n  1.1: 4\n 2.2: g:0\n  1: 7\n"))
	want := "f:16:1\n 1: 9\n 2: g:7\n  1: 7\n"
	if got := string(profile.WithoutDiscriminators().encode(LLVM)); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestSymbolsThatGCCWouldConfuse(t *testing.T) {
	var profile Profile
	for _, symbol := range []Symbol{{"helper", "/x/a.c"}, {"helper", "/x/b.c"}, {"one", "a/util.c"}, {"two", "b/util.c"}, {"two", ""}} {
		profile.Function(symbol).Position(Location{}).Count = 1
	}
	want := []Symbol{{"helper.lto_priv.0", "/x/a.c"}, {"helper.lto_priv.1", "/x/b.c"}, {"one", "util.c"}, {"two", "util.c"}}
	if diff := cmp.Diff(want, sortedKeys(parse(t, profile.encode(Gcov3)).Functions, Symbol.compare)); diff != "" {
		t.Error(diff)
	}
}

func TestTheHottestCalleeStaysInlined(t *testing.T) {
	profile := parse(t, []byte("f:0:1\n 3: line:0\n  0: 2\n 3: square:0\n  0: 90\n"))
	want := "f:90:1\n 3: 0 line:2\n 3: square:90\n  0: 90\nline:2:0\n 0: 2\n"
	if got := string(parse(t, profile.encode(Gcov3)).encode(LLVM)); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestStringsMeasuredInWords(t *testing.T) {
	profile := parse(t, []byte("main:0:1\n 1: 5\n"))
	inWords := bytes.Replace(profile.encode(Gcov2), []byte("\x01\x00\x00\x00\x00\x05\x00\x00\x00main\x00"),
		[]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00main\x00\x00\x00\x00"), 1)
	if diff := cmp.Diff(profile, parse(t, inWords)); diff != "" || len(inWords) == len(profile.encode(Gcov2)) {
		t.Errorf("got %d bytes and:\n%s", len(inWords), diff)
	}
}

func TestAnUnknownFormatWritesNothing(t *testing.T) {
	var written strings.Builder
	if err := nested(1).Write(&written, "gcov4"); err == nil || written.Len() > 0 {
		t.Errorf("wrote %d bytes, with the error %v", written.Len(), err)
	}
}

func nested(depth int) *Profile {
	profile := &Profile{}
	in := &profile.Function(Symbol{"f", "f.c"}).Instance
	for range depth {
		in = in.Inline(Callsite{Callee: Symbol{"g", "g.h"}})
	}
	in.Position(Location{1, 1}).AddTarget(Symbol{"f", "f.c"}, 7)
	return profile
}

func TestDamage(t *testing.T) {
	good := nested(1).encode(Gcov3)
	functions := bytes.Index(good, binary.LittleEndian.AppendUint32(nil, tagFunctions))
	patched := func(offset int, value uint32) []byte {
		data := bytes.Clone(good)
		binary.LittleEndian.PutUint32(data[offset:], value)
		return data
	}
	for _, test := range []struct {
		data   []byte
		offset int // -1 for any
		cause  string
	}{
		{nil, 0, "empty"},
		{[]byte("\x7fELF"), 0, "begins neither"},
		{patched(4, 4), 4, "version 4"},
		{patched(functions, 1), functions, "the functions should begin"},
		{patched(functions+8, math.MaxUint32), functions + 8, "functions cannot fit"},
		{patched(functions+28, 99), functions + 28, "name index 99"},
		{patched(functions+28, 0), functions + 28, "empty name"},
		{append(bytes.Clone(good), good...), len(good), "follow the end"},
		{nested(MaxDepth + 1).encode(Gcov3), -1, "deeper than 64"},
		{nested(MaxDepth + 1).encode(LLVM), -1, "deeper than 64"},
		{[]byte("f:1:1\n   1: 1\n"), 6, "indented"},
		{[]byte("f:1:1\n 70000: 1\n"), 6, "16 bits"},
	} {
		_, _, err := Parse(test.data)
		damage, ok := errors.AsType[*FormatError](err)
		if !ok || test.offset >= 0 && damage.Offset != test.offset || !strings.Contains(damage.Cause, test.cause) {
			t.Errorf("got %v, want %q at %d", err, test.cause, test.offset)
		}
	}
	parse(t, nested(MaxDepth).encode(Gcov3))
	parse(t, nested(MaxDepth).encode(LLVM))
	for size := range len(good) {
		if _, _, err := Parse(good[:size]); err == nil && size != len(good)-8-workingSetBytes {
			t.Errorf("a profile cut to %d of %d bytes was accepted", size, len(good))
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, format := range formats {
		f.Add(nested(2).encode(format))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if profile, format, err := Parse(data); err == nil && format != LLVM {
			listing(t, parse(t, profile.encode(format)))
		}
	})
}
