package stages

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/fleetprof/fleetprof/internal/queue/uploads"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// An answer holds for a moment, so that a flood of batches is no flood of look-ups.
	arrivalHoldsFor = 250 * time.Millisecond
	maxArrivals     = 1 << 16
	// lookUpsAtOnce is for the build IDs of one batch, which may be a thousand.
	lookUpsAtOnce = 16
)

// errGaveUp tells those that share a look-up to begin their own.
var errGaveUp = errors.New("the shard that began the look-up has stopped")

// arrivals tells whether the uploads of a build ID have reached the store.
type arrivals struct {
	bucket     store.Bucket
	inbox      *uploads.Inbox // Nil beside an embedded NATS.
	symbolizer *symbolize.Symbolizer

	// checks lets the shards share a look-up of one build ID, and wait for no other.
	checks singleflight.Group
	mutex  sync.Mutex
	known  map[string]arrival
}

type arrival struct {
	checked time.Time
	present bool
	// files are the keys that the store held when the symbolizer was last told.
	files string
}

// absent returns the build IDs that are still on their way. A store that fails is an error, not an absence.
func (a *arrivals) absent(ctx context.Context, buildIDs []string) (absent []string, err error) {
	present := make([]bool, len(buildIDs))
	var lookUps errgroup.Group
	lookUps.SetLimit(lookUpsAtOnce)
	for i, id := range buildIDs {
		if state := a.recall(id); state.holds() {
			present[i] = state.present
			continue
		}
		lookUps.Go(func() (err error) {
			present[i], err = a.isPresent(ctx, id)
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return nil, err
	}
	for i, id := range buildIDs {
		if !present[i] {
			absent = append(absent, id)
		}
	}
	return absent, nil
}

func (s arrival) holds() bool { return time.Since(s.checked) <= arrivalHoldsFor }

func (a *arrivals) recall(id string) arrival {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.known[id]
}

func (a *arrivals) isPresent(ctx context.Context, id string) (bool, error) {
	for ctx.Err() == nil {
		present, err, _ := a.checks.Do(id, func() (any, error) {
			state, err := a.check(ctx, id, a.recall(id))
			if ctx.Err() != nil {
				return false, errGaveUp
			} else if err != nil {
				return false, err
			}
			a.mutex.Lock()
			defer a.mutex.Unlock()
			if len(a.known) > maxArrivals {
				clear(a.known)
			}
			a.known[id] = state
			return state.present, nil
		})
		if !errors.Is(err, errGaveUp) {
			return present.(bool), err
		}
	}
	return false, context.Cause(ctx)
}

func (a *arrivals) check(ctx context.Context, id string, before arrival) (arrival, error) {
	if a.inbox != nil {
		if pending, err := a.inbox.Pending(ctx, id); pending || err != nil {
			return arrival{checked: time.Now(), files: before.files}, err
		}
	}
	held, err := symbolize.Held(ctx, a.bucket, id)
	if errors.Is(err, symbolize.ErrNotFound) { // No file can have such an ID, so there is nothing to wait for.
		return arrival{checked: time.Now(), present: true}, nil
	}
	now := arrival{checked: time.Now(), present: len(held) > 0}
	for _, file := range held {
		now.files += file.Key + file.Modified.String() // A damaged file is replaced under its own key.
	}
	if now.files != before.files {
		a.symbolizer.Forget(id)
	}
	return now, err
}
