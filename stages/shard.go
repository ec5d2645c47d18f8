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
	"github.com/fleetprof/fleetprof/internal/queue/live"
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

// streamIsGone reports whether the stream was deleted or replaced. Waiting cannot cure that: the transaction must start over.
func streamIsGone(err error) bool {
	return errors.Is(err, errStreamReplaced) || errors.Is(err, jetstream.ErrStreamNotFound)
}

// shardWorker works on one shard for as long as it holds it.
type shardWorker struct {
	*Worker
	index int
	log   *slog.Logger
	// startRecorded says that this worker has counted itself in the shard's [ledger.CrashRecord].
	// It does so once, before its first batch, so that a crash leaves a trace.
	startRecorded bool
	// flushTarget is the highest sequence that someone has asked to see committed.
	flushTarget    atomic.Uint64
	flushRequested chan struct{}
	// failingSince is zero unless the latest attempt to commit failed.
	failingSince time.Time
	// stallCleared says that any incident about this shard being stalled has been closed.
	stallCleared bool
	// servers shows queries the rows that are not yet committed.
	servers *live.Responder
	traffic traffic
}

// workOn commits one transaction after another until stop ends. It returns only the errors that no retry can cure.
func (w *Worker) workOn(stop context.Context, index int) error {
	s := &shardWorker{Worker: w, index: index, log: w.log.With("shard", index), flushRequested: make(chan struct{}, 1)}
	s.traffic.shortest = w.options.FlushWhenQuiet
	w.shardsHeld.Add(1)
	defer w.shardsHeld.Add(-1)
	s.log.Info("took shard")
	defer s.log.Info("left shard")

	requests, err := w.options.NATS.Subscribe(bus.Flush+strconv.Itoa(index), s.onFlushRequest)
	if err != nil {
		return err
	}
	defer requests.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.
	if s.servers, err = live.Respond(w.ledger, index, s.log); err != nil {
		return err
	}
	defer s.servers.Close()

	ctx, giveUp := context.WithCancel(context.WithoutCancel(stop))
	defer giveUp()
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopWithin, giveUp) })()

	for pause := firstRetry; ; {
		finished, err := s.commitOnce(ctx, stop)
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
		s.stallCleared = false
	}
	if errors.Is(err, ledger.ErrConflict) {
		s.metrics.commits.WithLabelValues("conflict").Inc()
		s.log.Info("starting over", "reason", err)
		return
	}
	s.metrics.commits.WithLabelValues("error").Inc()
	s.log.Warn("cannot commit; the batches stay queued", "error", err)
	if streamIsGone(err) {
		if err := s.ledger.Repair(ctx); errors.Is(err, ledger.ErrRefused) {
			s.fail(err)
		}
	}
}

// recovered notes that nothing keeps the shard from committing.
func (s *shardWorker) recovered(ctx context.Context) {
	s.failingSince = time.Time{}
	s.stallCleared = s.stallCleared || s.ledger.ClearStall(ctx, s.index) == nil
}

func (s *shardWorker) onFlushRequest(message *nats.Msg) {
	if sequence, err := strconv.ParseUint(string(message.Data), 10, 64); err == nil {
		s.raiseFlushTarget(sequence)
		select {
		case s.flushRequested <- struct{}{}:
		default:
		}
	}
}

func (s *shardWorker) raiseFlushTarget(sequence uint64) {
	for old := s.flushTarget.Load(); old < sequence && !s.flushTarget.CompareAndSwap(old, sequence); {
		old = s.flushTarget.Load()
	}
}

// commitOnce makes one commit. finished says that it was the last, and that its files are in place.
func (s *shardWorker) commitOnce(ctx, stop context.Context) (finished bool, err error) {
	commit, err := s.ledger.Begin(ctx, s.index)
	if err != nil {
		return false, err
	}
	end := commit.Stream.CachedInfo().State.LastSeq
	if len(commit.Incidents) > 0 {
		s.flushTarget.Store(min(s.flushTarget.Load(), end)) // A restored stream may end before it.
	} else if end <= commit.Last && (len(commit.Parked) == 0 || s.failingSince.IsZero()) {
		s.recovered(ctx)
	}
	tx := s.newTransaction(ctx, commit)
	s.servers.Begin(commit, tx.tally)
	if err = tx.run(ctx, stop); err != nil {
		commit.Abandon(ctx)
		return false, err
	}
	if !tx.changed() {
		return tx.stopping, nil
	}
	s.servers.Finishing()
	if err := commit.Finish(ctx); err != nil {
		return false, err
	}
	s.committed(tx)
	s.recovered(ctx)
	if tx.stopping {
		_, err = s.ledger.Begin(ctx, s.index)
	}
	return tx.stopping, err
}

// run counts batches until it is time to commit, and then stages the commit's files.
func (tx *transaction) run(ctx, stop context.Context) error {
	gathering := tx.gather(stop)
	if errors.Is(gathering, errStreamReplaced) && tx.changed() {
		gathering = nil // What has been read may be nowhere else.
	}
	tx.tasks.Go(func() error { return gathering }) // An error here ends the other tasks.
	if err := cmp.Or(tx.tasks.Wait(), gathering); err != nil {
		return err
	}
	tx.cacheRules(ctx)
	return tx.stage(ctx)
}

func (s *shardWorker) committed(tx *transaction) {
	s.metrics.commits.WithLabelValues("ok").Inc()
	s.metrics.observe(tx.stats)
	for _, found := range tx.commit.Incidents {
		s.log.Warn(found.Cause, "remedy", found.Remedy)
	}
	for _, notice := range tx.notices {
		s.log.Warn(notice)
	}
	s.log.Debug("committed", "commit", tx.commit.Number, "batches", tx.commit.Last-tx.start, "files", len(tx.commit.Files))
	if s.options.OnCommit != nil {
		s.options.OnCommit(tx.stats)
	}
}
