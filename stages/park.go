package stages

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/ledger"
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
	key := fmt.Sprintf("%s%d-%d%s", ledger.ParkedFolder, r.index, d.sequence, ledger.BatchSuffix)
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
	d := delivery{sequence: parked.Sequence, arrived: parked.Arrived}
	r.mutex.Lock()
	data, held := r.held[parked.Key]
	if held {
		delete(r.held, parked.Key)
		r.heldSize -= int64(len(data))
	} else {
		r.commit.Deletes = append(r.commit.Deletes, parked.Key)
	}
	if len(absent) > 0 {
		r.commit.Totals.Overdue++
		r.notifyOnce("binary %s did not arrive within %s; batches that waited for it are counted without its names", strings.Join(absent, ", "), r.options.ParkFor)
	}
	r.mutex.Unlock()
	if d.data = data; !held {
		if d.data, err = store.Read(r.ctx, r.bucket, parked.Key); err != nil {
			return err
		}
	}

	fault := errDeadly
	if !deadly {
		b, times, err := r.decode(d)
		if fault = err; fault == nil {
			return r.count(d, b, times, int(parked.Ordinals[0]-b.FirstOrdinal))
		}
	}
	r.mutex.Lock()
	r.giveBack(parked.Taken)
	r.mutex.Unlock()
	return r.reject(d, fault)
}
