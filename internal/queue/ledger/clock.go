package ledger

import (
	"context"
	"time"
)

// ServerTime returns the time by the clock of NATS, as a second opinion before something is deleted for its age.
func (l *Ledger) ServerTime(ctx context.Context) (time.Time, error) {
	heads, err := l.js.Stream(ctx, headsStream)
	if err != nil {
		return time.Time{}, err
	}
	return heads.CachedInfo().TimeStamp, nil
}
