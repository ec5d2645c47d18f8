package stages

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/queue/live"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/sinks"
)

// served returns the total of all hosts and dates, as a read under a server's context sees it.
func (f *fleet) served(ctx context.Context, detail archive.Detail) (sum testfleet.Total) {
	f.t.Helper()
	var got totals
	testfleet.Must(f.t, archive.Recovering(ctx, f.bucket, func() (err error) {
		got, err = readTotals(ctx, f.bucket, archive.Request{Detail: detail})
		return err
	}))
	for _, total := range got {
		sum = testfleet.Total{Samples: sum.Samples + total.Samples, Value: sum.Value + total.Value}
	}
	return sum
}

// awaitServed returns a query's context, which holds on to the tally in which it found count samples.
func (f *fleet) awaitServed(server *live.Client, count int64) (query context.Context) {
	f.t.Helper()
	testfleet.Eventually(f.t, fmt.Sprint("a server sees ", count, " samples"), func() bool {
		query = server.Watch(f.t.Context())
		return f.served(query, archive.WholeRows) == testfleet.Exactly(count)
	})
	return query
}

func (f *fleet) wantServed(query context.Context, count int64) {
	f.t.Helper()
	if got := f.served(query, archive.WholeRows); got != testfleet.Exactly(count) {
		f.t.Errorf("a server sees %+v, want %+v", got, testfleet.Exactly(count))
	}
}

func TestServedTotalsNeverDipOrDoubleWhileDataArrives(t *testing.T) {
	const batches, size = 60, 10
	f := newFleet(t, soleWorker)
	upkeep := f.jobRunner(Jobs{RetainMinutesFor: time.Hour})
	f.start(WorkerOptions{Flush: 15 * time.Millisecond})
	var sent atomic.Int64
	var readers sync.WaitGroup
	reading, stop := context.WithCancel(t.Context())
	defer readers.Wait()
	defer stop()
	for _, detail := range []archive.Detail{archive.WholeRows, archive.TotalsOnly} {
		readers.Go(func() {
			for server, before := live.NewClient(f.ledger), int64(0); reading.Err() == nil && !t.Failed(); {
				got := f.served(server.Watch(t.Context()), detail).Samples
				if got < before || got > sent.Load() {
					t.Errorf("a server sees %d samples after %d, of %d sent", got, before, sent.Load())
				}
				before = got
			}
		})
	}
	server := live.NewClient(f.ledger)
	for n := range batches {
		sent.Add(size)
		f.send(testfleet.Batch("a", uint64(n*size), size, time.Now().Add(-time.Duration(n%3)*day)))
		if n%4 == 3 {
			f.awaitServed(server, sent.Load())
		}
		if n%20 == 10 {
			testfleet.Must(t, runOnce(t.Context(), upkeep, "upkeep"))
		}
	}
	if f.wait(); len(f.keys("hourly/")) == 0 {
		t.Error("nothing was rolled up")
	}
}

func TestRowsThatAreCommittedAndRolledUpDuringAQueryCountOnce(t *testing.T) {
	f := newFleet(t, soleWorker)
	upkeep := f.jobRunner(Jobs{})
	f.start(WorkerOptions{Flush: time.Hour})
	f.send(testfleet.Batch("a", 0, 5, time.Now().Add(-2*day)), testfleet.Batch("a", 5, 5, time.Now().Add(-3*day)))
	query := f.awaitServed(live.NewClient(f.ledger), 10)
	f.want(map[string]int64{})
	f.wait()
	f.wantServed(query, 10)
	testfleet.Must(t, runOnce(t.Context(), upkeep, "upkeep"))
	for _, folder := range []string{"samples", archive.IndexFolder} {
		testfleet.Must(t, os.RemoveAll(f.bucket.Location(folder)))
		f.wantServed(query, 10)
	}
}

