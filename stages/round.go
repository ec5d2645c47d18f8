package stages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/sinks"
)

const (
	// lookEvery is how often a quiet round looks at its stream and at its parked batches.
	lookEvery = time.Second
	// drainFor is how long a worker that must stop goes on with what is already queued.
	drainFor = 5 * time.Second
	// maxSetAside bounds the files of one commit, whatever is thrown at the stream.
	maxSetAside = 1000
	// maxIncidents bounds the files that one commit names, should a whole folder be lost. The audit counts them all.
	maxIncidents = 10
	// messageOverhead is about what NATS adds to each message that it stores.
	messageOverhead = 64
)

// round is the work on one shard from one commit to the next. Batches are
// decoded and processed side by side, but take their ordinals in stream order.
// Any failure drops the whole round; nothing of it has counted by then.
type round struct {
	*shardWorker
	commit *ledger.Commit
	tally  *aggregate.Tally

	// ctx ends when one of the tasks fails.
	ctx   context.Context
	tasks *errgroup.Group
	// turn is closed when the latest batch has taken its ordinals.
	turn chan struct{}

	feed      *feed
	start     uint64 // The last sequence of the previous commit.
	readBytes int64
	quiet     bool
	stopping  bool
	// due fires once the oldest change has waited long enough. It is nil until there is one.
	due <-chan time.Time

	mutex     sync.Mutex // Guards what follows, and the commit's manifest but for Last.
	stats     Stats
	setAside  int
	held      map[string][]byte // The batches parked in this round, by key.
	heldSize  int64
	givenBack []ledger.Taken
	notices   []string
	// batchesOn counts the batches that have samples on each day since 1970.
	batchesOn map[int64]int64
}

func (s *shardWorker) newRound(ctx context.Context, commit *ledger.Commit) *round {
	r := &round{shardWorker: s, commit: commit, tally: aggregate.NewTally(), start: commit.Last, turn: make(chan struct{}), held: map[string][]byte{}, batchesOn: map[int64]int64{}}
	r.tasks, r.ctx = errgroup.WithContext(ctx)
	close(r.turn)
	if len(commit.Incidents) > 0 {
		r.due = time.After(min(s.options.Flush, lookEvery))
	}
	return r
}

// gather counts batches until it is time to commit, or stop has ended and the queue is drained.
func (r *round) gather(stop context.Context) (err error) {
	defer func() {
		if r.feed != nil {
			r.feed.close()
		}
	}()
	if err := r.openFeed(); err != nil {
		return err
	}
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	stopped := stop.Done()
	var drained <-chan time.Time
	for err = r.unpark(); err == nil && !r.full() && !r.wanted(); {
		select {
		case message := <-r.feed.messages:
			err = r.receive(message)
		case <-look.C:
			err = r.look()
		case <-r.asked:
			if err = r.unpark(); r.changed() && r.commit.Last >= r.target.Load() {
				return err
			}
		case <-stopped:
			r.stopping, stopped, drained = true, nil, time.After(drainFor)
			if info, err := r.commit.Stream.Info(r.ctx); err == nil {
				r.raiseTarget(info.State.LastSeq)
			}
		case <-drained:
			return nil
		case <-r.due:
			return nil
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		}
	}
	return err
}

func (r *round) openFeed() error {
	next, err := openFeed(r.ctx, r.commit.Stream, r.commit.Last+1)
	if err != nil {
		return fmt.Errorf("reading the stream: %w", err)
	}
	if r.feed != nil {
		r.feed.close()
	}
	r.feed = next
	// A feed ends with its stream, so one that was opened before this check delivers what follows Last.
	_, err = r.checkStream()
	return err
}

// checkStream fails unless the stream still goes on from what has been read.
func (r *round) checkStream() (*jetstream.StreamInfo, error) {
	info, err := r.commit.Stream.Info(r.ctx)
	if err != nil {
		return nil, err
	}
	continues, err := r.commit.Continues(r.ctx, r.commit.Stream, info)
	if err == nil && !continues {
		err = errStreamReplaced
	}
	return info, err
}

func (r *round) changed() bool { return r.due != nil }

// change notes that there is something to commit.
func (r *round) change() {
	if !r.changed() {
		r.due = time.After(r.options.Flush)
	}
}

// wanted reports whether the round has read all that someone is waiting for.
func (r *round) wanted() bool {
	target := r.target.Load()
	return r.commit.Last >= target && (r.stopping || r.start < target)
}

