package lease

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

func TestAWorkerThatStopsInMidRenewalLeavesNoLease(t *testing.T) {
	js, err := jetstream.New(testfleet.Connect(t, testfleet.NATS(t)))
	testfleet.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	Share(ctx, js, Options{
		Tasks: 20, Lifetime: time.Hour, Replicas: 1, Log: slog.New(slog.DiscardHandler),
		Do: func(context.Context, int) { stop() }, Healthy: func() bool { return true },
	})

	kv, err := js.KeyValue(t.Context(), bucketName)
	testfleet.Must(t, err)
	if left, err := kv.Keys(t.Context()); !errors.Is(err, jetstream.ErrNoKeysFound) {
		t.Errorf("got the keys %v and the error %v, want no keys for the next worker to wait for", left, err)
	}
}
