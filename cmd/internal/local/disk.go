package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/queue/embedded"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/stages"
)

// roomIn fails if a store is on a local disk that is full.
func roomIn(bucket store.Bucket) error {
	if !bucket.Local() {
		return nil
	}
	return embedded.Room(bucket.Location(""))
}

// blameDisk names a full disk in an error, since NATS does not say why it cannot write.
func blameDisk(bucket store.Bucket, err error) error { return withCause(roomIn(bucket), err) }

// blameDisk also knows the disk of the embedded queue, which is not the store's if that is remote.
func (q *Queue) blameDisk(err error) error { return withCause(q.Embedded.Room(), err) }

func withCause(fullDisk, err error) error {
	if err == nil || fullDisk == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w; free some, or give 'fleetprof serve' a lower --retain or --retain-size: %w", fullDisk, err)
}

// makeRoom applies retention to a store whose disk is full. The periodic job cannot, while the queue has no room to start.
func makeRoom(ctx context.Context, bucket store.Bucket, jobs *stages.Jobs, log *slog.Logger) {
	retention := maintain.Retention{For: jobs.RetainFor, Bytes: jobs.RetainBytes}
	full := roomIn(bucket)
	if full == nil || retention == (maintain.Retention{}) {
		return
	}
	settle := func(ctx context.Context) error { return ledger.Settle(ctx, bucket) }
	freed, err := retention.Apply(ctx, bucket, maintain.RetentionPass{Now: time.Now(), Settle: settle})
	log.Warn("applied retention before starting", "reason", full, "freed_bytes", freed)
	if err != nil {
		log.Warn("retention failed", "error", err)
	}
}
