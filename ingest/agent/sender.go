package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/publish"
)

const (
	// refusedPause is the wait after an answer that trying again at once would not change, such as to a revoked token.
	refusedPause = 30 * time.Second
	// budgetPause is the longest wait between looks at the budget, while binaries wait for it.
	budgetPause = 30 * time.Second
	// unreadablePause is the wait after a file of this host could not be read.
	unreadablePause = time.Second
)

// errUnreadable marks a transient failure on this host. It is the fault of neither the fleet nor the file.
var errUnreadable = errors.New("what is to be sent cannot be read for the moment")

// sender empties the spool, one batch at a time, each after those of its binaries that the budget affords.
type sender struct {
	publisher *publish.Publisher
	spool     *spool.Spool
	uploads   *uploads
	log       *slog.Logger
	warn      func(string)
	wake      chan struct{}

	// accepted says that the fleet has taken a batch of this run, so our settings are right.
	accepted bool
	// firstSent is when the oldest batch of the spool was first sent.
	firstSent time.Time

	mutex   sync.Mutex
	stalled bool
	// giveUp is set once sampling has ended.
	giveUp func()
}

func newSender(options publish.Options, queue *spool.Spool, log *slog.Logger, warn func(string)) (s *sender, err error) {
	s = &sender{spool: queue, uploads: newUploads(queue), log: log, warn: warn, wake: make(chan struct{}, 1)}
	options.Patience, options.FirstPatience, options.Waiting = spool.ResendWindow, 0, s.stall
	s.publisher, err = publish.New(options)
	return s, err
}

func (s *sender) close() {
	s.publisher.Close()
	s.uploads.close()
}

func (s *sender) wakeUp() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// offer takes a binary to upload. During an outage it is copied, since the file may not last.
func (s *sender) offer(buildID, name string, file *os.File) {
	s.uploads.add(buildID, name, file)
	s.mutex.Lock()
	stalled := s.stalled
	s.mutex.Unlock()
	if stalled {
		s.uploads.save()
	}
	s.wakeUp()
}

// stall notes the start of an outage.
func (s *sender) stall(reason error) {
	s.mutex.Lock()
	began, giveUp := !s.stalled, s.giveUp
	s.stalled = true
	s.mutex.Unlock()
	s.uploads.save()
	if began {
		s.log.Warn("cannot deliver; spooling, and trying again", "reason", reason.Error())
	}
	if giveUp != nil {
		giveUp()
	}
}

func (s *sender) resume() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.stalled {
		s.stalled = false
		s.log.Info("delivering again")
	}
}

// finish makes run return once the spool is empty. It calls giveUp if there is an outage, since no one waits for its end.
func (s *sender) finish(giveUp func()) {
	const oneMoreTry = 3 * time.Second
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.giveUp = giveUp; s.stalled {
		time.AfterFunc(oneMoreTry, func() {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			if s.stalled {
				giveUp()
			}
		})
	}
	s.wakeUp()
}

// run returns an error only if the fleet turns us away from the start, which takes a change of settings.
func (s *sender) run(ctx context.Context) error {
	for ctx.Err() == nil {
		s.mutex.Lock()
		finishing := s.giveUp != nil
		s.mutex.Unlock()
		began := time.Now()
		more, err := s.sendNext(ctx, finishing)
		var pause <-chan time.Time
		wake := s.wake
		switch {
		case ctx.Err() != nil, more:
			continue
		case err == nil && finishing:
			return nil
		case errors.Is(err, errUnreadable):
			s.warn(errUnreadable.Error() + ", and is tried again: " + transient.Cause(err))
			pause = time.After(unreadablePause)
		case err != nil && !s.accepted && time.Since(began) < spool.ResendWindow:
			return fmt.Errorf("%w; the samples so far stay in the spool", err)
		case err != nil:
			s.stall(err)
			pause, wake = time.After(refusedPause), nil
		case s.uploads.waiting():
			pause = time.After(budgetPause)
		}
		select {
		case <-wake:
		case <-pause:
		case <-ctx.Done():
		}
	}
	return nil
}

