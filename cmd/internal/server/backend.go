package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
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
	// repairing holds a token while names are being repaired.
	repairing chan struct{}
}

// NewBackend joins the parts. room says why nothing more should be queued now, and may be nil.
func NewBackend(bucket store.Bucket, symbolizer *symbolize.Symbolizer, batchLedger *ledger.Ledger, room func() error) (*Backend, error) {
	publisher, err := ingest.NewPublisher(ingest.PublisherOptions{Conn: batchLedger.JetStream().Conn(), Patience: publishFor})
	if room == nil {
		room = func() error { return nil }
	}
	return &Backend{
		Store: bucket, Symbolizer: symbolizer, ledger: batchLedger, tallies: live.NewClient(batchLedger),
		publisher: publisher, room: room, repairing: make(chan struct{}, 1),
	}, err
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
			if err := b.checkFolder(r.Context()); err != nil {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusServiceUnavailable)
				_ = json.NewEncoder(w).Encode(map[string]string{"error": err.Error()}) // It fails only if the client has gone.
				return
			}
			route.ServeHTTP(w, r.WithContext(b.tallies.Watch(r.Context())))
		}))
	}
}

// checkFolder fails if a local store has gone, since it would read as an empty one. A mount point
// stays behind, and a writer may make the folder again, so it goes by the store's claim.
func (b *Backend) checkFolder(ctx context.Context) error {
	if !b.Store.Local() {
		return nil
	}
	if err := b.ledger.CheckStore(ctx); errors.Is(err, ledger.ErrUnused) && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the store %s has gone: its folder was deleted, moved or unmounted; put it back, or restart the server to begin a new one", b.Store.Location(""))
	}
	return nil
}

// Status returns the backlog and the audit of batches.
func (b *Backend) Status(ctx context.Context) (*ledger.Status, error) {
	if err := b.checkFolder(ctx); err != nil {
		return nil, err
	}
	return b.ledger.Status(ctx)
}
