package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/queue/live"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// ErrUnavailable means that NATS did not acknowledge a batch in time. It may have it all the same,
// so answer with a status that clients retry on, and never reuse the batch's ordinals for other samples.
var ErrUnavailable = errors.New("the queue cannot take data now")

// publishFor is short enough for clients that wait 10 seconds for an answer.
const publishFor = 5 * time.Second

// Backend is what routes work with.
type Backend struct {
	Store      store.Bucket
	Symbolizer *symbolize.Symbolizer

	ledger    *ledger.Ledger
	tallies   *live.Client
	publisher *ingest.Publisher
	room      func() error
	sizer     batchSizer
}

// NewBackend joins the parts. room says why nothing more should be queued now, and may be nil.
func NewBackend(bucket store.Bucket, symbolizer *symbolize.Symbolizer, batchLedger *ledger.Ledger, room func() error) (*Backend, error) {
	publisher, err := ingest.NewPublisher(ingest.PublisherOptions{Conn: batchLedger.JetStream().Conn(), Patience: publishFor})
	if room == nil {
		room = func() error { return nil }
	}
	return &Backend{Store: bucket, Symbolizer: symbolizer, ledger: batchLedger, tallies: live.NewClient(batchLedger), publisher: publisher, room: room}, err
}

// Publish returns nil once NATS has the batch. An error matches [ErrUnavailable], or else is the batch's fault.
func (b *Backend) Publish(ctx context.Context, samples *batch.Batch) error {
	data, err := batch.Encode(samples)
	if err != nil {
		return err
	}
	return b.publishEncoded(ctx, samples.Producer, data)
}

func (b *Backend) publishEncoded(ctx context.Context, producer, data []byte) error {
	err := b.room()
	if err == nil {
		err = b.publisher.PublishEncoded(ctx, producer, data)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil
}

// WithUncommitted returns handle for routes whose reads of the archive also see what the workers have not yet committed.
func (b *Backend) WithUncommitted(handle func(string, http.Handler)) func(string, http.Handler) {
	return func(pattern string, route http.Handler) {
		handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route.ServeHTTP(w, r.WithContext(b.tallies.Watch(r.Context())))
		}))
	}
}

// Status returns the backlog and the audit of batches.
func (b *Backend) Status(ctx context.Context) (*ledger.Status, error) { return b.ledger.Status(ctx) }
