package cli

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// batchSource hands batches to emit in order, and ends at emit's first error. [inputs.each] is one.
type batchSource func(ctx context.Context, emit func(*batch.Batch) error) error

// delivery publishes batches, each after the files that it needs.
type delivery struct {
	publisher *ingest.Publisher
	// supply gets a binary's files on their way to the store, and says whether batches should wait for them.
	// It is called once for each build ID.
	supply func(context.Context, *batch.Binary) (waitFor bool, err error)

	supplied map[string]bool
	batches  int64
}

func (d *delivery) deliver(ctx context.Context, b *batch.Batch) (err error) {
	if d.supplied == nil {
		d.supplied = map[string]bool{}
	}
	for _, binary := range b.Binaries {
		if binary.BuildId == "" || binary.Origin == batch.Origin_ORIGIN_KERNEL || binary.Origin == batch.Origin_ORIGIN_ANONYMOUS {
			continue
		}
		waitFor, known := d.supplied[binary.BuildId]
		if !known {
			if waitFor, err = d.supply(ctx, binary); err != nil {
				return err
			}
			d.supplied[binary.BuildId] = waitFor
		}
		binary.Uploading = waitFor
	}
	if err := d.publisher.Publish(ctx, b); err != nil {
		return err
	}
	d.batches++
	return nil
}

// pump runs a source beside the consumer of its batches, so that each has a core.
// If the source fails, what it has emitted is still consumed. If the consumer does, the source's context ends.
func pump(ctx context.Context, source batchSource, consume func(<-chan *batch.Batch) error) error {
	consumer, ctx := errgroup.WithContext(ctx)
	batches, consumed := make(chan *batch.Batch, 1), make(chan struct{})
	consumer.Go(func() error {
		defer close(consumed)
		return consume(batches)
	})
	err := source(ctx, func(b *batch.Batch) error {
		select {
		case batches <- b:
			return nil
		case <-consumed:
			return context.Canceled
		}
	})
	close(batches)
	if failure := consumer.Wait(); failure != nil {
		return failure
	}
	return err
}
