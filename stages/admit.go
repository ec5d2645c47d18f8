package stages

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// After this many workers have died on a shard without a commit, the next takes one batch at a time.
	triesBeforeCare = 3
	// A batch that was alone with this many workers when they died is set aside.
	maxStrikes = 2
)

var errDeadly = fmt.Errorf("%d workers died while it was the only batch in hand, as they do when out of memory", maxStrikes)

// spawn runs the task for one batch on a free core. deadly tells it not to touch the batch.
func (r *round) spawn(sequence uint64, task func(deadly bool) error) error {
	r.change()
	if !r.tried {
		trouble := r.commit.Trouble()
		trouble.Tries++
		if err := r.commit.SetTrouble(r.ctx, trouble); err != nil {
			return err
		}
		r.tried = true
	}
	if r.commit.Trouble().Tries > triesBeforeCare {
		return r.runAlone(sequence, task)
	}
	if err := r.cores.Acquire(r.ctx, 1); err != nil {
		return context.Cause(r.ctx)
	}
	r.tasks.Go(func() error {
		defer r.cores.Release(1)
		return task(false)
	})
	return nil
}

// runAlone names the batch in the head while it is in hand, so that the next worker knows what killed this one.
func (r *round) runAlone(sequence uint64, task func(deadly bool) error) error {
	if err := r.cores.Acquire(r.ctx, r.coreCount); err != nil {
		return context.Cause(r.ctx)
	}
	defer r.cores.Release(r.coreCount)
	trouble := r.commit.Trouble()
	switch {
	case trouble.Suspect != 0 && trouble.Suspect != sequence:
		return task(false)
	case trouble.Strikes >= maxStrikes:
		r.due = time.After(0)
		return task(true)
	}
	if err := r.commit.SetTrouble(r.ctx, ledger.Trouble{Tries: trouble.Tries, Suspect: sequence, Strikes: trouble.Strikes + 1}); err != nil {
		return err
	}
	err := task(false)
	return errors.Join(err, r.commit.SetTrouble(r.ctx, ledger.Trouble{Tries: trouble.Tries}))
}

