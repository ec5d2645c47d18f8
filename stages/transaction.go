package stages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/sinks"
)

const (
	// pollInterval is how often an idle transaction checks its stream and its parked batches.
	pollInterval = time.Second
	// drainFor is how long a worker that must stop goes on with what is already queued.
	drainFor = 5 * time.Second
	// maxSetAside bounds the files of one commit, whatever is thrown at the stream.
	maxSetAside = 1000
	// maxIncidents bounds the files that one commit names, should a whole folder be lost. The audit counts them all.
	maxIncidents = 10
	// messageOverhead is about what NATS adds to each message that it stores.
	messageOverhead = 64
)

// transaction is the work on one shard from one commit to the next. Batches are
// decoded and processed side by side, but take their ordinals in stream order.
// Any failure drops the whole transaction; nothing of it has counted by then.
type transaction struct {
	*shardWorker
	commit *ledger.Commit
	tally  *aggregate.Tally
	began  time.Time

	// ctx ends when one of the tasks fails.
	ctx   context.Context
	tasks *errgroup.Group
	// lastAdmitted is closed once the latest batch has been admitted, which lets the next one follow.
	lastAdmitted chan struct{}

	feed      *feed
	start     uint64 // The last sequence of the previous commit.
	readBytes int64
	quiet     bool
	stopping  bool
	// commitDue fires once the oldest change has waited long enough. It is nil until there is one.
	commitDue <-chan time.Time
	// fellSilent fires once it seems that no more batches are coming. It may be nil.
	fellSilent <-chan time.Time

	mutex       sync.Mutex // Guards what follows, and the commit's manifest but for Last.
	stats       Stats
	setAside    int
	parkedData  map[string][]byte // The batches parked in this transaction, by key.
	parkedBytes int64
	toReopen    []ledger.Taken
	notices     []string
	// batchesOn counts the batches that have samples on each day since 1970.
	batchesOn map[int64]int64
}

func (s *shardWorker) newTransaction(ctx context.Context, commit *ledger.Commit) *transaction {
	tx := &transaction{
		shardWorker: s, commit: commit, tally: aggregate.NewTally(), start: commit.Last, began: s.now(),
		lastAdmitted: make(chan struct{}), parkedData: map[string][]byte{}, batchesOn: map[int64]int64{},
	}
	tx.tasks, tx.ctx = errgroup.WithContext(ctx)
	close(tx.lastAdmitted)
	if len(commit.Incidents) > 0 {
		tx.commitDue = time.After(min(s.options.Flush, pollInterval))
	}
	return tx
}

// gather counts batches until it is time to commit, or stop has ended and the queue is drained.
func (tx *transaction) gather(stop context.Context) (err error) {
	defer func() {
		if tx.feed != nil {
			tx.feed.close()
		}
	}()
	if err := tx.openFeed(); err != nil {
		return err
	}
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	stopped := stop.Done()
	var drained <-chan time.Time
	for err = tx.unpark(); err == nil && !tx.full() && !tx.reachedFlushTarget(); {
		select {
		case message := <-tx.feed.messages:
			err = tx.receive(message)
			tx.awaitSilence()
		case <-poll.C:
			err = tx.poll()
		case <-tx.flushRequested:
			err = tx.unpark()
			if tx.changed() && tx.commit.Last >= tx.flushTarget.Load() {
				return err
			}
		case <-stopped:
			tx.stopping, stopped, drained = true, nil, time.After(drainFor)
			if info, err := tx.commit.Stream.Info(tx.ctx); err == nil {
				tx.raiseFlushTarget(info.State.LastSeq)
			}
		case <-drained:
			return nil
		case <-tx.fellSilent:
			return nil
		case <-tx.commitDue:
			return nil
		case <-tx.ctx.Done():
			return context.Cause(tx.ctx)
		}
	}
	return err
}

func (tx *transaction) openFeed() error {
	next, err := openFeed(tx.ctx, tx.commit.Stream, tx.commit.Last+1)
	if err != nil {
		return fmt.Errorf("reading the stream: %w", err)
	}
	if tx.feed != nil {
		tx.feed.close()
	}
	tx.feed = next
	// A feed ends with its stream, so one that was opened before this check delivers what follows Last.
	_, err = tx.checkStream()
	return err
}

// checkStream fails unless the stream still goes on from what has been read.
func (tx *transaction) checkStream() (*jetstream.StreamInfo, error) {
	info, err := tx.commit.Stream.Info(tx.ctx)
	if err != nil {
		return nil, err
	}
	continues, err := tx.commit.Continues(tx.ctx, tx.commit.Stream, info)
	if err == nil && !continues {
		err = errStreamReplaced
	}
	return info, err
}

func (tx *transaction) changed() bool { return tx.commitDue != nil }

// markChanged notes that there is something to commit.
func (tx *transaction) markChanged() {
	if !tx.changed() {
		tx.commitDue = time.After(tx.options.Flush)
		tx.awaitSilence()
	}
}

// reachedFlushTarget reports whether the transaction has read all that a flush request or a shutdown waits for.
func (tx *transaction) reachedFlushTarget() bool {
	flushTarget := tx.flushTarget.Load()
	return tx.commit.Last >= flushTarget && (tx.stopping || tx.start < flushTarget)
}

