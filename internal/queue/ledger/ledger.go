package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

var (
	// ErrRefused means that a store and a NATS cannot be used together until someone acts. Trying again will not help.
	ErrRefused = errors.New("refused")
	// ErrUnused means that a store is tied to no NATS. If it also matches [ErrDamaged], the record of the tie is there but of no use.
	ErrUnused = errors.New("the store is tied to no NATS")
)

const (
	// leastNATS is the first version whose streams have metadata and a first sequence.
	leastNATS = "2.10"

	headsStream = "FLEETPROF_HEADS"
	// DefaultQueueBytes is the default size of each shard's stream.
	DefaultQueueBytes = 1 << 30
)

func batchStream(shard int) string { return "FLEETPROF_BATCHES_" + strconv.Itoa(shard) }

// Settings say how to create what does not exist yet. Zero values accept what does.
type Settings struct {
	Shards     int
	Replicas   int
	QueueBytes int64
	// Embedded says that the NATS is the store's own.
	Embedded bool
	// InMemory suits a producer that can send everything again after a crash.
	InMemory bool
}

// Ledger is a store joined to its NATS.
type Ledger struct {
	js       jetstream.JetStream
	bucket   store.Bucket
	claim    claim
	settings Settings
	// Streams that are created later get as many replicas as the heads have.
	replicasKnown sync.Once
	// unpromoted holds the attempts that this process has committed and not yet promoted. Their files need no inspection.
	unpromoted sync.Map
	// packIndexes holds, by shard, the indexes of its packs.
	packIndexes sync.Map
}

func newLedger(conn *nats.Conn, bucket store.Bucket, settings Settings) (*Ledger, error) {
	if version := conn.ConnectedServerVersion(); olderThan(version, leastNATS) {
		return nil, fmt.Errorf("%w: the NATS at %s has version %s, and fleetprof needs %s or later; upgrade it, or use the one that 'fleetprof serve' embeds",
			ErrRefused, bus.Redact(conn.ConnectedUrl()), version, leastNATS)
	}
	js, err := jetstream.New(conn)
	return &Ledger{js: js, bucket: bucket, settings: settings}, err
}

// olderThan compares the first two numbers of versions. One that cannot be read is not older.
func olderThan(version, least string) bool {
	var have, need [2]int
	_, unreadable := fmt.Sscanf(version, "%d.%d", &have[0], &have[1])
	_, _ = fmt.Sscanf(least, "%d.%d", &need[0], &need[1])
	return unreadable == nil && slices.Compare(have[:], need[:]) < 0
}

// Open joins a store to a NATS, and creates the streams that are missing.
func Open(ctx context.Context, conn *nats.Conn, bucket store.Bucket, settings Settings) (*Ledger, error) {
	l, err := newLedger(conn, bucket, settings)
	if err != nil {
		return nil, err
	}
	l.claim, err = readClaim(ctx, bucket)
	if none, ok := errors.AsType[unclaimed](err); ok {
		err = l.claimStore(ctx, none.cause)
	}
	if err != nil {
		return nil, err
	}
	if settings.Shards != 0 && settings.Shards != l.claim.Shards {
		return nil, fmt.Errorf("%w: the store %s has %d shards, not %d; change that with 'fleetprof store move'", ErrRefused, bucket.Location(""), l.claim.Shards, settings.Shards)
	}
	if err := l.Repair(ctx); err != nil {
		return nil, err
	}
	l.copyClaim(ctx)
	return l, nil
}

// Attach is like [Open], but creates nothing.
func Attach(ctx context.Context, conn *nats.Conn, bucket store.Bucket) (*Ledger, error) {
	l, err := newLedger(conn, bucket, Settings{})
	if err != nil {
		return nil, err
	}
	if l.claim, err = readClaim(ctx, bucket); err != nil {
		return nil, err
	}
	return l, l.checkCluster(ctx)
}

// Shards returns the number of shards.
func (l *Ledger) Shards() int { return l.claim.Shards }

