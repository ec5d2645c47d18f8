package lease

import (
	"context"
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
		Duties: 20, Lifetime: time.Hour, Replicas: 1, Log: slog.New(slog.DiscardHandler),
		Do: func(context.Context, int) { stop() }, Fit: func() bool { return true },
	})

	kv, err := js.KeyValue(t.Context(), bucketName)
	testfleet.Must(t, err)
	if left, _ := kv.Keys(t.Context()); len(left) > 0 {
		t.Errorf("the next worker must wait for %v", left)
	}
}
