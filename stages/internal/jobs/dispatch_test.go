package jobs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// heldStore tells of each pprof that a task begins to write, and holds the task there until it may go on.
type heldStore struct {
	store.Folder
	began   chan<- string
	proceed <-chan struct{}
}

func (s heldStore) Write(ctx context.Context, key string, fill func(io.Writer) error) error {
	s.began <- key
	select {
	case <-s.proceed:
		return s.Folder.Write(ctx, key, fill)
	case <-ctx.Done():
		return ctx.Err()
	}
}

type testFleet struct {
	t       *testing.T
	url     string
	folder  store.Folder
	began   chan string
	proceed chan struct{}
}

func newTestFleet(t *testing.T) *testFleet {
	f := &testFleet{t, testfleet.NATS(t), store.Folder(t.TempDir()), make(chan string, 100), make(chan struct{})}
	for hour := range 2 {
		rows.Commit(t, f.folder, fmt.Sprint(hour), []aggregate.Row{{
			Time: hourAt(hour).UnixMicro(), Series: rows.CPU("api", "h"), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1, Value: 1},
		}})
	}
	return f
}

func hourAt(n int) time.Time { return rows.Start.Add(time.Duration(n) * time.Hour) }

// serve starts a worker, and returns it with the way to stop it.
func (f *testFleet) serve() (*Runner, func()) {
	queue, err := ledger.Open(f.t.Context(), testfleet.Connect(f.t, f.url), f.folder, ledger.Settings{InMemory: true})
	testfleet.Must(f.t, err)
	runner := &Runner{
		Bucket: heldStore{f.folder, f.began, f.proceed}, Ledger: queue, MemoryBytes: 1 << 20,
		Log: slog.New(slog.DiscardHandler), Now: time.Now, Ran: func(string, string) {},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { runner.Serve(ctx) })
	stop := func() { cancel(); serving.Wait() }
	f.t.Cleanup(stop)
	return runner, stop
}

func (f *testFleet) dispatch(tasks ...Task) <-chan []error {
	results, dispatcher := make(chan []error, 1), newDispatcher(testfleet.Connect(f.t, f.url))
	go func() { results <- dispatcher.run(f.t.Context(), tasks) }()
	return results
}

func (f *testFleet) wantPprof(hour int) {
	f.t.Helper()
	_, err := f.folder.Stat(f.t.Context(), maintain.PeriodPprof(hourAt(hour))+"cpu.pb.gz")
	testfleet.Must(f.t, err)
}

func TestWorkersShareTasksAndOneFailsAlone(t *testing.T) {
	f := newTestFleet(t)
	f.serve()
	f.serve()
	unknown := &maintain.Task{Kind: "from the future", Table: archive.Samples, Keys: []string{archive.Samples.Key(rows.Start, "0")}}
	results := f.dispatch(Task{Pprof: &pprofTask{Hour: hourAt(0)}}, Task{Upkeep: unknown}, Task{Pprof: &pprofTask{Hour: hourAt(1)}})
	// A worker takes one profile at a time, so both are in hand only if two workers have one each.
	<-f.began
	<-f.began
	close(f.proceed)
	if got := <-results; got[0] != nil || got[2] != nil || !strings.Contains(fmt.Sprint(got[1]), "upgrade fleetprof") {
		t.Errorf("results: %v", got)
	}
	f.wantPprof(0)
	f.wantPprof(1)
}

func TestTheTaskOfAWorkerThatGoesIsGivenToAnother(t *testing.T) {
	for name, end := range map[string]func(*Runner, func()){
		"stopped": func(_ *Runner, stop func()) { stop() },
		"killed":  func(r *Runner, stop func()) { r.Ledger.JetStream().Conn().Close(); stop() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTestFleet(t)
			first, stop := f.serve()
			results := f.dispatch(Task{Pprof: &pprofTask{Hour: hourAt(0)}})
			<-f.began
			end(first, stop)
			close(f.proceed)
			f.serve()
			testfleet.Must(t, (<-results)[0])
			f.wantPprof(0)
		})
	}
}

func TestANewLeaderWaitsForATaskThatIsUnderWay(t *testing.T) {
	f := newTestFleet(t)
	f.serve()
	f.serve()
	pprof := Task{Pprof: &pprofTask{Hour: hourAt(0)}}
	f.dispatch(pprof)
	<-f.began
	replies, err := newDispatcher(testfleet.Connect(t, f.url)).offer(t.Context(), pprof)
	testfleet.Must(t, err)
	close(f.proceed)
	testfleet.Must(t, await(t.Context(), replies))
	if f.wantPprof(0); len(f.began) > 0 {
		t.Error("the task was done twice")
	}
}