func TestRowsStayVisibleAtEveryStepOfTheirCommit(t *testing.T) {
	f := newFleet(t, soleWorker)
	var watching atomic.Bool
	var steps, failures atomic.Int64
	bucket := &faultyStore{Folder: f.bucket, now: time.Now, intercept: func(call storeCall) error {
		if !watching.Load() {
			return nil
		}
		steps.Add(1)
		f.wantServed(live.NewClient(f.ledger).Watch(t.Context()), 10) // A new server has no rows to fall back on.
		// The first attempt fails, and the second is cut off between its two dates.
		if failures.Load() == 0 && call.verb == "write" || failures.Load() == 1 && call.done && strings.HasPrefix(call.key, "samples/") {
			failures.Add(1)
			return errInjected
		}
		return nil
	}}
	stop := f.start(WorkerOptions{Flush: time.Hour}, func(w *Worker) {
		faulty, err := f.worker(bucket, WorkerOptions{})
		testfleet.Must(t, err)
		w.ledger = faulty.ledger
	})
	f.send(testfleet.Batch("a", 0, 5, time.Now()), testfleet.Batch("a", 5, 5, time.Now().Add(-day)))
	f.awaitServed(live.NewClient(f.ledger), 10)
	watching.Store(true)
	f.wait()
	watching.Store(false)
	stop() // A step may still be in the middle of its check.
	if failures.Load() < 2 || steps.Load() < 10 {
		t.Errorf("%d failures in %d steps", failures.Load(), steps.Load())
	}
}

// work runs a worker on shard 0 whatever the leases say, as one does that has lost its own unawares.
func (f *fleet) work(options WorkerOptions) (stop func()) {
	w, err := f.worker(f.bucket, options)
	testfleet.Must(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	var working sync.WaitGroup
	working.Go(func() { _ = w.workOn(ctx, 0) }) // It may lose its commit.
	stop = func() { cancel(); working.Wait() }
	f.t.Cleanup(stop)
	return stop
}

func TestAWorkerThatHasLostItsShardAddsNothing(t *testing.T) {
	f := newFleet(t, ledger.Settings{})
	f.work(WorkerOptions{Flush: time.Hour})
	f.send(testfleet.Batch("a", 0, 5, time.Now()))
	server := live.NewClient(f.ledger)
	query := f.awaitServed(server, 5)
	f.work(WorkerOptions{Flush: time.Millisecond})
	testfleet.Eventually(t, "the other worker has committed", func() bool { return f.status().Drained() })
	f.wantServed(query, 5)
	f.wantServed(server.Watch(t.Context()), 5)
}

func TestOldFilesWithHighNumbersHideNoRows(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.start(WorkerOptions{Flush: time.Hour})
	f.send(testfleet.Batch("a", 0, 5, time.Now().Add(-9*day)))
	server := live.NewClient(f.ledger)
	f.awaitServed(server, 5)
	for _, name := range []string{"0-1", "0-1-EARLIER", "0-700-EARLIER"} {
		testfleet.Must(t, f.bucket.Write(t.Context(), archive.Samples.Key(time.Now().Add(-9*day), name), func(w io.Writer) error {
			file, err := sinks.NewParquet(w, archive.Samples.Schema())
			testfleet.Must(t, err)
			return file.Close(nil)
		}))
	}
	f.wantServed(server.Watch(t.Context()), 5)
}

func TestASilentWorkerCostsOnlyFreshness(t *testing.T) {
	f := newFleet(t, soleWorker)
	stop := f.start(WorkerOptions{})
	f.send(testfleet.Batch("a", 0, 5, time.Now()))
	f.wait()
	stop()
	wantNote := func(text string) {
		t.Helper()
		query := live.NewClient(f.ledger).Watch(t.Context())
		f.wantServed(query, 5)
		if notes := strings.Join(archive.TallyNotes(query), " "); !strings.Contains(notes, text) || (notes == "") != (text == "") {
			t.Errorf("the notes are %q, want %q", notes, text)
		}
	}
	wantNote("")
	f.send(testfleet.Batch("a", 5, 5, time.Now()))
	wantNote("queued batches of shard 0 (1)")

	var answer atomic.Pointer[string]
	_, err := f.conn.Subscribe(bus.Tally+"0", func(message *nats.Msg) {
		if text := answer.Load(); text != nil {
			_ = message.Respond([]byte(*text))
		}
	})
	testfleet.Must(t, err)
	wantNote("no worker answers")
	answer.Store(new(`{"version": 2}`))
	wantNote("version 2")
}
