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
func (tx *transaction) awaited(b *batch.Batch) (ids []string, err error) {
	var uploading []string
	for _, binary := range b.Binaries {
		if binary.GetUploading() && binary.BuildId != "" && len(uploading) < maxAwaited {
			uploading = append(uploading, binary.BuildId)
		}
	}
	return tx.symbols.absent(tx.ctx, uploading)
}

// park defers a batch until its binaries arrive, and reports false if too many are parked already.
// The batch stays in memory, since its binaries mostly come before the commit. The caller holds the mutex.
func (tx *transaction) park(d delivery, taken ledger.Taken, awaited []string) bool {
	if len(tx.commit.Parked) >= maxParked {
		tx.commit.Totals.Overdue++
		return false
	}
	key := ledger.ParkedFolder + tx.nameInCommit(d) + ledger.BatchSuffix
	tx.commit.Parked = append(tx.commit.Parked, ledger.Parked{
		Key: key, Sequence: d.sequence, Taken: taken, Arrived: d.arrived.UTC(), Since: time.Now().UTC(), BuildIDs: awaited,
	})
	tx.parkedData[key] = d.data
	tx.parkedBytes += int64(len(d.data))
	return true
}

// unpark counts the parked batches whose binaries have arrived, or that have waited for ParkFor.
func (tx *transaction) unpark() error {
	tx.mutex.Lock()
	candidates := slices.Clone(tx.commit.Parked)
	tx.mutex.Unlock()
	released := map[string]bool{}
	defer func() {
		tx.mutex.Lock()
		defer tx.mutex.Unlock()
		tx.commit.Parked = slices.DeleteFunc(tx.commit.Parked, func(parked ledger.Parked) bool { return released[parked.Key] })
	}()
	for _, parked := range candidates {
		absent, err := tx.symbols.absent(tx.ctx, parked.BuildIDs)
		if err != nil {
			return err
		}
		if len(absent) > 0 && time.Since(parked.Since) < tx.options.ParkFor {
			continue
		}
		released[parked.Key] = true
		err = tx.spawn(parked.Sequence, func(quarantine bool) error { return tx.release(parked, absent, quarantine) })
		if err != nil || tx.full() {
			return err
		}
	}
	return nil
}

// release counts a parked batch, or sets it aside. absent lists the binaries that never arrived.
func (tx *transaction) release(parked ledger.Parked, absent []string, quarantine bool) (err error) {
	d := delivery{sequence: parked.Sequence, arrived: parked.Arrived, parkedAs: strings.TrimSuffix(path.Base(parked.Key), ledger.BatchSuffix)}
	tx.mutex.Lock()
	data, inMemory := tx.parkedData[parked.Key]
	if inMemory {
		delete(tx.parkedData, parked.Key)
		tx.parkedBytes -= int64(len(data))
	} else {
		tx.commit.Deletes = append(tx.commit.Deletes, parked.Key)
	}
	tx.mutex.Unlock()
	d.data = data
	if !inMemory {
		if d.data, err = store.Read(tx.ctx, tx.bucket, parked.Key); errors.Is(err, fs.ErrNotExist) {
			return tx.lose(parked)
		} else if err != nil {
			return err
		}
	}

	fault := errCrashesWorkers
	if !quarantine {
		b, times, err := tx.decode(d)
		skip := 0
		if err == nil {
			skip, err = skipFor(parked.Taken, b)
		}
		if err == nil {
			tx.noteOverdue(absent)
			return tx.count(d, b, times, skip)
		}
		fault = fmt.Errorf("%s %w: %w", tx.bucket.Location(parked.Key), ledger.ErrDamaged, err)
	}
	tx.mutex.Lock()
	tx.reopenOnCommit(parked.Taken)
	if !quarantine {
		tx.reportFile(parked.Key, fault, "The batch is set aside. If it came from a file, send that again.")
	}
	tx.mutex.Unlock()
	return tx.reject(d, fault)
}

// skipFor returns how many samples at the start of a parked batch were taken before it came.
func skipFor(taken ledger.Taken, b *batch.Batch) (int, error) {
	whole := ledger.TakenBy(b, 0)
	if whole.Producer != taken.Producer || whole.Ordinals[1] != taken.Ordinals[1] || whole.Ordinals[0] > taken.Ordinals[0] {
		return 0, errors.New("it is not the batch that was parked")
	}
	return int(taken.Ordinals[0] - whole.Ordinals[0]), nil
}

func (tx *transaction) noteOverdue(absent []string) {
	if len(absent) > 0 {
		tx.mutex.Lock()
		defer tx.mutex.Unlock()
		tx.commit.Totals.Overdue++
		tx.notifyOnce("binary %s did not arrive within %s; batches that waited for it are counted without its names", strings.Join(absent, ", "), tx.options.ParkFor)
	}
}

// lose gives up a parked batch whose file is gone. It counts if it is sent again.
func (tx *transaction) lose(parked ledger.Parked) error {
	if err := tx.ledger.ConfirmLost(tx.ctx, parked.Key); err != nil {
		return err
	}
	tx.mutex.Lock()
	defer tx.mutex.Unlock()
	tx.commit.Totals.Lost++
	tx.reopenOnCommit(parked.Taken)
	tx.reportFile(parked.Key, fmt.Errorf("%s is missing", tx.bucket.Location(parked.Key)),
		fmt.Sprintf("The batch and its %d samples count as lost. If it came from a file, send that again.", parked.Ordinals[1]-parked.Ordinals[0]))
	return nil
}
