package local

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/delivery"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages"
)

// tallyBytes is how much a command without a store counts before it hands the rows on.
const tallyBytes = 128 << 20

// Tally runs the batches of a source through a worker's stages on all cores, with no NATS
// and no store. It calls drain, never concurrently, whenever memory fills and once at the end.
func Tally(ctx context.Context, source delivery.Source, processor *stages.Processor, drain func(*aggregate.Tally) error) (stages.Stats, error) {
	var (
		mu    sync.Mutex
		stats stages.Stats
		group *errgroup.Group
		round context.Context
		tally *aggregate.Tally
	)
	begin := func() {
		tally = aggregate.NewTally()
		group, round = errgroup.WithContext(ctx)
		group.SetLimit(runtime.GOMAXPROCS(0))
	}
	end := func() error {
		if err := group.Wait(); err != nil {
			return err
		}
		return drain(tally)
	}

	go holdMemory(ctx, runProcessBytes)
	begin()
	err := source(ctx, func(b *batch.Batch) error {
		if round.Err() != nil || tally.Bytes() > tallyBytes {
			if err := end(); err != nil {
				return err
			}
			begin()
		}
		group.Go(func() error {
			batchStats, err := processor.Process(round, b, 0, tally)
			mu.Lock()
			defer mu.Unlock()
			stats.Add(batchStats)
			return err
		})
		return nil
	})
	if err != nil {
		_ = group.Wait() // The first error is the one to report.
		return stats, err
	}
	err = end()
	processor.CacheRules(ctx)
	return stats, err
}