// sendNext reports whether it has dealt with a batch.
func (s *sender) sendNext(ctx context.Context, finishing bool) (more bool, err error) {
	// The batch is taken first, so that all its binaries have been offered by the time that we look.
	producer, data, err := s.spool.First()
	if err != nil {
		return false, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	if err := s.sendBinaries(ctx, finishing && data == nil); err != nil || data == nil {
		return false, err
	}
	if s.firstSent.IsZero() {
		s.firstSent = time.Now().Round(0) // By the wall clock, which runs on in suspend.
	}
	if time.Since(s.firstSent) > spool.ResendWindow {
		err = fmt.Errorf("%w: it has been tried for so long that a repeat could count twice", publish.ErrRefused)
	} else {
		err = s.publisher.PublishEncoded(ctx, producer, data)
	}
	switch {
	case errors.Is(err, publish.ErrRefused):
		s.warn("a batch is given up, and its samples are counted as lost: " + err.Error())
	case err != nil:
		return false, err
	default:
		s.accepted = true
		s.resume()
	}
	s.spool.Done(err == nil)
	s.firstSent = time.Time{}
	return true, nil
}

// sendBinaries returns when all that are left wait for the budget.
func (s *sender) sendBinaries(ctx context.Context, closing bool) (err error) {
	for err == nil {
		switch binary, step := s.uploads.next(closing); step {
		case stepNone:
			return nil
		case stepSend:
			err = s.upload(ctx, binary)
		case stepAsk:
			err = s.ask(ctx, binary)
		case stepForget:
			s.log.Debug("not uploaded", "binary", binary.name, "build_id", binary.buildID)
			s.uploads.forget(binary)
		}
	}
	return err
}

// shouldRetry reports whether reading a binary failed transiently. A shortage of memory or descriptors holds up
// batches too, so it is retried without limit. Other faults may be the file's own, so they get a few retries.
func (p *upload) shouldRetry(err error) bool {
	const tries = 5
	if !errors.Is(err, publish.ErrRefused) || !transient.Is(err) {
		return false
	}
	if !transient.Shortage(err) {
		p.faults++
	}
	return p.faults < tries
}

// ask keeps a binary waiting only if the store lacks it.
func (s *sender) ask(ctx context.Context, binary *upload) error {
	missing, _, err := publish.Missing(ctx, s.publisher, s.uploads.files(binary))
	if err != nil && !errors.Is(err, publish.ErrRefused) {
		return err
	}
	s.resume()
	if len(missing) == 0 {
		s.uploads.done(binary, false)
		return nil
	}
	s.uploads.noteLacked(binary)
	s.warn("new binaries come faster than the agent's share of the CPU can upload them, so some stacks will be cut and lack names; 'fleetprof symbols add' stores binaries ahead of time")
	return nil
}

func (s *sender) upload(ctx context.Context, binary *upload) error {
	_, began := processClocks()
	sent, err := s.publisher.Upload(ctx, binary.buildID, s.uploads.files(binary)...)
	if binary.shouldRetry(err) {
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	s.mutex.Lock()
	stalled := s.stalled // Then the CPU time is mostly that of sampling through the outage.
	s.mutex.Unlock()
	if !stalled && (sent > 0 || errors.Is(err, publish.ErrRefused)) {
		s.uploads.charge(binary, began)
	}
	if errors.Is(err, publish.ErrRefused) { // Its frames stay unnamed, but no sample is lost.
		s.warn(fmt.Sprintf("%s (build ID %s) was not uploaded: %v", binary.name, binary.buildID, err))
	} else if err != nil {
		return err
	}
	if sent > 0 {
		_, ended := processClocks()
		s.log.Debug("uploaded", "binary", binary.name, "build_id", binary.buildID, "bytes", binary.size, "cpu_ms", (ended - began).Milliseconds())
	}
	s.resume()
	s.uploads.done(binary, sent > 0)
	return nil
}
