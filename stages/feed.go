package stages

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// prefetchBytes keeps all cores fed without holding much.
const prefetchBytes = 4 << 20

// delivery is one message of a shard's stream.
type delivery struct {
	sequence uint64
	arrived  time.Time
	data     []byte
	// replayOf is the key under which the batch was once set aside, or empty.
	replayOf string
	// parkedAs is the name under which the batch was parked, or empty.
	parkedAs string
}

// feed reads a stream from a sequence on. It acknowledges nothing, since only
// a commit says what has been counted. It may skip or fall silent; its reader checks.
type feed struct {
	messages chan jetstream.Msg
	close    func()
}

func openFeed(ctx context.Context, stream jetstream.Stream, from uint64) (*feed, error) {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from, AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	messages, closed := make(chan jetstream.Msg), make(chan struct{})
	consuming, err := consumer.Consume(func(message jetstream.Msg) {
		select {
		case messages <- message:
		case <-closed:
		}
	}, jetstream.PullMaxBytes(prefetchBytes))
	if err != nil {
		return nil, err
	}
	return &feed{messages, func() {
		close(closed)
		consuming.Stop()
		// The consumer's server may be down, and nothing should wait for it.
		go stream.DeleteConsumer(context.WithoutCancel(ctx), consumer.CachedInfo().Name) //nolint:errcheck // It expires anyway.
	}}, nil
}