// take decodes a batch, waits for its turn at the marks, and counts it.
func (r *round) take(d delivery, deadly bool, previous <-chan struct{}, turn chan<- struct{}) error {
	var b *batch.Batch
	var times timing
	fault := errDeadly
	if !deadly {
		b, times, fault = r.decode(d)
	}
	select {
	case <-previous:
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
	err := r.settleReplay(d)
	skip, now := 0, false
	if err == nil && fault == nil {
		skip, now, err = r.admit(d, b, times)
		if damaged, ok := errors.AsType[*ledger.DamagedMarkError](err); ok {
			fault, err = r.reportMark(damaged), nil
		}
	}
	if err != nil {
		return err // The turn stays open, so no later batch passes this one.
	}
	close(turn)
	switch {
	case fault != nil:
		return r.reject(d, fault)
	case now:
		return r.count(d, b, times, skip)
	}
	return nil
}

// reportMark returns the reason for setting aside a batch that may have been counted before.
func (r *round) reportMark(damaged *ledger.DamagedMarkError) error {
	const remedy = "The file that it stands for was counted before, wholly or in part, so its batches are set aside. To count them all the same, delete the mark and run 'fleetprof rejected replay'."
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.reportFile(damaged.Key, damaged, remedy)
	return fmt.Errorf("it may have been counted before, and the mark that would tell cannot be read: %w", damaged)
}

func (r *round) decode(d delivery) (*batch.Batch, timing, error) {
	b, err := batch.Decode(d.data)
	if err != nil {
		return nil, timing{}, err
	}
	if bus.ShardOf(b.Producer, r.ledger.Shards()) != r.index {
		return nil, timing{}, fmt.Errorf("it was published to the wrong subject, not to %s", bus.BatchSubject(b.Producer))
	}
	times := retime(b, d.arrived)
	if len(times.hours) > maxHours {
		return nil, timing{}, fmt.Errorf("its samples lie in %d different hours, limit %d", len(times.hours), maxHours)
	}
	return b, times, nil
}

// admit takes a batch's ordinals, and says whether to count it now and from which sample on.
func (r *round) admit(d delivery, b *batch.Batch, times timing) (skip int, now bool, err error) {
	awaited, err := r.awaited(b)
	if err != nil {
		return 0, false, err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	mark, err := r.commit.Mark(r.ctx, hex.EncodeToString(b.Producer), b.FromFile)
	if err != nil {
		return 0, false, err
	}
	mark.Ended = mark.Ended || b.Last
	if skip = mark.Take(b.FirstOrdinal, b.Len()); skip == b.Len() {
		mark.Seen = max(mark.Seen, d.arrived.Unix()) // A restored stream holds batches from long ago.
		r.commit.Totals.Resent++
		return skip, false, nil
	}
	mark.Seen = d.arrived.Unix()
	if b.FromFile {
		mark.Date = max(mark.Date, times.latest.Format(time.DateOnly))
	}
	if times.stray != nil {
		r.commit.Totals.Retimed++
		r.notifyOnce(`the clock of host %.100q said %s; its samples are filed at their time of arrival, with the label %s="wrong"`,
			times.stray.Host, times.strayTime.Format(time.DateOnly), clockLabel)
	}
	return skip, len(awaited) == 0 || !r.park(d, ledger.TakenBy(b, skip), awaited), nil
}

// count processes a batch whose ordinals are taken.
func (r *round) count(d delivery, b *batch.Batch, times timing, skip int) error {
	stats, err := r.process(r.ctx, b, skip, r.tally)
	if err != nil && !errors.Is(err, ErrPoison) {
		return err
	}
	r.mutex.Lock()
	if err == nil {
		r.stats.Add(stats)
		r.commit.Totals.Counted++
		for date := range times.dates() {
			r.batchesOn[date]++
		}
		if r.options.Jobs != nil {
			for hour := range times.hours {
				r.commit.Hours[hour] = r.commit.Number
			}
		}
		r.mutex.Unlock()
		return nil
	}
	r.giveBack(ledger.TakenBy(b, skip))
	r.mutex.Unlock()
	return r.reject(d, err)
}

// giveBack lets a replay count a batch. It takes effect with the commit, so that a resend meanwhile is not set aside too.
// It needs the mutex.
func (r *round) giveBack(taken ledger.Taken) { r.givenBack = append(r.givenBack, taken) }

func (r *round) reject(d delivery, reason error) error {
	name := cmp.Or(d.parkedAs, fmt.Sprintf("%d-%d", r.index, d.sequence))
	// A restored stream brings batches a second time, and gives their sequences to others.
	stored, err := store.Read(r.ctx, r.bucket, ledger.RejectedFolder+name+ledger.BatchSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.mutex.Lock()
	if err == nil && bytes.Equal(stored, d.data) {
		r.commit.Totals.Resent++
		r.mutex.Unlock()
		return nil
	} else if err == nil {
		name = r.nameInCommit(d)
	}
	key := ledger.RejectedFolder + name
	r.setAside++
	r.commit.Totals.Rejected++
	r.notify("batch %s was set aside: %v", name, reason)
	r.mutex.Unlock()
	if err := r.commit.Put(r.ctx, key+ledger.ReasonSuffix, []byte(reason.Error()+"\n")); err != nil {
		return err
	}
	return r.commit.Put(r.ctx, key+ledger.BatchSuffix, d.data)
}

// nameInCommit tells a batch from an earlier one with the same sequence.
func (r *round) nameInCommit(d delivery) string {
	return fmt.Sprintf("%d-%d-%d", r.index, d.sequence, r.commit.Number)
}

// settleReplay takes a batch off the rejected ones in the commit that deals with it anew.
func (r *round) settleReplay(d delivery) error {
	name, isBatch := strings.CutSuffix(d.replayOf, ledger.BatchSuffix)
	if !isBatch || !ledger.IsRejected(d.replayOf) {
		return nil
	}
	// Any host can set the header, so it holds only for the very bytes that were set aside.
	stored, err := store.Read(r.ctx, r.bucket, d.replayOf)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err == nil && bytes.Equal(stored, d.data) && !slices.Contains(r.commit.Deletes, d.replayOf) {
		r.commit.Deletes = append(r.commit.Deletes, d.replayOf, name+ledger.ReasonSuffix)
		r.commit.Totals.Rejected--
		r.commit.Totals.Resent++
		r.setAside++
	}
	return nil
}
