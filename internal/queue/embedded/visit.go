package embedded

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Visit connects to the server that another process shares for a local store. Unlike [Open], it never starts one, and writes nothing.
func Visit(local store.Bucket, within time.Duration) (*nats.Conn, error) {
	holder := &Queue{options: Options{Folder: local.Location("_nats")}}
	return bus.Connect("", "", nil, nats.InProcessServer(holder), nats.Timeout(within), nats.NoReconnect())
}
