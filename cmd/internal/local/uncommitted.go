package local

import (
	"context"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/embedded"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Uncommitted returns how many batches a running serve has taken for a local store, and not yet committed.
// It returns 0 where that cannot be told at once.
func Uncommitted(ctx context.Context, bucket store.Bucket) (batches uint64) {
	const within = 500 * time.Millisecond
	if !bucket.Local() {
		return 0
	}
	conn, err := embedded.Visit(bucket, within)
	if err != nil {
		return 0
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	queue, err := ledger.Attach(ctx, conn, bucket)
	for shard := 0; err == nil && shard < queue.Shards(); shard++ {
		var queued uint64
		queued, err = queue.Queued(ctx, shard)
		batches += queued
	}
	return batches
}
