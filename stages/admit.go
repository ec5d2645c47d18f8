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
	// Once more workers than this have started on a shard without a commit, batches run one at a time,
	// to find the one that crashes them.
	maxStartsBeforeIsolation = 3
	// A batch is set aside once this many workers have crashed while processing nothing else.
	maxCrashesPerBatch = 2
)

var errCrashesWorkers = fmt.Errorf("%d workers died while it was the only batch in hand, as they do when out of memory", maxCrashesPerBatch)

// batchTask deals with one batch. If quarantine is set, the batch has crashed
// earlier workers, and must be set aside without being decoded.
type batchTask func(quarantine bool) error

// spawn runs the task for one batch on a free core, or alone if workers keep crashing on this shard.
func (tx *transaction) spawn(sequence uint64, task batchTask) error {
	tx.markChanged()
	if !tx.startRecorded {
		crashes := tx.commit.CrashRecord()
		crashes.Starts++
		if err := tx.commit.SetCrashRecord(tx.ctx, crashes); err != nil {
			return err
		}
		tx.startRecorded = true
	}
	if tx.commit.CrashRecord().Starts > maxStartsBeforeIsolation {
		return tx.runAlone(sequence, task)
	}
	if err := tx.cores.Acquire(tx.ctx, 1); err != nil {
		return context.Cause(tx.ctx)
	}
	tx.tasks.Go(func() error {
		defer tx.cores.Release(1)
		return task(false)
	})
	return nil
}

// runAlone runs a task while no other runs. For that time the shard's head names the batch
// as the suspect, so that the next worker knows which batch crashed this one.
func (tx *transaction) runAlone(sequence uint64, task batchTask) error {
	if err := tx.cores.Acquire(tx.ctx, tx.coreCount); err != nil {
		return context.Cause(tx.ctx)
	}
	defer tx.cores.Release(tx.coreCount)
	crashes := tx.commit.CrashRecord()
	switch {
	case crashes.Suspect != 0 && crashes.Suspect != sequence:
		return task(false)
	case crashes.SuspectStarts >= maxCrashesPerBatch:
		tx.commitDue = time.After(0)
		return task(true)
	}
	suspected := ledger.CrashRecord{Starts: crashes.Starts, Suspect: sequence, SuspectStarts: crashes.SuspectStarts + 1}
	if err := tx.commit.SetCrashRecord(tx.ctx, suspected); err != nil {
		return err
	}
	err := task(false)
	return errors.Join(err, tx.commit.SetCrashRecord(tx.ctx, ledger.CrashRecord{Starts: crashes.Starts}))
}

// take decodes a batch, admits it and counts it. Batches are admitted in stream order:
// this one waits until previous is closed, and closes admitted for the next.
func (tx *transaction) take(d delivery, quarantine bool, previous <-chan struct{}, admitted chan<- struct{}) error {
	var b *batch.Batch
	var times timing
	fault := errCrashesWorkers
	if !quarantine {
		b, times, fault = tx.decode(d)
	}
	select {
	case <-previous:
	case <-tx.ctx.Done():
		return context.Cause(tx.ctx)
	}
	err := tx.settleReplay(d)
	skip, countNow := 0, false
	if err == nil && fault == nil {
		skip, countNow, err = tx.admit(d, b, times)
		if damaged, ok := errors.AsType[*ledger.DamagedMarkError](err); ok {
			fault, err = tx.reportMark(damaged), nil
		}
	}
	if err != nil {
		return err // The channel stays open, so no later batch overtakes this one.
	}
	close(admitted)
	switch {
	case fault != nil:
		return tx.reject(d, fault)
	case countNow:
		return tx.count(d, b, times, skip)
	}
	return nil
}

// reportMark returns the reason for setting aside a batch that may have been counted before.
func (tx *transaction) reportMark(damaged *ledger.DamagedMarkError) error {
	const remedy = "The file that it stands for was counted before, wholly or in part, so its batches are set aside. To count them all the same, delete the mark and run 'fleetprof rejected replay'."
	tx.mutex.Lock()
	defer tx.mutex.Unlock()
	tx.reportFile(damaged.Key, damaged, remedy)
	return fmt.Errorf("it may have been counted before, and the mark that would tell cannot be read: %w", damaged)
}

func (tx *transaction) decode(d delivery) (*batch.Batch, timing, error) {
	b, err := batch.Decode(d.data)
	if err != nil {
		return nil, timing{}, err
	}
	if bus.ShardOf(b.Producer, tx.ledger.Shards()) != tx.index {
		return nil, timing{}, fmt.Errorf("it was published to the wrong subject, not to %s", bus.BatchSubject(b.Producer))
	}
	times := retime(b, d.arrived)
	if len(times.hours) > maxHours {
		return nil, timing{}, fmt.Errorf("its samples lie in %d different hours, limit %d", len(times.hours), maxHours)
	}
	return b, times, nil
}

