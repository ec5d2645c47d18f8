package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

// Tasks travel as plain NATS requests to the workers that are idle. They need no stream: a task is safe
// to do twice, and one that is lost is planned again, since the store shows that it has not been done.

const (
	heartbeatEvery = time.Second
	// silenceLimit is how long a worker may miss its heartbeats before its task goes to another.
	silenceLimit = 10 * time.Second
	// offerAgainAfter is how often a task is offered while every worker is busy.
	offerAgainAfter = 100 * time.Millisecond
	// maxDeaths is how many workers may fall silent over one task before it counts as failed.
	maxDeaths = 3
)

var errWorkerGone = errors.New("its worker stopped or fell silent")

// report is a worker's reply. All but the last are heartbeats.
type report struct {
	Done    bool   `json:"done,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
	Error   string `json:"error,omitempty"`
}

// executor does tasks, and returns the result of each. One that fails does not stop the others.
type executor func(context.Context, []task) []error

// runHere is the executor that needs no other worker.
func (r *Runner) runHere(ctx context.Context, tasks []task) []error {
	results := make([]error, len(tasks))
	for i, t := range tasks {
		results[i] = r.do(ctx, t)
	}
	return results
}

// dispatcher hands tasks to the workers of a fleet.
type dispatcher struct {
	conn *nats.Conn
	// offering holds a slot for each queue. Callers wait for it in order and offer one task, so a long list starves no other.
	offering map[string]chan struct{}
}

func newDispatcher(conn *nats.Conn) *dispatcher {
	return &dispatcher{conn, map[string]chan struct{}{upkeepQueue: make(chan struct{}, 1), profileQueue: make(chan struct{}, 1)}}
}

// run is an [executor].
func (d *dispatcher) run(ctx context.Context, tasks []task) []error {
	results := make([]error, len(tasks))
	var running sync.WaitGroup
	for i, t := range tasks {
		replies, err := d.offer(ctx, t)
		running.Go(func() {
			for deaths := 1; err == nil; deaths++ {
				if err = await(ctx, replies); !errors.Is(err, errWorkerGone) || deaths == maxDeaths {
					break
				}
				replies, err = d.offer(ctx, t)
			}
			results[i] = err
		})
	}
	running.Wait()
	return results
}

// offer returns once a worker has taken a task.
func (d *dispatcher) offer(ctx context.Context, t task) (*nats.Subscription, error) {
	t.Version = taskVersion
	request, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	select {
	case d.offering[t.queue()] <- struct{}{}:
		defer func() { <-d.offering[t.queue()] }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		replies, err := d.conn.SubscribeSync(d.conn.NewInbox())
		if err != nil {
			return nil, err
		}
		if err = d.conn.PublishRequest(bus.Tasks+t.queue(), replies.Subject, request); err == nil {
			if _, err = nextReport(ctx, replies, 2*heartbeatEvery); err == nil {
				return replies, nil
			}
		}
		_ = replies.Unsubscribe() // A closed connection has no subscriptions.
		if unanswered := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, errWorkerGone); !unanswered {
			return nil, err
		}
		if !sleep(ctx, offerAgainAfter) {
			return nil, context.Cause(ctx)
		}
	}
}

// await returns the result of a task that a worker has taken.
func await(ctx context.Context, replies *nats.Subscription) error {
	defer replies.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.
	for {
		switch latest, err := nextReport(ctx, replies, silenceLimit); {
		case err != nil:
			return err
		case latest.Stopped:
			return errWorkerGone
		case latest.Error != "":
			return errors.New(latest.Error)
		case latest.Done:
			return nil
		}
	}
}

func nextReport(ctx context.Context, replies *nats.Subscription, within time.Duration) (latest report, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, within, errWorkerGone)
	defer cancel()
	message, err := replies.NextMsgWithContext(ctx)
	if err != nil && ctx.Err() != nil {
		return latest, context.Cause(ctx)
	} else if err != nil {
		return latest, err
	}
	return latest, json.Unmarshal(message.Data, &latest)
}

// Serve does the tasks that the fleet's leader hands out, until ctx ends. Every worker does so.
func (r *Runner) Serve(ctx context.Context) {
	var queues sync.WaitGroup
	for _, queue := range []string{upkeepQueue, profileQueue} {
		queues.Go(func() { r.serveQueue(ctx, queue) })
	}
	queues.Wait()
}

// serveQueue subscribes for one task at a time, so that NATS offers a busy worker none.
func (r *Runner) serveQueue(ctx context.Context, queue string) {
	conn, finish := r.Ledger.JetStream().Conn(), func() {}
	for {
		offers, err := conn.QueueSubscribeSync(bus.Tasks+queue, "workers")
		if err == nil {
			err = offers.AutoUnsubscribe(1)
		}
		// The last task is reported only now, so that the leader's next offer finds this worker.
		finish()
		finish = func() {}
		var request *nats.Msg
		if err == nil {
			request, err = offers.NextMsgWithContext(ctx)
			_ = offers.Unsubscribe() // It has ended by itself if a task came.
		}
		if err != nil {
			if !sleep(ctx, heartbeatEvery) {
				return
			}
			continue
		}
		outcome := r.serveTask(ctx, request)
		finish = func() { respond(request, outcome) }
		// A worker that has lost the store would fail every task faster than the others can take them.
		for outcome.Error != "" && r.Ledger.CheckStore(ctx) != nil || ctx.Err() != nil {
			finish()
			if finish = func() {}; !sleep(ctx, silenceLimit/2) {
				return
			}
		}
	}
}

func (r *Runner) serveTask(ctx context.Context, request *nats.Msg) report {
	respond(request, report{})
	working, done := context.WithCancel(ctx)
	defer done()
	go func() {
		for sleep(working, heartbeatEvery) {
			respond(request, report{})
		}
	}()
	var t task
	err := json.Unmarshal(request.Data, &t)
	if err == nil {
		err = r.do(ctx, t)
	}
	if err != nil {
		return report{Stopped: ctx.Err() != nil, Error: fmt.Sprintf("%.4000s", err)}
	}
	return report{Done: true}
}

func respond(request *nats.Msg, with report) {
	if data, err := json.Marshal(with); err == nil {
		_ = request.Respond(data) // A leader that hears nothing offers the task again.
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
