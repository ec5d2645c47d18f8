package ingest_test

import (
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// grouped returns a capture whose samples read a clock and page faults, and the function that adds one.
func grouped(flags uint64) (*perftest.Capture, func(tid uint32, clock, faults int)) {
	const groupWithIDs = 1<<3 | 1<<2
	c := running(perfevent.SampleRead)
	c.Events[0].ReadFormat, c.Events[0].Flags = groupWithIDs, c.Events[0].Flags|flags
	c.Events = append(c.Events, perftest.Event{Attr: c.Events[0].Attr, Name: "page-faults"})
	c.Events[1].Config = 2
	return c, func(tid uint32, clock, faults int) {
		c.Now += 1000
		c.Add(perfevent.RecordSample, uint16(perfevent.ModeUser), 1, 0x10000, uint32(7), tid, c.Now, 1000, 2, clock, 1, faults, 2)
	}
}

func TestInheritedGroupsCountForEachThread(t *testing.T) {
	c, sample := grouped(perfevent.FlagInherit)
	for i := 1; i <= 10; i++ {
		sample(7, 1000*i, 5)
		sample(8, 1000*i, 3*i)
	}
	// A later thread with the same ID counts from zero, even if its first totals are higher.
	c.Task(perfevent.RecordExit, 7, 8, 7)
	c.Task(perfevent.RecordFork, 7, 8, 7)
	sample(8, 1000, 100)
	want := map[string][2]int64{"cpu": {21, 21000}, "page-faults": {12, 135}}
	equal(t, read(t, c.File(), ingest.Options{}).totals(), want)
	equal(t, read(t, c.Pipe(), ingest.Options{}).totals(), want)
}

func TestGroupsOfACPUCountAcrossThreads(t *testing.T) {
	const threadMap = 73
	for _, flags := range []uint64{0, perfevent.FlagInherit} {
		c, sample := grouped(flags)
		c.Add(threadMap, 0, 1, -1, [16]byte{})
		for i := 1; i <= 10; i++ {
			sample(uint32(7+i%3), 1000*i, 2*i)
		}
		equal(t, read(t, c.File(), ingest.Options{}).totals(), map[string][2]int64{"cpu": {10, 10000}, "page-faults": {10, 20}})
	}
}

func TestARecordedInheritedGroup(t *testing.T) {
	// Two threads ran for a second each.
	got := readFile(t, testenv.Shared(t, "faults", "inputs", "group-read-inherited.data.zst"), ingest.Options{}).totals()["cpu"][1]
	if got < 1.9e9 || got > 2.1e9 {
		t.Errorf("%d ns of CPU time, want about 2 s", got)
	}
}

func TestThePMUOfAnEventIsALabel(t *testing.T) {
	for name, want := range map[string][3]string{
		"cpu_core/cycles/": {"cycles", "cpu_core", ""}, "cpu_atom/cycles/P": {"cycles", "cpu_atom", "P"},
		"cpu_core/cycles:ppp/": {"cycles", "cpu_core", "ppp"}, "cpu_atom/event=0x3c/u": {"cpu_atom/event=0x3c/", "", "u"},
	} {
		c := running(0)
		c.Events[0].Type, c.Events[0].Name = perfevent.TypeHardware, name
		c.Sample(7, 0x10000)
		series := read(t, c.File(), ingest.Options{}).samples()[0].series
		equal(t, [3]string{series.Event, series.Labels["pmu"], series.Labels["modifiers"]}, want)
	}
}
