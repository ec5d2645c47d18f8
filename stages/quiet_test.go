package stages

import (
	"slices"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestOnlyLoneUploadsAreCommittedEarly(t *testing.T) {
	const s = time.Second
	every := func(pause time.Duration) []time.Duration {
		return slices.Repeat([]time.Duration{pause}, int(time.Hour/pause))
	}
	for name, c := range map[string]struct {
		pauses []time.Duration
		// early counts the commits before the last batch, and last is the wait after it.
		early int
		last  time.Duration
	}{
		"five uploads by hand":        {[]time.Duration{20 * s, 4 * s, 90 * s, 5 * s}, 4, 3 * s},
		"an upload every few minutes": {every(4 * time.Minute), 15, 3 * s},
		"a fleet":                     {every(s / 5), 0, 3 * s},
		"an agent every 10 s":         {every(10 * s), 5, 18 * s},
		"an agent every minute":       {every(60 * s), 5, 93 * s},
		"three agents out of step":    {slices.Repeat([]time.Duration{5 * s, 15 * s, 40 * s}, 60), 5, 63 * s},
		"an upload after an agent":    {append(every(10*s), 3*time.Minute), 6, 3 * s},
		"a fleet after an agent":      {append(every(10*s), every(s)...), 5, 3 * s},
	} {
		seen, at, early := traffic{shortest: 3 * s}, time.Now(), 0
		seen.arrived(at)
		for _, pause := range c.pauses {
			if pause >= seen.silence() {
				early++
			}
			at = at.Add(pause)
			seen.arrived(at)
			seen.arrived(at.Add(-pause)) // A retry reads batches again.
		}
		if early != c.early || seen.silence() != c.last {
			t.Errorf("%s: %d early commits and a last wait of %s, want %d and %s", name, early, seen.silence(), c.early, c.last)
		}
	}
}

func TestALoneUploadIsCommittedUnasked(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.start(WorkerOptions{Flush: time.Hour, FlushWhenQuiet: 10 * time.Millisecond})
	f.send(testfleet.Batch("a", 0, 5, time.Now()))
	testfleet.Eventually(t, "it is committed", func() bool { return f.status().Drained() })
	f.want(map[string]int64{"a": 5})
}
