package stall

import (
	"context"
	"sync"
	"time"
)

// lookEvery is how often a request that waits looks for a holder to cut off.
const lookEvery = 250 * time.Millisecond

// Slots admits a number of requests at a time, in the order in which they come.
type Slots struct {
	taken chan struct{}

	mutex   sync.Mutex
	holders map[*Watch]struct{}
}

// NewSlots returns n free slots.
func NewSlots(n int) *Slots {
	return &Slots{taken: make(chan struct{}, n), holders: map[*Watch]struct{}{}}
}

// Take waits for a slot, and returns the function that frees it. That is nil if patience or ctx ended first.
func (s *Slots) Take(ctx context.Context, patience time.Duration) (free func()) {
	select {
	case s.taken <- struct{}{}:
	default:
		if !s.await(ctx, patience) {
			return nil
		}
	}
	watch, watched := ctx.Value(watchKey{}).(*Watch)
	if watched {
		s.mutex.Lock()
		s.holders[watch] = struct{}{}
		s.mutex.Unlock()
	}
	return func() {
		s.mutex.Lock()
		delete(s.holders, watch)
		s.mutex.Unlock()
		<-s.taken
	}
}

func (s *Slots) await(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	go func() { // Apart from the wait, which would lose its place in the queue at each look.
		for looks := time.Tick(lookEvery); ; {
			select {
			case <-looks:
				s.cutSlowest()
			case <-ctx.Done():
				return
			}
		}
	}()
	select {
	case s.taken <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Slots) cutSlowest() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var slowest *Watch
	longest := tolerance
	for holder := range s.holders {
		if lag := holder.lag(); lag > longest {
			slowest, longest = holder, lag
		}
	}
	if slowest != nil {
		slowest.cutOff()
	}
}
