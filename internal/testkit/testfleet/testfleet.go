// Package testfleet gives tests the parts of a fleet, all real and on loopback: NATS, S3, batches and their totals.
package testfleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Must fails the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition that no event announces, such as one in another process.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var takenPorts sync.Map

// Port returns a free port below those that the kernel hands out, so that it stays free while its server is down.
func Port(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 15000 + rand.N(15000)
		if _, taken := takenPorts.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			Must(t, listener.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

// NATS starts a server with JetStream inside the test, and returns its URL.
func NATS(t testing.TB) string {
	t.Helper()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir(),
		JetStreamMaxStore: 1 << 40, JetStreamMaxMemory: 1 << 40,
	})
	Must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return s.ClientURL()
}

// Connect returns a connection that lasts as long as the test.
func Connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := bus.Connect(url, "", nil, options...)
	Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// Batch returns count samples of a host, from an ordinal on. The host's name decides the producer.
func Batch(host string, first uint64, count int, at time.Time) *batch.Batch {
	producer := sha256.Sum256([]byte(host))
	b := &batch.Batch{
		Version: batch.Version, Producer: producer[:batch.ProducerBytes], FirstOrdinal: first,
		Series:    []*batch.Series{{Service: "api", Host: host, Event: "cpu", Unit: "nanoseconds"}},
		Locations: []*batch.Location{{Lines: []*batch.Line{{Function: "work"}}}},
		Samples: &batch.Samples{
			Series: make([]uint32, count), TimeDeltas: make([]int64, count), Locations: make([]uint32, count),
		},
	}
	for i := range uint64(count) {
		// A sample's value tells its ordinal, so that one lost cannot hide behind one doubled.
		b.Samples.Values = append(b.Samples.Values, int64(first+i+1))
		b.Samples.LocationDepths = append(b.Samples.LocationDepths, 1)
	}
	b.Samples.TimeDeltas[0] = at.UnixMicro()
	return b
}

// Total is what a host has in a store.
type Total struct{ Samples, Value int64 }

// Exactly returns the total of the first count samples that [Batch] makes for a host.
func Exactly(count int64) Total { return Total{count, count * (count + 1) / 2} }

// Totals reads a store's samples, by host.
func Totals(t testing.TB, bucket store.Bucket) map[string]Total {
	t.Helper()
	totals := map[string]Total{}
	request := archive.Request{Table: archive.Samples, ByMinute: true, Columns: []string{"host", "samples", "value"}}
	Must(t, archive.Scan(context.Background(), bucket, request, func(record arrow.Record) error {
		number := func(name string, row int) int64 {
			return record.Column(record.Schema().FieldIndices(name)[0]).(*array.Int64).Value(row)
		}
		hosts := columns.Named(record, "host")
		for row := range int(record.NumRows()) {
			total := totals[hosts.Text(row)]
			totals[hosts.Text(row)] = Total{total.Samples + number("samples", row), total.Value + number("value", row)}
		}
		return nil
	}))
	return totals
}
