package e2e

import (
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestRecordFindsLongWaitsAmongManyShortOnes(t *testing.T) {
	churner(t)
	path, store := filepath.Join(t.TempDir(), "waits"), t.TempDir()
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-g", "-pthread", "-o", path, testenv.Root("e2e", "testdata", "waits.c"))
	got := fleetprof(t, "record", "--store", store, "--off-cpu", "--threads", "--", path)
	wantText(t, got.stderr, "Hottest functions (cpu)")
	var short, long float64
	_, err := fmt.Sscan(got.stdout, &short, &long)
	testfleet.Must(t, err)
	for where, want := range map[string]float64{"labels['thread'] = 'waits'": short + long, "labels['state'] = 'sleeping' AND folded LIKE '%main;long_wait;%'": long} {
		sum := duckdb(t, "SELECT sum(value) FROM '"+store+"/samples/**/*.parquet' WHERE event = 'off-cpu' AND "+where)
		if nanos, _ := strconv.ParseFloat(sum, 64); math.Abs(nanos/want-1) > 0.35 {
			t.Errorf("%s: %s ns, where the program measured %.0f", where, sum, want)
		}
	}
	if n := duckdb(t, "SELECT count(*) FROM '"+store+"/code/**/*.parquet' WHERE event = 'off-cpu'"); n != "0" {
		t.Errorf("%s rows of AutoFDO's counts are of time off the CPU", n)
	}
}

func TestTheAgentCountsAThreadThatNeverWakes(t *testing.T) {
	churner(t)
	sleeper, spool := startDaemon(t, "sh", nil, "-c", "echo ready; exec sleep 600"), t.TempDir()
	sleeper.await("ready")
	agent := startDaemon(t, program(t), nil, "agent", "--server", fmt.Sprint("http://127.0.0.1:", testfleet.Port(t)), "--no-upload",
		"--pid", strconv.Itoa(sleeper.process.Process.Pid), "--off-cpu", "--flush", "200ms", "--spool", spool)
	var times, values []int64
	testfleet.Eventually(t, "several batches hold the sleep", func() bool {
		times, values = nil, nil
		for _, b := range spooledBatches(t, spool) {
			for _, s := range b.All() {
				if series := b.Series[s.Series]; series.Event == "off-cpu" && series.Process == "sleep" && series.Labels["state"] == "sleeping" {
					times, values = append(times, s.Time), append(values, s.Value)
				}
			}
		}
		return len(times) >= 4
	})
	agent.kill()
	if last := len(times) - 1; math.Abs(float64(values[last]/1000-(times[last]-times[last-1]))) > 50_000 {
		t.Errorf("rows at %v µs have the values %v ns; each should hold the time since the last", times, values)
	}
}
