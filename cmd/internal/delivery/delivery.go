// Package delivery owns getting a command's batches into a queue, each after the symbol files that it needs.
package delivery

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Source hands batches to emit in order, and ends at emit's first error.
type Source func(ctx context.Context, emit func(*batch.Batch) error) error

// Sender publishes batches, each after the files that it needs.
type Sender struct {
	Publisher *ingest.Publisher
	// Supply gets a binary's files on their way to the store, and says whether batches should wait for them.
	// It is called once for each build ID.
	Supply func(context.Context, *batch.Binary) (waitFor bool, err error)
	// InMemory says that the queue and its worker are this process's own.
	InMemory bool

	// plain and encoded are memory that encoding reuses.
	plain, encoded []byte
	// waitFor holds the answer of Supply for each build ID.
	waitFor map[string]bool
	sent    int64
}

// Sent returns how many batches have been acknowledged.
func (s *Sender) Sent() int64 { return s.sent }

// Send supplies the binaries that a batch is the first to name, and then publishes it.
func (s *Sender) Send(ctx context.Context, b *batch.Batch) (err error) {
	if s.waitFor == nil {
		s.waitFor = map[string]bool{}
	}
	wantsKernel := slices.ContainsFunc(b.Series, func(series *batch.Series) bool { return kernel.Wanted(series.Labels) })
	for _, binary := range b.Binaries {
		if binary.BuildId == "" || binary.Origin == batch.Origin_ORIGIN_KERNEL && !wantsKernel || binary.Origin == batch.Origin_ORIGIN_ANONYMOUS {
			continue
		}
		waitFor, known := s.waitFor[binary.BuildId]
		if !known {
			if waitFor, err = s.Supply(ctx, binary); err != nil {
				return err
			}
			s.waitFor[binary.BuildId] = waitFor
		}
		binary.Uploading = waitFor && binary.Origin != batch.Origin_ORIGIN_KERNEL // Only profiles need its file.
	}
	if err := s.publish(ctx, b); err != nil {
		return err
	}
	s.sent++
	return nil
}

func (s *Sender) publish(ctx context.Context, b *batch.Batch) error {
	if s.InMemory {
		if data := s.encodeForMemory(b); data != nil {
			return s.Publisher.PublishEncoded(ctx, b.Producer, data)
		}
	}
	return s.Publisher.Publish(ctx, b)
}

// Pump runs a source beside the consumer of its batches, so that each has a core.
// If the source fails, what it has emitted is still consumed. If the consumer does, the source's context ends.
func Pump(ctx context.Context, source Source, consume func(<-chan *batch.Batch) error) error {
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
