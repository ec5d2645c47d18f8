package ingest_test

import (
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
)

const (
	switchOut = 1 << 13
	preempted = 1 << 14
)

// switching is a capture of process 7 with context switches.
type switching struct{ *perftest.Capture }

func newSwitching() switching {
	c := running(0)
	c.Events[0].Flags |= perfevent.FlagContextSwitch
	switches := c.Events[0]
	switches.Config, switches.Name = 3, "context-switches"
	c.Events = append(c.Events, switches)
	return switching{c}
}

// leave takes the thread off its CPU. With a period, that switch is sampled at an address.
func (c switching) leave(misc uint16, period int, ip uint64) {
	if c.Now += 1000; period > 0 {
		c.Add(perfevent.RecordSample, uint16(perfevent.ModeUser), 2, ip, uint32(7), uint32(7), c.Now, period)
	}
	c.Side(perfevent.RecordSwitch, switchOut|misc, 7)
}

func (c switching) returnAfter(micros uint64) {
	c.Now += micros*1000 - 1000
	c.Side(perfevent.RecordSwitchCPUWide, 0, 7, 0)
}

// waits sums the microseconds off the CPU by state and stack.
func (r *result) waits() map[string]int64 {
	sums := map[string]int64{}
	for _, s := range r.samples() {
		if s.series.Event == "off-cpu" && s.series.Unit == "nanoseconds" {
			sums[strings.TrimSpace(s.series.Labels["state"]+" "+strings.Join(s.frames(), " "))] += s.Value
		}
	}
	for key := range sums {
		sums[key] = (sums[key] + 500) / 1000
	}
	return sums
}

func TestWaitsAreTimedByTheirSwitches(t *testing.T) {
	c := newSwitching()
	c.leave(0, 1, 0x10010)
	c.returnAfter(5000)
	c.Sample(7, 0x10000)
	c.leave(preempted, 1, 0x10020)
	c.returnAfter(300)
	c.leave(0, 1, 0x10030) // Its end is lost.
	c.Now += 1e9
	c.leave(0, 1, 0x10040) // It outlasts several settlings, and the capture.
	for range 100 {
		c.Now += 1e9 - 1000
		c.Side(perfevent.RecordSwitch, 0, 8)
	}
	want := map[string]int64{"sleeping /app+0x1010": 5000, "runnable /app+0x1020": 300, "sleeping /app+0x1040": 100e6}
	file := read(t, c.File(), ingest.Options{})
	equal(t, file.waits(), want)
	pipe, err := readStream(t, c.Pipe(), ingest.Options{})
	equal(t, err, nil)
	equal(t, pipe.waits(), want)

	// A store that has counted the file's own samples knows them by these ordinals.
	var events []string
	for _, s := range file.samples()[:6] {
		events = append(events, s.series.Event)
	}
	equal(t, strings.Join(events, " "), "context-switches cpu context-switches context-switches context-switches off-cpu")
}

func TestSampledWaitsShareExactTotals(t *testing.T) {
	c := newSwitching()
	for i := range 7 * 300 {
		period := 0
		if i%7 == 0 {
			period = 7
		}
		c.leave(0, period, 0x10010+uint64(i%2)*0x10)
		c.returnAfter(20 + uint64(i%2)*30)
	}
	c.leave(0, 0, 0) // No sample of a short wait may stand for this one.
	c.returnAfter(2e6)
	c.Task(perfevent.RecordExit, 7, 7, 1)
	c.leave(0, 1, 0x10030) // The last switch of a thread begins no wait.
	c.Now += 1e9
	c.Exec(8, "later")
	equal(t, read(t, c.File(), ingest.Options{}).waits(), map[string]int64{"sleeping /app+0x1010": 1050 * 20, "sleeping /app+0x1020": 1050 * 50, "sleeping": 2e6})
}

func TestPerfsOwnOffCPUTotals(t *testing.T) {
	const madeUpTime, user = uint64(1<<64 - 1<<32), uint16(perfevent.ModeUser)
	chain := perftest.Chain(perfevent.ContextUser, 0x10010, 0x10020)
	raw := perftest.Pack(uint32(7), uint32(7), 9000, chain, 0, uint32(0))
	for part, fields := range map[uint64][]byte{
		perfevent.SampleCallchain: perftest.Pack(2, 0x10010, uint32(7), uint32(7), madeUpTime, 9000, chain),
		perfevent.SampleRaw:       perftest.Pack(2, 0, 0, madeUpTime, 0, uint32(len(raw)), raw),
	} {
		c := running(0)
		totals := c.Events[0]
		totals.Config, totals.Name, totals.SampleType = 10, "offcpu-time", totals.SampleType|part
		c.Events = append(c.Events, totals)
		c.Sample(7, 0x10000)
		c.Task(perfevent.RecordExit, 7, 7, 1)
		c.Now += 10e9
		c.Task(perfevent.RecordExit, 8, 8, 1)
		c.Add(perfevent.RecordSample, user, fields)
		got := read(t, c.File(), ingest.Options{})
		equal(t, got.waits(), map[string]int64{"/app+0x1010 /app+0x1020": 9})
		equal(t, (got.samples()[1].Time-got.samples()[0].Time)/1e6, 10)
	}
}

func TestTheExecutablesBuildIDIsALabel(t *testing.T) {
	c := perftest.New("x86_64", 0, 0)
	c.BuildID("/app", []byte("0123456789"), true)
	c.Exec(7, "app")
	c.Sample(7, kernelAt) // Within the exec.
	c.Map(7, 0x1000, 0x1000, 0, "/lib/ld-linux.so.2")
	c.Map(7, 0x10000, 0x8000, 0, "/app")
	c.Task(perfevent.RecordFork, 8, 8, 7)
	c.Sample(8, 0x1000)
	c.Exec(8, "app")
	c.Map(8, 0x10000, 0x8000, 0, "/other/app")
	c.Sample(8, 0x10000)
	var got []string
	for _, s := range read(t, c.File(), ingest.Options{}).samples() {
		got = append(got, s.series.Labels["release"]+"/"+s.series.Labels["build_id"])
	}
	equal(t, got, []string{"303132333435/30313233343536373839", "303132333435/30313233343536373839", "/"})
}