// Embedded reports whether the NATS is the store's own, which has one worker.
func (l *Ledger) Embedded() bool { return l.claim.Cluster == embeddedCluster }

// Replicas returns the number of copies that the streams have.
func (l *Ledger) Replicas() int { return l.settings.Replicas }

// JetStream returns the ledger's NATS.
func (l *Ledger) JetStream() jetstream.JetStream { return l.js }

// checkCluster fails unless the NATS is the one that the store names. Either of two streams can vouch for it.
func (l *Ledger) checkCluster(ctx context.Context) error {
	if l.settings.Embedded && l.Embedded() {
		return nil
	}
	for _, name := range []string{headsStream, batchStream(0)} {
		stream, err := l.js.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		}
		if err != nil {
			return explainNATS(err)
		}
		if stream.CachedInfo().Config.Metadata[clusterField] == l.claim.Cluster {
			return nil
		}
		break
	}
	return fmt.Errorf("%w: the store %s belongs to %s, not to this one; use that, or see 'fleetprof store move --help'", ErrRefused, l.bucket.Location(""), l.claim)
}

// Repair creates the streams that are missing.
func (l *Ledger) Repair(ctx context.Context) error {
	if err := l.CheckStore(ctx); err != nil {
		return err
	}
	if err := l.checkCluster(ctx); err != nil {
		return err
	}
	return l.createStreams(ctx)
}

func (l *Ledger) createStreams(ctx context.Context) error {
	heads, err := l.EnsureStream(ctx, l.headsConfig())
	if err != nil {
		return err
	}
	l.replicasKnown.Do(func() { l.settings.Replicas = heads.CachedInfo().Config.Replicas })
	for shard := range l.claim.Shards {
		config := l.StreamConfig(batchStream(shard), bus.ShardSubjects(shard, l.claim.Shards)...)
		config.MaxBytes = cmp.Or(l.settings.QueueBytes, DefaultQueueBytes)
		config.Discard, config.DenyDelete = jetstream.DiscardNew, true
		if _, err := l.EnsureStream(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

// StreamConfig returns what all streams share. Starting at the time in microseconds
// keeps a sequence from ever repeating, so a stale purge or swap cannot touch a new stream.
func (l *Ledger) StreamConfig(name string, subjects ...string) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: name, Subjects: subjects, Replicas: max(l.settings.Replicas, 1),
		FirstSeq: uint64(time.Now().UnixMicro()), Metadata: l.claim.metadata(),
	}
	if l.settings.InMemory {
		config.Storage = jetstream.MemoryStorage
	}
	return config
}

// headsConfig leaves direct reads off, since a follower could answer with an old head.
func (l *Ledger) headsConfig() jetstream.StreamConfig {
	config := l.StreamConfig(headsStream, bus.Heads+"*")
	config.MaxMsgsPerSubject = 1
	return config
}

// EnsureStream creates a stream unless one has its name.
func (l *Ledger) EnsureStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := l.js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if stream, err = l.js.CreateStream(ctx, config); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = l.js.Stream(ctx, config.Name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", config.Name, explainNATS(err))
	}
	return stream, nil
}

// explainNATS adds the next step to the errors of a NATS that is set up wrongly.
func explainNATS(err error) error {
	const replicasNeedCluster, noRoom = 10074, 10047
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("JetStream does not answer; it must be enabled for this account: %w", err)
	case refusal != nil && refusal.ErrorCode == replicasNeedCluster:
		return fmt.Errorf("%w: %w; lower --replicas", ErrRefused, err)
	case refusal != nil && refusal.ErrorCode == noRoom:
		return fmt.Errorf("%w: %w; lower --queue-size and --inbox-size, or give JetStream more room", ErrRefused, err)
	}
	return err
}

// CheckNATS fails unless the NATS could take a commit now.
func (l *Ledger) CheckNATS(ctx context.Context) error {
	_, err := l.js.Stream(ctx, headsStream)
	return err
}