// full reports whether the transaction must commit to free memory, or room in the stream.
func (tx *transaction) full() bool {
	tx.mutex.Lock()
	defer tx.mutex.Unlock()
	capacity := tx.commit.Stream.CachedInfo().Config.MaxBytes
	memoryFull := tx.tally.Bytes()+tx.parkedBytes >= tx.memoryShare()
	streamHalfFull := capacity > 0 && tx.readBytes >= capacity/2
	return tx.changed() && (memoryFull || streamHalfFull || tx.setAside >= maxSetAside)
}

func (tx *transaction) receive(message jetstream.Msg) error {
	metadata, err := message.Metadata()
	if err != nil {
		return err
	}
	if metadata.Sequence.Stream != tx.commit.Last+1 {
		return tx.catchUp()
	}
	tx.quiet = false
	tx.traffic.arrived(metadata.Timestamp)
	tx.commit.Last, tx.commit.LastArrived = tx.commit.Last+1, metadata.Timestamp.UnixNano()
	tx.readBytes += int64(len(message.Data())) + messageOverhead
	d := delivery{sequence: tx.commit.Last, arrived: metadata.Timestamp, data: message.Data(), replayOf: message.Headers().Get(bus.ReplayHeader)}
	previous, admitted := tx.lastAdmitted, make(chan struct{})
	tx.lastAdmitted = admitted
	return tx.spawn(d.sequence, func(quarantine bool) error { return tx.take(d, quarantine, previous, admitted) })
}

// poll notices a feed that has fallen silent, as it does when its server dies.
func (tx *transaction) poll() error {
	if tx.quiet {
		if err := tx.catchUp(); err != nil {
			tx.log.Debug("cannot see the stream", "error", err)
			if streamIsGone(err) {
				return err
			}
		}
	}
	tx.quiet = true
	return tx.unpark()
}

// catchUp opens the feed again if the stream holds more. It accepts a gap only if the stream confirms it.
func (tx *transaction) catchUp() error {
	info, err := tx.checkStream()
	if err != nil {
		return err
	}
	if first := info.State.FirstSeq; first > tx.commit.Last+1 {
		// If another worker has committed these, the swap fails and nothing is recorded.
		missing := first - tx.commit.Last - 1
		tx.commit.Last, tx.commit.LastArrived = first-1, 0
		tx.markChanged()
		tx.mutex.Lock()
		tx.commit.Totals.Lost += int64(missing)
		tx.notify("%d acknowledged batches were removed from stream %s before a worker read them", missing, info.Config.Name)
		tx.mutex.Unlock()
	}
	if info.State.LastSeq > tx.commit.Last {
		return tx.openFeed()
	}
	return nil
}

// notify adds a notice for operators, which is logged once it is committed. The caller holds the mutex.
func (tx *transaction) notify(format string, args ...any) {
	text := fmt.Sprintf("%.500s", fmt.Sprintf(format, args...))
	tx.commit.Notify(text)
	tx.notices = append(tx.notices, text)
}

// notifyOnce is notify for what may hold for many batches of a transaction.
func (tx *transaction) notifyOnce(format string, args ...any) {
	if !slices.Contains(tx.notices, fmt.Sprintf(format, args...)) && len(tx.notices) < maxSetAside {
		tx.notify(format, args...)
	}
}

// reportFile names a lost or damaged file, once. The caller holds the mutex.
func (tx *transaction) reportFile(key string, cause error, remedy string) {
	known := slices.ContainsFunc(tx.commit.Incidents, func(found incident.Incident) bool { return found.Subject == key })
	if !known && len(tx.commit.Incidents) < maxIncidents {
		tx.commit.Report(incident.Incident{Kind: ledger.KindFile, Subject: key, Cause: cause.Error(), Remedy: remedy})
	}
}

// stage writes the tables and the batches that are still parked.
func (tx *transaction) stage(ctx context.Context) error {
	for _, taken := range tx.toReopen {
		mark, err := tx.commit.Mark(ctx, taken.Producer, taken.FromFile)
		if _, damaged := errors.AsType[*ledger.DamagedMarkError](err); damaged {
			continue // Whatever comes of that file is set aside.
		} else if err != nil {
			return err
		}
		mark.Reopen(taken.Ordinals)
	}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(2)
	for key, data := range tx.parkedData {
		writers.Go(func() error { return tx.commit.Put(ctx, key, data) })
	}
	for _, date := range tx.tally.Dates() {
		writers.Go(func() error {
			day := date.Unix() / (24 * 60 * 60)
			return tx.commit.Stage(ctx, archive.Samples.Key(date, tx.commit.Name()), tx.batchesOn[day], func(w io.Writer) error {
				return tx.writeSamples(w, date)
			})
		})
		writers.Go(func() error {
			return tx.commit.Stage(ctx, archive.Code.Key(date, tx.commit.Name()), 0, func(w io.Writer) error {
				return sinks.WriteCode(w, tx.tally.Code(date))
			})
		})
	}
	return writers.Wait()
}

// writeSamples notes in the file which symbols its rows have had, so that repair finds it for any that came later.
func (tx *transaction) writeSamples(w io.Writer, date time.Time) error {
	file, err := sinks.NewParquet(w, archive.Samples.Schema())
	if err != nil {
		return err
	}
	// A symbolizer goes on for a moment without a new file, and clocks differ.
	namedAt := tx.began.Add(-time.Minute)
	return columns.WriteAll(file, tx.tally.Samples(date), map[string]string{archive.NamedAtKey: strconv.FormatInt(namedAt.Unix(), 10)})
}