// full reports whether the round must commit to free memory, or room in the stream.
func (r *round) full() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	capacity := r.commit.Stream.CachedInfo().Config.MaxBytes
	return r.changed() && (r.tally.Bytes()+r.heldSize >= r.memoryShare() || r.setAside >= maxSetAside || capacity > 0 && r.readBytes >= capacity/2)
}

func (r *round) receive(message jetstream.Msg) error {
	metadata, err := message.Metadata()
	if err != nil {
		return err
	}
	if metadata.Sequence.Stream != r.commit.Last+1 {
		return r.catchUp()
	}
	r.quiet = false
	r.commit.Last, r.commit.LastArrived = r.commit.Last+1, metadata.Timestamp.UnixNano()
	r.readBytes += int64(len(message.Data())) + messageOverhead
	d := delivery{sequence: r.commit.Last, arrived: metadata.Timestamp, data: message.Data(), replayOf: message.Headers().Get(bus.ReplayHeader)}
	previous, turn := r.turn, make(chan struct{})
	r.turn = turn
	return r.spawn(d.sequence, func(deadly bool) error { return r.take(d, deadly, previous, turn) })
}

// look notices a feed that has fallen silent, as it does when its server dies.
func (r *round) look() error {
	if r.quiet {
		if err := r.catchUp(); err != nil {
			r.log.Debug("cannot see the stream", "error", err)
			if permanent(err) {
				return err
			}
		}
	}
	r.quiet = true
	return r.unpark()
}

// catchUp opens the feed again if the stream holds more. It accepts a gap only if the stream confirms it.
func (r *round) catchUp() error {
	info, err := r.checkStream()
	if err != nil {
		return err
	}
	if first := info.State.FirstSeq; first > r.commit.Last+1 {
		// If another worker has committed these, the swap fails and nothing is recorded.
		missing := first - r.commit.Last - 1
		r.commit.Last, r.commit.LastArrived = first-1, 0
		r.change()
		r.mutex.Lock()
		r.commit.Totals.Lost += int64(missing)
		r.notify("%d acknowledged batches were removed from stream %s before a worker read them", missing, info.Config.Name)
		r.mutex.Unlock()
	}
	if info.State.LastSeq > r.commit.Last {
		return r.openFeed()
	}
	return nil
}

// notify needs the mutex. The notice is logged once it is committed.
func (r *round) notify(format string, args ...any) {
	text := fmt.Sprintf("%.500s", fmt.Sprintf(format, args...))
	r.commit.Notify(text)
	r.notices = append(r.notices, text)
}

// notifyOnce is notify for what may hold for many batches of a round.
func (r *round) notifyOnce(format string, args ...any) {
	if !slices.Contains(r.notices, fmt.Sprintf(format, args...)) && len(r.notices) < maxSetAside {
		r.notify(format, args...)
	}
}

// reportFile names a lost or damaged file, once. It needs the mutex.
func (r *round) reportFile(key string, cause error, remedy string) {
	known := slices.ContainsFunc(r.commit.Incidents, func(found incident.Incident) bool { return found.Subject == key })
	if !known && len(r.commit.Incidents) < maxIncidents {
		r.commit.Report(incident.Incident{Kind: ledger.KindFile, Subject: key, Cause: cause.Error(), Remedy: remedy})
	}
}

// stage writes the tables and the batches that are still parked.
func (r *round) stage(ctx context.Context) error {
	for _, taken := range r.givenBack {
		mark, err := r.commit.Mark(ctx, taken.Producer, taken.FromFile)
		if _, damaged := errors.AsType[*ledger.DamagedMarkError](err); damaged {
			continue // Whatever comes of that file is set aside.
		} else if err != nil {
			return err
		}
		mark.Reopen(taken.Ordinals)
	}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(2)
	for key, data := range r.held {
		writers.Go(func() error { return r.commit.Put(ctx, key, data) })
	}
	for _, date := range r.tally.Dates() {
		writers.Go(func() error {
			return r.commit.Stage(ctx, archive.Samples.Key(date, r.commit.Name()), r.batchesOn[date.Unix()/(24*60*60)], func(w io.Writer) error {
				return sinks.WriteSamples(w, r.tally.Samples(date))
			})
		})
		writers.Go(func() error {
			return r.commit.Stage(ctx, archive.Code.Key(date, r.commit.Name()), 0, func(w io.Writer) error {
				return sinks.WriteCode(w, r.tally.Code(date))
			})
		})
	}
	return writers.Wait()
}
