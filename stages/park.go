package stages

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxParked bounds a manifest. Past it, batches are counted without waiting.
	maxParked = 20_000
	// maxAwaited bounds the look-ups in the store that one batch can cause.
	maxAwaited = 1024
)

// awaited returns the build IDs that the producer is uploading and the store still lacks.
func (r *round) awaited(b *batch.Batch) (ids []string, err error) {
	var uploading []string
	for _, binary := range b.Binaries {
		if binary.GetUploading() && binary.BuildId != "" && len(uploading) < maxAwaited {
			uploading = append(uploading, binary.BuildId)
		}
	}
	return r.symbols.absent(r.ctx, uploading)
}

// park needs the mutex. The batch stays in memory, since its binary mostly comes before the commit.
func (r *round) park(d delivery, taken ledger.Taken, awaited []string) bool {
	if len(r.commit.Parked) >= maxParked {
		r.commit.Totals.Overdue++
		return false
	}
	key := ledger.ParkedFolder + r.nameInCommit(d) + ledger.BatchSuffix
	r.commit.Parked = append(r.commit.Parked, ledger.Parked{
		Key: key, Sequence: d.sequence, Taken: taken, Arrived: d.arrived.UTC(), Since: time.Now().UTC(), BuildIDs: awaited,
	})
	r.held[key] = d.data
	r.heldSize += int64(len(d.data))
	return true
}

// unpark counts the parked batches whose binaries have come, or whose deadline has.
func (r *round) unpark() error {
	r.mutex.Lock()
	candidates := slices.Clone(r.commit.Parked)
	r.mutex.Unlock()
	released := map[string]bool{}
	defer func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.commit.Parked = slices.DeleteFunc(r.commit.Parked, func(parked ledger.Parked) bool { return released[parked.Key] })
	}()
	for _, parked := range candidates {
		absent, err := r.symbols.absent(r.ctx, parked.BuildIDs)
		if err != nil {
			return err
		}
		if len(absent) > 0 && time.Since(parked.Since) < r.options.ParkFor {
			continue
		}
		released[parked.Key] = true
		err = r.spawn(parked.Sequence, func(deadly bool) error { return r.release(parked, absent, deadly) })
		if err != nil || r.full() {
			return err
		}
	}
	return nil
}

func (r *round) release(parked ledger.Parked, absent []string, deadly bool) (err error) {
	d := delivery{sequence: parked.Sequence, arrived: parked.Arrived, parkedAs: strings.TrimSuffix(path.Base(parked.Key), ledger.BatchSuffix)}
	r.mutex.Lock()
	data, held := r.held[parked.Key]
	if held {
		delete(r.held, parked.Key)
		r.heldSize -= int64(len(data))
	} else {
		r.commit.Deletes = append(r.commit.Deletes, parked.Key)
	}
	r.mutex.Unlock()
	if d.data = data; !held {
		if d.data, err = store.Read(r.ctx, r.bucket, parked.Key); errors.Is(err, fs.ErrNotExist) {
			return r.lose(parked)
		} else if err != nil {
			return err
		}
	}

	fault := errDeadly
	if !deadly {
		b, times, err := r.decode(d)
		skip := 0
		if err == nil {
			skip, err = skipFor(parked.Taken, b)
		}
		if err == nil {
			r.noteOverdue(absent)
			return r.count(d, b, times, skip)
		}
		fault = fmt.Errorf("%s %w: %w", r.bucket.Location(parked.Key), ledger.ErrDamaged, err)
	}
	r.mutex.Lock()
	r.giveBack(parked.Taken)
	if !deadly {
		r.reportFile(parked.Key, fault, "The batch is set aside. If it came from a file, send that again.")
	}
	r.mutex.Unlock()
	return r.reject(d, fault)
}

// skipFor returns how many samples at the start of a parked batch were taken before it came.
func skipFor(taken ledger.Taken, b *batch.Batch) (int, error) {
	whole := ledger.TakenBy(b, 0)
	if whole.Producer != taken.Producer || whole.Ordinals[1] != taken.Ordinals[1] || whole.Ordinals[0] > taken.Ordinals[0] {
		return 0, errors.New("it is not the batch that was parked")
	}
	return int(taken.Ordinals[0] - whole.Ordinals[0]), nil
}

func (r *round) noteOverdue(absent []string) {
	if len(absent) > 0 {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.commit.Totals.Overdue++
		r.notifyOnce("binary %s did not arrive within %s; batches that waited for it are counted without its names", strings.Join(absent, ", "), r.options.ParkFor)
	}
}

// lose gives up a parked batch whose file is gone. It counts if it is sent again.
func (r *round) lose(parked ledger.Parked) error {
	if err := r.ledger.ConfirmLost(r.ctx, parked.Key); err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.commit.Totals.Lost++
	r.giveBack(parked.Taken)
	r.reportFile(parked.Key, fmt.Errorf("%s is missing", r.bucket.Location(parked.Key)),
		fmt.Sprintf("The batch and its %d samples count as lost. If it came from a file, send that again.", parked.Ordinals[1]-parked.Ordinals[0]))
	return nil
}
