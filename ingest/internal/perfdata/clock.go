package perfdata

import (
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

// clock ties the times of records, which count from the host's boot, to the wall clock.
type clock struct {
	// exact is set if the capture itself ties them.
	exact bool
	// Otherwise the record time lastSample was at end.
	end        time.Time
	lastSample uint64
	// For a live pipe, end is when the newest data came.
	live bool

	known  bool
	chosen int64
}

// offset returns what to add to the time of a sample. latest is that of the newest record so far.
func (c *clock) offset(sample, latest uint64) int64 {
	switch {
	case c.live: // No record comes before it was made, so the least delay is the best guess.
		if offset := c.end.UnixNano() - int64(latest); !c.known || offset < c.chosen {
			c.chosen = offset
		}
	case !c.known:
		c.chosen = c.end.UnixNano() - int64(max(c.lastSample, sample))
	}
	c.known = true
	return c.chosen
}

// findLastSample passes over the records for the time of the last sample.
// Whatever stops it will stop the real pass too, and be reported then.
func (r *reader) findLastSample(runs [][]byte) (last uint64) {
	defer budget.Scope(r.ctx)()
	scout := newReader(r.ctx, Config{Progress: r.Progress})
	for _, event := range r.events.List { // Every event has the time in the same place.
		scout.events.Add(event)
	}
	_ = scout.merge(scout.streams(runs, func(record perfevent.Record, _ bool) error {
		if record.Type() == recordAttr {
			return stop(scout.readDescription(record))
		}
		if record.Type() == perfevent.RecordSample && len(scout.events.List) > 0 {
			if time, ok := scout.events.List[0].Time(record); ok && time < 1<<63 {
				last = max(last, time)
			}
		}
		return stop(scout.reportProgress(record))
	}, scout.takeTrace))
	return last
}
