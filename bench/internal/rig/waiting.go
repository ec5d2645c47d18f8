package rig

import (
	"context"
	"time"
)

// Sleep returns an error if ctx ends before the time has passed.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Poll calls done, with a pause in between, until it reports true or fails.
func Poll(ctx context.Context, pause time.Duration, done func() (bool, error)) error {
	for {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
