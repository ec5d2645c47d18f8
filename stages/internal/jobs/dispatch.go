package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/stages/internal/wait"
)

// Tasks travel as plain NATS requests to the workers that are idle. They need no stream: a task is safe
// to do twice, and one that is lost is planned again, since the store shows that it has not been done.

const (
	heartbeatEvery = time.Second
	// silenceLimit is how long a worker may miss its heartbeats before its task goes to another.
	silenceLimit = 10 * time.Second
	// While every worker is busy a task is offered again and again: at first soon, since most tasks are short, and then at this pace.
	slowestOffers = 200 * time.Millisecond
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

// Executor does tasks, and returns the result of each. One that fails does not stop the others.
type Executor func(context.Context, []Task) []error

// dispatcher hands tasks to the workers of a fleet.
type dispatcher struct {
	conn *nats.Conn
	// offering holds a slot for each queue. Callers wait for it in order and offer one task, so a long list starves no other.
	offering map[string]chan struct{}
}

func newDispatcher(conn *nats.Conn) *dispatcher {
	return &dispatcher{conn, map[string]chan struct{}{upkeepQueue: make(chan struct{}, 1), profileQueue: make(chan struct{}, 1)}}
}

// run is an [Executor].
func (d *dispatcher) run(ctx context.Context, tasks []Task) []error {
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
func (d *dispatcher) offer(ctx context.Context, t Task) (*nats.Subscription, error) {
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
	for pause := time.Millisecond; ; pause = min(2*pause, slowestOffers) {
		// A worker may have it in hand from the last leader.
		for _, subject := range []string{runningSubject(request), bus.Tasks + t.queue()} {
			replies, err := d.request(ctx, subject, request)
			if unanswered := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, errWorkerGone); !unanswered {
				return replies, err
			}
		}
		if !wait.For(ctx, pause) {
			return nil, context.Cause(ctx)
		}
	}
}

// runningSubject is where the worker that is doing a task listens for others who want its result.
func runningSubject(request []byte) string {
	return fmt.Sprintf("%srunning.%x", bus.Tasks, sha256.Sum256(request))
}

// request returns the stream of a worker's reports, after the first.
func (d *dispatcher) request(ctx context.Context, subject string, request []byte) (*nats.Subscription, error) {
	replies, err := d.conn.SubscribeSync(d.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	if err = d.conn.PublishRequest(subject, replies.Subject, request); err == nil {
		_, err = nextReport(ctx, replies, 2*heartbeatEvery)
	}
	if err != nil {
		_ = replies.Unsubscribe() // A closed connection has no subscriptions.
		return nil, err
	}
	return replies, nil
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
