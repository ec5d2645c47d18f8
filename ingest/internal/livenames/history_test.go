package livenames

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// namesAt returns the name of address 0x18 in a sample at each of some seconds.
func namesAt(t *testing.T, history History, seconds ...int64) (names []string) {
	t.Helper()
	s := new(batch.Samples)
	b := &batch.Batch{
		Version: batch.Version, Producer: make([]byte, batch.ProducerBytes), Samples: s, Series: []*batch.Series{{Event: "cpu"}},
		Binaries: []*batch.Binary{{Origin: batch.Origin_ORIGIN_ANONYMOUS}}, Spaces: []*batch.Space{{Mappings: []*batch.Mapping{{Limit: 0x1000}}}},
	}
	var last int64
	for _, second := range seconds {
		s.Series, s.Spaces, s.Values, s.UserDepths = append(s.Series, 0), append(s.Spaces, 0), append(s.Values, 1), append(s.UserDepths, 1)
		s.Chains, s.TimeDeltas, last = append(s.Chains, 0x18), append(s.TimeDeltas, (second-last)*1e6), second
	}
	FillJITs(b, []History{history}, 0)
	if err := b.Validate(); err != nil || proto.Size(b) > batch.MaxEncodedBytes {
		t.Fatalf("a batch of %d bytes: %v", proto.Size(b), err)
	}
	for _, sample := range b.All() {
		for _, symbol := range b.Binaries[b.Spaces[sample.Space].Mappings[0].Binary].Symbols {
			names = append(names, symbol.Name)
		}
	}
	return names
}

func TestAMapsLinesAreDatedAsTheyCome(t *testing.T) {
	for _, second := range []string{"10 10 first\n10 10 second\n", "10 10 second\n"} {
		path, jit := t.TempDir()+"/map", JIT{}
		for i, text := range []string{"10 10 first\n", second} {
			at := time.Unix(int64(10+10*i), 0)
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil || os.Chtimes(path, at, at) != nil {
				t.Fatal("cannot write the map", err)
			}
			file, _ := os.Open(path)
			jit.Use(file)
			jit.Observe(at.Add(5*time.Second).UnixNano(), 0)
		}
		if got := namesAt(t, &jit, 9, 19, 21); !slices.Equal(got, []string{"first", "first", "second"}) {
			t.Errorf("with %q, got %q", second, got)
		}
		jit.Use(nil)
	}
}

func TestAJITDumpIsFollowedAsItGrows(t *testing.T) {
	whole := perftest.JITDump(perftest.JITLoad(5e9, 0x100, "moved"), perftest.JITLoad(10e9, 0x10, "first"), perftest.JITMove(20e9, 0x100, 0x10))
	path, dump := t.TempDir()+"/dump", Dump{}
	defer dump.Use(nil)
	for i, want := range [][]string{nil, {"first", "first"}, {"first", "moved"}} {
		if err := os.WriteFile(path, whole[:[]int{20, len(whole) - 1, len(whole)}[i]], 0o600); err != nil {
			t.Fatal(err)
		}
		file, _ := os.Open(path)
		dump.Use(file)
		if got := namesAt(t, &dump, 11, 21); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCeaselessReuseStillFitsABatch(t *testing.T) {
	var history Recorded
	var seconds []int64
	for i := range int64(500) {
		history = append(history, symtab.Load{Start: 0x10, Limit: 0x20, Name: fmt.Sprint(i, strings.Repeat("x", 4000)), Since: i * 1e9})
		seconds = append(seconds, i)
	}
	if got := namesAt(t, history, seconds...); len(got) != len(seconds) {
		t.Errorf("%d of %d samples have a name", len(got), len(seconds))
	}
}

func FuzzJITDump(f *testing.F) {
	f.Add(perftest.JITDump(perftest.JITSource(0x10, "a.c", 1), perftest.JITLoad(1, 0x10, "f"), perftest.JITMove(2, 0x10, 0x14)))
	f.Fuzz(func(t *testing.T, data []byte) {
		loads, _ := symtab.ReadJITDump(bytes.NewReader(data), int64(len(data)))
		if got := namesAt(t, Recorded(loads), 1, 1000); len(got) > 0 && len(loads) == 0 {
			t.Errorf("%q come from no load", got)
		}
	})
}
