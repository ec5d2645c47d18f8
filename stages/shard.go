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

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
)

const (
	// stopWithin bounds the last commit of a shard. What it leaves stays in the stream.
	stopWithin = 60 * time.Second

	firstRetry   = 100 * time.Millisecond
	longestRetry = 3 * time.Second
	// stalledAfter is how long commits must fail before that is an incident.
	stalledAfter = time.Second
)

var errStreamReplaced = errors.New("the stream has been created anew, or restored")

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
	// failingSince is zero unless the latest turn failed.
	failingSince time.Time
	// cleared says that no incident calls the shard stalled.
	cleared bool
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
			if errors.Is(err, ledger.ErrRefused) {
				s.ledger.ReportStall(ctx, index, time.Now(), err)
			}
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
	if s.failingSince.IsZero() {
		s.failingSince = time.Now()
	} else if time.Since(s.failingSince) >= stalledAfter {
		s.ledger.ReportStall(ctx, s.index, s.failingSince, err)
		s.cleared = false
	}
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

// recovered notes that nothing keeps the shard from committing.
func (s *shardWorker) recovered(ctx context.Context) {
	s.failingSince = time.Time{}
	s.cleared = s.cleared || s.ledger.ClearStall(ctx, s.index) == nil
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
	end := commit.Stream.CachedInfo().State.LastSeq
	if len(commit.Incidents) > 0 {
		s.target.Store(min(s.target.Load(), end)) // A restored stream may end before it.
	} else if end <= commit.Last && (len(commit.Parked) == 0 || s.failingSince.IsZero()) {
		s.recovered(ctx)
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
	s.recovered(ctx)
	if r.stopping {
		_, err = s.ledger.Begin(ctx, s.index)
	}
	return r.stopping, err
}

// run gathers and stages.
func (r *round) run(ctx, stop context.Context) error {
	gathering := r.gather(stop)
	if errors.Is(gathering, errStreamReplaced) && r.changed() {
		gathering = nil // What has been read may be nowhere else.
	}
	r.tasks.Go(func() error { return gathering }) // An error here ends the other tasks.
	if err := cmp.Or(r.tasks.Wait(), gathering); err != nil {
		return err
	}
	return r.stage(ctx)
}

func (s *shardWorker) committed(r *round) {
	s.metrics.commits.WithLabelValues("ok").Inc()
	s.metrics.observe(r.stats)
	for _, found := range r.commit.Incidents {
		s.log.Warn(found.Cause, "remedy", found.Remedy)
	}
	for _, notice := range r.notices {
		s.log.Warn(notice)
	}
	s.log.Debug("committed", "commit", r.commit.Number, "batches", r.commit.Last-r.start, "files", len(r.commit.Files))
	if s.options.OnCommit != nil {
		s.options.OnCommit(r.stats)
	}
}
