package livenames

import (
	"os"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
)

func TestAJITMapGrowsPast4GiB(t *testing.T) {
	const start = 1<<32 - 20
	file, err := os.Create(t.TempDir() + "/perf-1.map")
	if err == nil {
		_, err = file.WriteAt([]byte("1000 10 before\n2000 10 across\n3000 10 after\n"), start)
	}
	if err != nil {
		t.Fatal(err)
	}
	j := JIT{file: file, read: start, tail: make([]byte, tailBytes)}
	defer j.Use(nil)
	want := []symtab.Load{{Start: 0x1000, Limit: 0x1010, Name: "before"}, {Start: 0x2000, Limit: 0x2010, Name: "across"}, {Start: 0x3000, Limit: 0x3010, Name: "after"}}
	if got := j.Loads([]uint64{0x1000, 0x2000, 0x3000}, 0); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
