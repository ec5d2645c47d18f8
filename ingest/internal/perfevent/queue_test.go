package perfevent_test

import (
	"bytes"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
)

func TestQueueStaysBoundedWithoutRounds(t *testing.T) {
	const records, filled, limit = 5000, 1000, 1 << 20
	c := perftest.New("", perfevent.SampleStackUser, 0)
	event := &perfevent.Event{Attr: c.Events[0].Attr}
	var delivered, last uint64
	queue := perfevent.Queue{MaxCopiedBytes: limit, Deliver: func(_ *perfevent.Event, r perfevent.Record, time uint64) error {
		var s perfevent.Sample
		if !event.Decode(r, &s) || time < last || !bytes.Equal(s.Stack, bytes.Repeat([]byte{byte(s.IP)}, filled)) {
			t.Fatalf("record %d at %d, after %d, has the stack % .8x", s.IP, time, last, s.Stack)
		}
		delivered, last = delivered+1, time
		return nil
	}}
	for i := range uint64(records) {
		c.Data, c.Now = c.Data[:0], 1e9+(i^15)*1000 // The buffer is reused, and each run of 16 comes backwards.
		c.Sample(7, i, perftest.Stack(bytes.Repeat([]byte{byte(i)}, filled)))
		if err := queue.Push(event, c.Data, false); err != nil || (i+1-delivered)*filled > limit {
			t.Fatalf("%d records wait: %v", i+1-delivered, err)
		}
	}
	if err := queue.Drain(); err != nil || delivered != records {
		t.Errorf("%d records were delivered: %v", delivered, err)
	}
}
