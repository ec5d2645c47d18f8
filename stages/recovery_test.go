package stages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/queue/live"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/symbolize"
)

// steps sees every call that a worker makes to the store, and every request that it sends to NATS.
type steps struct {
	store.Bucket
	// around is given each step's name, and the step itself.
	around func(name string, step func() error) error
}

func (s steps) Open(ctx context.Context, key string) (object store.Object, err error) {
	err = s.around("open "+key, func() (err error) { object, err = s.Bucket.Open(ctx, key); return err })
	return object, err
}

func (s steps) Write(ctx context.Context, key string, fill func(io.Writer) error) error {
	return s.around("write "+key, func() error { return s.Bucket.Write(ctx, key, fill) })
}

func (s steps) Move(ctx context.Context, from, to string) error {
	// In two steps, as on S3.
	err := s.around("copy to "+to, func() error {
		data, err := store.Read(ctx, s.Bucket, from)
		if err != nil {
			return err
		}
		return store.Put(ctx, s.Bucket, to, data)
	})
	if err != nil {
		return err
	}
	return s.Delete(ctx, from)
}

func (s steps) Delete(ctx context.Context, key string) error {
	return s.around("delete "+key, func() error { return s.Bucket.Delete(ctx, key) })
}

func (s steps) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if err := s.around("list "+folder, func() error { return nil }); err != nil {
		return func(yield func(store.Info, error) bool) { yield(store.Info{}, err) }
	}
	return s.Bucket.List(ctx, folder)
}

func (s steps) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return &steppedConn{conn, s}, err
}

type steppedConn struct {
	net.Conn
	steps steps
}

func (c *steppedConn) Write(data []byte) (int, error) {
	for name, sign := range map[string]string{"swap the head": "PUB fleetprof.heads.", "purge the stream": "STREAM.PURGE", "read the head": "MSG.GET"} {
		if strings.Contains(string(data), sign) {
			return len(data), c.steps.around(name, func() error { _, err := c.Conn.Write(data); return err })
		}
	}
	return c.Conn.Write(data)
}

// busyFleet has a commit behind it, and a queue whose commit takes every kind of step.
func busyFleet(t *testing.T) (f *fleet, check func()) {
	f = newFleet(t, soleWorker)
	path, buildID := exampleBinary(t)
	f.send(liveBatch("agent", 0, 10), awaiting(liveBatch("released", 0, 10), buildID))
	f.start(WorkerOptions{})()
	_, err := symbolize.Add(t.Context(), f.bucket, symbolize.Source{Path: path})
	testfleet.Must(t, err)
	f.send(liveBatch("agent", 5, 15), fileBatch("file", 0, 10, time.Now().Add(-2*day), true), awaiting(liveBatch("parked", 0, 10), "abcd"))
	f.sendRaw([]byte("garbage"))

	return f, func() {
		t.Helper()
		f.send(liveBatch("agent", 0, 30), fileBatch("file", 0, 10, time.Now().Add(-2*day), true))
		for range 2 { // The first may park what the second releases.
			f.start(WorkerOptions{ParkFor: time.Nanosecond})()
		}
		if status := f.status(); !status.Balanced || !status.Drained() || status.Counted != 6 || status.Rejected != 1 || status.Resent != 1 {
			t.Errorf("%+v", status.Audit)
		}
		f.want(map[string]int64{"agent": 30, "released": 10, "file": 10, "parked": 10})
		if rejected, parked := f.keys(ledger.RejectedFolder), f.keys(ledger.ParkedFolder); len(rejected) != 2 || len(parked) != 0 {
			t.Errorf("left %q and %q", rejected, parked)
		}
	}
}

// runStepped lets one worker commit the queue, and calls at in place of the first step that is chosen. It returns that step's name, or "".
func runStepped(f *fleet, chosen func(number int64, name string) bool, at func(conn *nats.Conn, step func() error) error) string {
	var count atomic.Int64
	var conn atomic.Pointer[nats.Conn]
	var hit atomic.Value
	hit.Store("")
	bucket := steps{f.bucket, func(name string, step func() error) error {
		if conn.Load() == nil || !chosen(count.Add(1), name) || !hit.CompareAndSwap("", name) {
			return step()
		}
		return at(conn.Load(), step)
	}}
	own := testfleet.Connect(f.t, f.url, nats.SetCustomDialer(bucket), nats.NoReconnect())
	w, err := f.worker(bucket, WorkerOptions{NATS: own, StopOnError: true})
	testfleet.Must(f.t, err)
	conn.Store(own)
	ctx, die := context.WithCancel(context.Background())
	defer die()
	own.SetClosedHandler(func(*nats.Conn) { die() })
	s := &shardWorker{Worker: w, log: w.log}
	s.servers, err = live.Respond(w.ledger, 0, w.log)
	testfleet.Must(f.t, err)
	_, _ = s.commitOnce(ctx, ended())
	return hit.Load().(string)
}

// eachStep runs a subtest for one step after another, until a commit has no more.
func eachStep(t *testing.T, at func(f *fleet, conn *nats.Conn, step func() error) error) {
	t.Parallel()
	var names []string
	try := func(label string, chosen func(int64, string) bool) (name string) {
		t.Run(label, func(t *testing.T) {
			f, check := busyFleet(t)
			name = runStepped(f, chosen, func(conn *nats.Conn, step func() error) error { return at(f, conn, step) })
			names = append(names, name)
			t.Log(name)
			check()
		})
		return name
	}
	for n, name := int64(1), "first"; name != "" && !t.Failed(); n++ {
		name = try(fmt.Sprint(n), func(number int64, _ string) bool { return number == n })
	}
	// A fault that never fires proves nothing.
	for _, want := range []string{
		"read the head", "list _seen", "write _staging", "swap the head", "copy to _commits", "copy to samples", "copy to code",
		"copy to _seen", "copy to _parked", "copy to _rejected", "delete _staging", "delete _parked", "purge the stream",
	} {
		if strings.Contains(strings.Join(names, "\n"), want) {
			continue
		}
		// Steps that run side by side swap numbers from one run to the next, so the count can pass one over.
		if try(want, func(_ int64, name string) bool { return strings.Contains(name, want) }) == "" {
			t.Errorf("no step was %q", want)
		}
	}
}

var errInjected = errors.New("injected")

func TestRecoveryWhenAStepFails(t *testing.T) {
	testenv.Long(t)
	eachStep(t, func(_ *fleet, conn *nats.Conn, _ func() error) error {
		go conn.Close()
		return errInjected
	})
}

func TestRecoveryWhenAStepSucceedsUnheard(t *testing.T) {
	testenv.Long(t)
	eachStep(t, func(_ *fleet, conn *nats.Conn, step func() error) error {
		_ = step()
		go conn.Close()
		return errInjected
	})
}

// At each step the worker stalls while another takes its shard and commits, and then goes on as if nothing had happened.
func TestRecoveryWhenAWorkerStalls(t *testing.T) {
	eachStep(t, func(f *fleet, _ *nats.Conn, step func() error) error {
		f.start(WorkerOptions{ParkFor: time.Nanosecond})()
		return step()
	})
}
