package stages

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/uploads"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// An answer holds for a moment, so that a flood of batches is no flood of look-ups.
	arrivalHoldsFor = 250 * time.Millisecond
	maxArrivals     = 1 << 16
)

// arrivals tells whether the uploads of a build ID have reached the store.
type arrivals struct {
	bucket     store.Bucket
	inbox      *uploads.Inbox // Nil beside an embedded NATS.
	symbolizer *symbolize.Symbolizer

	mutex sync.Mutex
	known map[string]arrival
}

type arrival struct {
	checked time.Time
	present bool
	// files are the keys that the store held when the symbolizer was last told.
	files string
}

// absent returns the build IDs that are still on their way. A store that fails is an error, not an absence.
func (a *arrivals) absent(ctx context.Context, buildIDs []string) (absent []string, err error) {
	if len(buildIDs) == 0 {
		return nil, nil
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if len(a.known) > maxArrivals {
		clear(a.known)
	}
	for _, id := range buildIDs {
		state := a.known[id]
		if time.Since(state.checked) > arrivalHoldsFor {
			if state, err = a.check(ctx, id, state); err != nil {
				return nil, err
			}
			a.known[id] = state
		}
		if !state.present {
			absent = append(absent, id)
		}
	}
	return absent, nil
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
