package stages

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/bus"
	"github.com/fleetprof/fleetprof/internal/ledger"
)

const (
	// stopWithin bounds the last commit of a shard. What it leaves stays in the stream.
	stopWithin = 60 * time.Second

	firstRetry   = 100 * time.Millisecond
	longestRetry = 3 * time.Second
)

var errStreamReplaced = errors.New("the stream has been created anew")

// permanent reports whether an error needs a fresh start of the round, not just patience.
func permanent(err error) bool {
	return errors.Is(err, errStreamReplaced) || errors.Is(err, jetstream.ErrStreamNotFound)
}

// shardWorker works on one shard for as long as it holds it.
type shardWorker struct {
	*Worker
	index int
	log   *slog.Logger
	// tried says that the head knows of this worker's try.
	tried bool
	// target is the highest sequence that someone has asked to see committed.
	target atomic.Uint64
	asked  chan struct{}
}

// workOn commits one round after another until stop ends. It returns only the errors that no retry can cure.
func (w *Worker) workOn(stop context.Context, index int) error {
	s := &shardWorker{Worker: w, index: index, log: w.log.With("shard", index), asked: make(chan struct{}, 1)}
	w.shardsHeld.Add(1)
	defer w.shardsHeld.Add(-1)
	s.log.Info("took shard")
	defer s.log.Info("left shard")

	requests, err := w.options.NATS.Subscribe(bus.Flush+strconv.Itoa(index), s.onFlushRequest)
	if err != nil {
		return err
	}
	defer requests.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.

	ctx, giveUp := context.WithCancel(context.WithoutCancel(stop))
	defer giveUp()
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopWithin, giveUp) })()

	for pause := firstRetry; ; {
		finished, err := s.turn(ctx, stop)
		switch {
		case err == nil && finished:
			return nil
		case err == nil:
			pause = firstRetry
			continue
		case errors.Is(err, ledger.ErrRefused), w.options.StopOnError:
			return err
		}
		s.report(ctx, err)
		select {
		case <-stop.Done():
			return nil
		case <-time.After(pause):
			pause = min(2*pause, longestRetry)
		}
	}
}

func (s *shardWorker) report(ctx context.Context, err error) {
	if errors.Is(err, ledger.ErrConflict) {
		s.metrics.commits.WithLabelValues("conflict").Inc()
		s.log.Info("starting over", "reason", err)
		return
	}
	s.metrics.commits.WithLabelValues("error").Inc()
	s.log.Warn("cannot commit; the batches stay queued", "error", err)
	if permanent(err) {
		if err := s.ledger.Repair(ctx); errors.Is(err, ledger.ErrRefused) {
			s.fail(err)
		}
	}
}

func (s *shardWorker) onFlushRequest(message *nats.Msg) {
	if sequence, err := strconv.ParseUint(string(message.Data), 10, 64); err == nil {
		s.raiseTarget(sequence)
		select {
		case s.asked <- struct{}{}:
		default:
		}
	}
}

func (s *shardWorker) raiseTarget(sequence uint64) {
	for old := s.target.Load(); old < sequence && !s.target.CompareAndSwap(old, sequence); {
		old = s.target.Load()
	}
}

// turn makes one commit. finished says that it was the last, and that its files are in place.
func (s *shardWorker) turn(ctx, stop context.Context) (finished bool, err error) {
	commit, err := s.ledger.Begin(ctx, s.index)
	if err != nil {
		return false, err
	}
	r := s.newRound(ctx, commit)
	if err = r.run(ctx, stop); err != nil {
		commit.Abandon(ctx)
		return false, err
	}
	if !r.changed() {
		return r.stopping, nil
	}
	if err := commit.Finish(ctx); err != nil {
		return false, err
	}
	s.committed(r)
	if r.stopping {
		_, err = s.ledger.Begin(ctx, s.index)
	}
	return r.stopping, err
}

// run gathers and stages.
func (r *round) run(ctx, stop context.Context) error {
	gathering := r.gather(stop)
	r.tasks.Go(func() error { return gathering }) // An error here ends the other tasks.
	if err := cmp.Or(r.tasks.Wait(), gathering); err != nil {
		return err
	}
	return r.stage(ctx)
}

func (s *shardWorker) committed(r *round) {
	s.metrics.commits.WithLabelValues("ok").Inc()
	s.metrics.observe(r.stats)
	for _, notice := range r.notices {
		s.log.Warn(notice)
	}
	s.log.Debug("committed", "commit", r.commit.Number, "batches", r.commit.Last-r.start, "files", len(r.commit.Files))
	if s.options.OnCommit != nil {
		s.options.OnCommit(r.stats)
	}
}