// admit records a batch's sample ordinals in its producer's mark. skip is how many samples
// at its start are duplicates. countNow is false if all are, or if the batch has been parked.
func (tx *transaction) admit(d delivery, b *batch.Batch, times timing) (skip int, countNow bool, err error) {
	awaited, err := tx.awaited(b)
	if err != nil {
		return 0, false, err
	}
	tx.mutex.Lock()
	defer tx.mutex.Unlock()
	mark, err := tx.commit.Mark(tx.ctx, hex.EncodeToString(b.Producer), b.FromFile)
	if err != nil {
		return 0, false, err
	}
	mark.Ended = mark.Ended || b.Last
	if skip = mark.Take(b.FirstOrdinal, b.Len()); skip == b.Len() {
		mark.Seen = max(mark.Seen, d.arrived.Unix()) // A restored stream holds batches from long ago.
		tx.commit.Totals.Resent++
		return skip, false, nil
	}
	mark.Seen = d.arrived.Unix()
	if b.FromFile {
		mark.Date = max(mark.Date, times.latest.Format(time.DateOnly))
	}
	if times.stray != nil {
		tx.commit.Totals.Retimed++
		tx.notifyOnce(`the clock of host %.100q said %s; its samples are filed at their time of arrival, with the label %s="wrong"`,
			times.stray.Host, times.strayTime.Format(time.DateOnly), clockLabel)
	}
	parked := len(awaited) > 0 && tx.park(d, ledger.TakenBy(b, skip), awaited)
	return skip, !parked, nil
}

// count processes a batch whose ordinals are taken.
func (tx *transaction) count(d delivery, b *batch.Batch, times timing, skip int) error {
	stats, err := tx.process(tx.ctx, b, skip, tx.tally)
	if err != nil && !errors.Is(err, ErrPoison) {
		return err
	}
	tx.mutex.Lock()
	if err == nil {
		tx.stats.Add(stats)
		tx.commit.Totals.Counted++
		for date := range times.dates() {
			tx.batchesOn[date]++
		}
		if tx.options.Jobs != nil {
			for hour := range times.hours {
				tx.commit.Hours[hour] = tx.commit.Number
			}
		}
		tx.mutex.Unlock()
		return nil
	}
	tx.reopenOnCommit(ledger.TakenBy(b, skip))
	tx.mutex.Unlock()
	return tx.reject(d, err)
}

// reopenOnCommit frees the ordinals of a batch that was not counted, so that a replay can count it.
// That takes effect with the commit, so that a resend meanwhile is not set aside too. The caller holds the mutex.
func (tx *transaction) reopenOnCommit(taken ledger.Taken) { tx.toReopen = append(tx.toReopen, taken) }

func (tx *transaction) reject(d delivery, reason error) error {
	name := cmp.Or(d.parkedAs, fmt.Sprintf("%d-%d", tx.index, d.sequence))
	// A restored stream brings batches a second time, and gives their sequences to others.
	stored, err := store.Read(tx.ctx, tx.bucket, ledger.RejectedFolder+name+ledger.BatchSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tx.mutex.Lock()
	if err == nil && bytes.Equal(stored, d.data) {
		tx.commit.Totals.Resent++
		tx.mutex.Unlock()
		return nil
	} else if err == nil {
		name = tx.nameInCommit(d)
	}
	key := ledger.RejectedFolder + name
	tx.setAside++
	tx.commit.Totals.Rejected++
	tx.notify("batch %s was set aside: %v", name, reason)
	tx.mutex.Unlock()
	if err := tx.commit.Put(tx.ctx, key+ledger.ReasonSuffix, []byte(reason.Error()+"\n")); err != nil {
		return err
	}
	return tx.commit.Put(tx.ctx, key+ledger.BatchSuffix, d.data)
}

// nameInCommit adds the commit's number to a batch's name, since a restored stream reuses sequences.
func (tx *transaction) nameInCommit(d delivery) string {
	return fmt.Sprintf("%d-%d-%d", tx.index, d.sequence, tx.commit.Number)
}

// settleReplay deletes the rejected copy of a replayed batch, in the same commit that processes the replay.
func (tx *transaction) settleReplay(d delivery) error {
	name, isBatch := strings.CutSuffix(d.replayOf, ledger.BatchSuffix)
	if !isBatch || !ledger.IsRejected(d.replayOf) {
		return nil
	}
	// Any host can set the header, so it holds only for the very bytes that were set aside.
	stored, err := store.Read(tx.ctx, tx.bucket, d.replayOf)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tx.mutex.Lock()
	defer tx.mutex.Unlock()
	if err == nil && bytes.Equal(stored, d.data) && !slices.Contains(tx.commit.Deletes, d.replayOf) {
		tx.commit.Deletes = append(tx.commit.Deletes, d.replayOf, name+ledger.ReasonSuffix)
		tx.commit.Totals.Rejected--
		tx.commit.Totals.Resent++
		tx.setAside++
	}
	return nil
}
