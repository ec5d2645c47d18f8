package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

var (
	// ErrRefused means that a store and a NATS cannot be used together until someone acts. Trying again will not help.
	ErrRefused = errors.New("refused")
	// ErrUnused means that nothing has been set up in a store yet.
	ErrUnused = errors.New("no worker has used this store yet")
)

const (
	claimKey = "_store.json"
	// embeddedCluster stands for any embedded NATS. A lock sees to it that there is one at a time.
	embeddedCluster = "embedded"

	headsStream = "FLEETPROF_HEADS"
	// DefaultQueueBytes is the default size of each shard's stream.
	DefaultQueueBytes = 1 << 30
)

func batchStream(shard int) string { return "FLEETPROF_BATCHES_" + strconv.Itoa(shard) }

// claim ties a store to one NATS, since two would both win the commit.
// The streams carry the same in their metadata.
type claim struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Shards  int    `json:"shards"`
	// Address only helps people to tell which cluster is meant.
	Address string `json:"address,omitempty"`
}

func (c claim) String() string {
	if c.Cluster == embeddedCluster {
		return "its embedded NATS"
	}
	return "the NATS first reached at " + c.Address
}

func (c claim) metadata() map[string]string {
	return map[string]string{"fleetprof.cluster": c.Cluster, "fleetprof.shards": strconv.Itoa(c.Shards)}
}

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
}

func newLedger(conn *nats.Conn, bucket store.Bucket, settings Settings) (*Ledger, error) {
	js, err := jetstream.New(conn)
	return &Ledger{js: js, bucket: bucket, settings: settings}, err
}

// Open joins a store to a NATS, and creates the streams that are missing.
func Open(ctx context.Context, conn *nats.Conn, bucket store.Bucket, settings Settings) (*Ledger, error) {
	l, err := newLedger(conn, bucket, settings)
	if err != nil {
		return nil, err
	}
	if err = readRecord(ctx, bucket, claimKey, &l.claim); errors.Is(err, fs.ErrNotExist) {
		err = l.claimStore(ctx)
	}
	if err != nil {
		return nil, err
	}
	if settings.Shards != 0 && settings.Shards != l.claim.Shards {
		return nil, fmt.Errorf("%w: the store %s has %d shards, not %d; change that with 'fleetprof store move'", ErrRefused, bucket.Location(""), l.claim.Shards, settings.Shards)
	}
	return l, l.Repair(ctx)
}

// Attach is like [Open], but creates nothing.
func Attach(ctx context.Context, conn *nats.Conn, bucket store.Bucket) (*Ledger, error) {
	l, err := newLedger(conn, bucket, Settings{})
	if err != nil {
		return nil, err
	}
	if err = readRecord(ctx, bucket, claimKey, &l.claim); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", bucket.Location(""), ErrUnused)
	}
	if err != nil {
		return nil, err
	}
	return l, l.checkCluster(ctx)
}

// CheckEmbedded fails unless a store belongs to an embedded NATS. It needs no NATS.
func CheckEmbedded(ctx context.Context, bucket store.Bucket) error {
	var c claim
	switch err := readRecord(ctx, bucket, claimKey, &c); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w", bucket.Location(""), ErrUnused)
	case err != nil:
		return fmt.Errorf("the store %s cannot be used: %w", bucket.Location(""), err)
	case c.Cluster != embeddedCluster:
		return fmt.Errorf("%w: the store %s belongs to %s; give that with --nats, as to 'fleetprof send', or see 'fleetprof store move --help'", ErrRefused, bucket.Location(""), c)
	}
	return nil
}

// Shards returns the number of shards.
func (l *Ledger) Shards() int { return l.claim.Shards }

// Embedded reports whether the NATS is the store's own, which has one worker.
func (l *Ledger) Embedded() bool { return l.claim.Cluster == embeddedCluster }

// Replicas returns the number of copies that the streams have.
func (l *Ledger) Replicas() int { return l.settings.Replicas }

// JetStream returns the ledger's NATS.
func (l *Ledger) JetStream() jetstream.JetStream { return l.js }

func (l *Ledger) newClaim() claim {
	if l.settings.Embedded {
		return claim{Version: formatVersion, Cluster: embeddedCluster, Shards: max(l.settings.Shards, 1)}
	}
	return claim{formatVersion, rand.Text(), max(l.settings.Shards, 1), bus.Redact(l.js.Conn().ConnectedUrl())}
}

// claimStore ties a new store to the NATS. Of workers that start together, the one that creates the heads names the cluster.
func (l *Ledger) claimStore(ctx context.Context) error {
	l.claim = l.newClaim()
	heads, err := l.EnsureStream(ctx, l.headsConfig())
	if err != nil {
		return err
	}
	if heads.CachedInfo().State.Msgs == 0 {
		l.claim.Cluster = heads.CachedInfo().Config.Metadata["fleetprof.cluster"]
		l.claim.Shards, _ = strconv.Atoi(heads.CachedInfo().Config.Metadata["fleetprof.shards"])
		if err := l.bucket.Create(ctx, claimKey, encodeRecord(l.claim)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	l.claim = claim{}
	if err = readRecord(ctx, l.bucket, claimKey, &l.claim); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: this NATS already serves another store than %s; give that store, or use another NATS account", ErrRefused, l.bucket.Location(""))
	}
	return err
}

// CheckStore fails unless the store is there and still belongs to this NATS.
func (l *Ledger) CheckStore(ctx context.Context) error {
	var now claim
	if err := readRecord(ctx, l.bucket, claimKey, &now); err != nil {
		return err
	}
	if now != l.claim {
		return fmt.Errorf("%w: the store %s has been moved to %s", ErrRefused, l.bucket.Location(""), now)
	}
	return nil
}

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
		if stream.CachedInfo().Config.Metadata["fleetprof.cluster"] == l.claim.Cluster {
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
