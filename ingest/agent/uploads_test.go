package agent

import (
	"strconv"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// pacedHost is two CPUs whose clocks the test moves. Its uploads cost 10 ms a MiB.
type pacedHost struct {
	*uploads
	now  time.Time
	used time.Duration
	sent map[string]bool
}

func newPacedHost(t *testing.T) *pacedHost {
	t.Helper()
	queue, err := spool.Open(t.TempDir(), spool.MinBytes, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { queue.Close() })
	h := &pacedHost{uploads: newUploads(queue), now: time.Now(), sent: map[string]bool{}}
	h.budget.cpus, h.budget.at, h.budget.used = 2, h.now, 0
	h.budget.clocks = func() (time.Time, time.Duration) { return h.now, h.used }
	return h
}

// flush passes 10 seconds that cost sampling and meet a binary, and reports whether the batch waits for it.
func (h *pacedHost) flush(sampling time.Duration, buildID string, mebibytes int64) bool {
	h.now, h.used = h.now.Add(10*time.Second), h.used+sampling
	if h.wants(buildID) {
		h.pending = append(h.pending, &upload{buildID: buildID, size: mebibytes << 20, sampled: time.Now()})
	}
	b := &batch.Batch{Binaries: []*batch.Binary{{BuildId: buildID}}}
	h.mark(b)
	for {
		switch p, step := h.next(false); step {
		case stepNone:
			return b.Binaries[0].Uploading
		case stepAsk:
			h.noteLacked(p)
		case stepForget:
			h.forget(p)
		case stepSend:
			began := h.used
			h.used += time.Duration(p.size>>20) * 10 * time.Millisecond
			h.charge(p, began)
			h.done(p, true)
			h.sent[p.buildID] = true
		}
	}
}

func TestABuildHostStaysWithinItsShare(t *testing.T) {
	const flushes, sampling = 6 * 60 * 6, 25 * time.Millisecond
	h, awaited := newPacedHost(t), map[int]bool{}
	for i := range flushes {
		awaited[i] = h.flush(sampling, strconv.Itoa(i), 40)
		if i < 7 && !h.sent[strconv.Itoa(i)] {
			t.Errorf("binary %d was held up in spite of the allowance", i)
		}
		if due := i - int(2*awaitWithin/(10*time.Second)); awaited[due] && !h.sent[strconv.Itoa(due)] {
			t.Fatalf("a batch waited in vain for binary %d", due)
		}
	}
	if share := h.used.Seconds() / (flushes * 10 * 2); share >= 0.002 || share < 0.0018 || len(h.pending) > 2*maxWaiting {
		t.Errorf("the agent took %.3f%% of the host, and holds %d files", 100*share, len(h.pending))
	}
	for i := 0; !h.sent["service"]; i++ {
		if h.flush(sampling, "service", 60); i > 60 {
			t.Fatal("a service waits behind passing programs")
		}
	}
}

func TestAHugeBinaryGoesAtOnceAndHoldsUpNoSmallOne(t *testing.T) {
	h := newPacedHost(t)
	h.flush(time.Second, "huge", 2000)
	h.flush(time.Second, "libc", 2)
	if waits := h.flush(time.Second, "second", 2000); waits || !h.sent["huge"] || !h.sent["libc"] || h.sent["second"] {
		t.Errorf("sent %v; a batch waits for the second: %t", h.sent, waits)
	}
}
