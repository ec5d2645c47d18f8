// Package retry owns how a command waits for a NATS, a store or a server that does not answer yet.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/ledger"
)

const pause = 250 * time.Millisecond

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error that waiting will not cure, so that [For] returns it at once.
func Permanent(err error) error { return permanentError{err} }

func isPermanent(err error) bool {
	return errors.Is(err, ledger.ErrRefused) || errors.As(err, new(permanentError))
}

// For repeats an attempt until it succeeds, fails permanently, or limit has passed.
// waiting is called once, with the first transient error.
func For(ctx context.Context, limit time.Duration, waiting func(error), attempt func() error) error {
	deadline := time.Now().Add(limit)
	for first := true; ; first = false {
		err := attempt()
		if err == nil || isPermanent(err) || time.Now().After(deadline) {
			return err
		}
		if first {
			waiting(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}
