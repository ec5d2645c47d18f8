package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/stages/internal/wait"
)

// Serve does the tasks that the fleet's leader hands out, until ctx ends. Every worker does so.
func (r *Runner) Serve(ctx context.Context) {
	var queues sync.WaitGroup
	for _, queue := range []string{upkeepQueue, profileQueue} {
		queues.Go(func() { r.serveQueue(ctx, queue) })
	}
	queues.Wait()
}

func (r *Runner) serveQueue(ctx context.Context, queue string) {
	for ctx.Err() == nil {
		request, err := r.nextTask(ctx, queue)
		if err != nil {
			wait.For(ctx, heartbeatEvery)
			continue
		}
		failed := r.serveTask(ctx, request)
		// A worker that has lost the store would fail every task faster than the others can take them.
		for failed && r.Ledger.CheckStore(ctx) != nil && wait.For(ctx, silenceLimit/2) {
			r.Log.Debug("taking no tasks until the store answers")
		}
	}
}

// nextTask subscribes for one task only, so that NATS offers a busy worker none.
func (r *Runner) nextTask(ctx context.Context, queue string) (*nats.Msg, error) {
	offers, err := r.Ledger.JetStream().Conn().QueueSubscribeSync(bus.Tasks+queue, "workers")
	if err != nil {
		return nil, err
	}
	defer offers.Unsubscribe() //nolint:errcheck // It has ended by itself if a task came.
	if err := offers.AutoUnsubscribe(1); err != nil {
		return nil, err
	}
	return offers.NextMsgWithContext(ctx)
}

// serveTask does a task, and keeps every leader that asks for it informed.
func (r *Runner) serveTask(ctx context.Context, request *nats.Msg) (failed bool) {
	result := make(chan error, 1)
	joining, waiting := make(chan *nats.Msg, 16), []*nats.Msg{request}
	if subscription, err := r.Ledger.JetStream().Conn().ChanSubscribe(runningSubject(request.Data), joining); err == nil {
		defer subscription.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.
	}
	go func() {
		var t Task
		err := json.Unmarshal(request.Data, &t)
		if err == nil {
			err = r.Do(ctx, t)
		}
		result <- err
	}()
	heartbeat := time.NewTicker(heartbeatEvery)
	defer heartbeat.Stop()
	for {
		respond(waiting, report{})
		select {
		case <-heartbeat.C:
		case another := <-joining:
			waiting = append(waiting, another)
		case err := <-result:
			outcome := report{Done: true}
			if err != nil {
				outcome = report{Stopped: ctx.Err() != nil, Error: fmt.Sprintf("%.4000s", err)}
			}
			respond(waiting, outcome)
			return err != nil
		}
	}
}

func respond(requests []*nats.Msg, with report) {
	data, _ := json.Marshal(with) // It holds only flags and text.
	for _, request := range requests {
		_ = request.Respond(data) // A leader that hears nothing offers the task again.
	}
}
