package ingest_test

import (
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
)

func leaves(t *testing.T, folder string, c *perftest.Capture) (names []string) {
	t.Helper()
	for _, s := range readFile(t, write(t, folder, "perf.data", c.File()), ingest.Options{}).samples() {
		names = append(names, s.frames()[0])
	}
	return names
}

func TestAJITDumpNamesEachSampleAsAtItsTime(t *testing.T) {
	c, folder := running(0), t.TempDir()
	c.Map(7, 0x60000, 0x1000, 0, "/work/jit-1.dump")
	c.Map(7, 0x70000, 0x1000, 0x70000, "//anon")
	sampleAt := func(seconds uint64, pid uint32, address uint64) { c.Now = seconds * 1e9; c.Sample(pid, address) }
	sampleAt(11, 7, 0x70010)
	c.Task(perfevent.RecordFork, 8, 8, 7)
	sampleAt(21, 7, 0x70010)
	sampleAt(22, 8, 0x70010)
	sampleAt(31, 7, 0x70110)
	dump := perftest.JITDump(perftest.JITLoad(10e9, 0x70000, "first"),
		perftest.JITSource(0x70000, "a.lua", 3), perftest.JITLoad(20e9, 0x70000, "second"),
		perftest.JITMove(30e9, 0x70000, 0x70100), perftest.JITLoad(30e9, 0x70100, "cut short"))
	write(t, folder, "jit-1.dump", dump[:len(dump)-1])
	equal(t, leaves(t, folder, c), []string{"first", "second a.lua:3", "first", "second a.lua:3"})
}

func TestAForkedJITHasItsOwnNamesAndItsParents(t *testing.T) {
	c, folder := running(0), t.TempDir()
	c.Map(7, 0x70000, 0x1000, 0x70000, "//anon")
	c.Task(perfevent.RecordFork, 8, 8, 7)
	c.Sample(8, 0x70010)
	c.Sample(8, 0x70110)
	c.Sample(7, 0x70110)
	write(t, folder, "perf-7.map", []byte("70000 100 inherited\n70100 100 parents\n"))
	write(t, folder, "perf-8.map", []byte("70100 100 childs\n"))
	equal(t, leaves(t, folder, c), []string{"inherited", "childs", "parents"})
}

func TestJITCodeInAFileIsNamedButNotALibrary(t *testing.T) {
	c, folder := running(0), t.TempDir()
	for i, path := range []string{"/memfd:xbyak (deleted)", "/var/cache/code.bin", "/lib/libnode.so.108"} {
		c.Map(7, 0x70000+uint64(i)<<12, 0x1000, 0x3000, path)
		c.Sample(7, 0x70010+uint64(i)<<12)
	}
	write(t, folder, "perf-7.map", []byte("70000 100 in memfd\n71000 100 in file\n72000 100 builtin\n"))
	got := leaves(t, folder, c)
	if equal(t, got[:2], []string{"in memfd", "in file"}); got[2] == "builtin" {
		t.Error("a library was taken for a JIT's code")
	}
}
