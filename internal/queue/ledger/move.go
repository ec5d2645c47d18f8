package ledger

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// streamPrefix begins the name of every stream that belongs to a store.
const streamPrefix = "FLEETPROF_"

// Seal stops a NATS from taking batches, if the store holds all that it took. Otherwise it changes nothing.
func (l *Ledger) Seal(ctx context.Context) error {
	err := l.setSubjects(ctx, func(shard int) []string { return []string{fmt.Sprint("fleetprof.sealed.", shard)} })
	if err == nil {
		var status *Status
		if status, err = l.Status(ctx); err == nil && (!status.Drained() || status.Parked > 0) {
			err = fmt.Errorf("the queue is not drained (%d batches queued, %d parked); stop the producers and run 'fleetprof status --wait'", status.Queued, status.Parked)
		}
	}
	if err != nil {
		return errors.Join(err, l.Unseal(ctx))
	}
	return nil
}

// Unseal undoes [Ledger.Seal].
func (l *Ledger) Unseal(ctx context.Context) error {
	return l.setSubjects(ctx, func(shard int) []string { return bus.ShardSubjects(shard, l.claim.Shards) })
}

func (l *Ledger) setSubjects(ctx context.Context, subjects func(shard int) []string) error {
	for shard := range l.claim.Shards {
		stream, err := l.js.Stream(ctx, batchStream(shard))
		if err != nil {
			return err
		}
		config := stream.CachedInfo().Config
		config.Subjects = subjects(shard)
		if _, err := l.js.UpdateStream(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

// DeleteStreams removes the store's queue from its NATS, with whatever is in it.
func (l *Ledger) DeleteStreams(ctx context.Context) error {
	var names []string
	lister := l.js.StreamNames(ctx)
	for name := range lister.Name() {
		if strings.HasPrefix(strings.TrimPrefix(name, "KV_"), streamPrefix) {
			names = append(names, name)
		}
	}
	err := lister.Err()
	for _, name := range names {
		err = errors.Join(err, l.js.DeleteStream(ctx, name))
	}
	return err
}

// Move ties a store to another NATS, or to the same with another number of shards. The old queue must have
// been sealed or given up; old is nil if it is out of reach. If Move fails it may be repeated.
func Move(ctx context.Context, bucket store.Bucket, old *Ledger, conn *nats.Conn, settings Settings) error {
	l, err := newLedger(conn, bucket, settings)
	if err != nil {
		return err
	}
	former, err := readClaim(ctx, bucket)
	if err != nil {
		return err
	}
	// The target may be the old NATS itself, but no other store's.
	sameNATS := false
	if heads, err := l.js.Stream(ctx, headsStream); err == nil {
		if sameNATS = heads.CachedInfo().Config.Metadata[clusterField] == former.Cluster; !sameNATS {
			return fmt.Errorf("%w: the target NATS already serves another store", ErrRefused)
		}
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return explainNATS(err)
	}

	l.settings.Shards = cmp.Or(settings.Shards, former.Shards)
	l.claim = former
	if err := l.reshard(ctx, l.settings.Shards); err != nil {
		return err
	}
	// Once the claim has changed, no worker of the old NATS can commit.
	l.claim = l.newClaim(l.settings.Shards)
	if err := bucket.Delete(ctx, claimCopyKey); err != nil {
		return err
	}
	if err := store.Put(ctx, bucket, claimKey, encodeRecord(l.claim)); err != nil {
		return err
	}
	l.copyClaim(ctx)
	if old != nil {
		err = old.DeleteStreams(ctx)
	}
	if sameNATS && err == nil {
		err = l.DeleteStreams(ctx)
	}
	return errors.Join(err, l.createStreams(ctx))
}

// reshard gives each of a new number of shards a commit that knows every producer.
// Marks that belong to another shard do no harm, and expire.
func (l *Ledger) reshard(ctx context.Context, shards int) error {
	manifests := make([]*Manifest, max(shards, l.claim.Shards))
	marks, highest := map[string]*Mark{}, uint64(0)
	for index := range manifests {
		at, err := shard{l, index}.settle(ctx)
		if err != nil {
			return err
		}
		if (!at.done || at.missing != nil) && shards != l.claim.Shards {
			return fmt.Errorf("the latest commit of shard %d has lost a file; change the number of shards once a worker has made the next", index)
		}
		manifests[index], highest = at.manifest, max(highest, at.manifest.Number)
		if len(at.manifest.Parked) > 0 && shards != l.claim.Shards {
			return fmt.Errorf("shard %d has parked batches; change the number of shards once they are counted", index)
		}
	}
	if shards == l.claim.Shards {
		return nil
	}
	packs := make([][]string, len(manifests))
	for index, m := range manifests {
		var err error
		if packs[index], err = (shard{l, index}).unpackAll(ctx, m); err != nil {
			return err
		}
	}
	// Only the shard that a producer belongs to has its latest mark.
	for index, m := range manifests[:l.claim.Shards] {
		for producer, mark := range m.Producers {
			if id, err := hex.DecodeString(producer); err == nil && bus.ShardOf(id, l.claim.Shards) == index {
				marks[producer] = mark
			}
		}
	}
	for index, m := range manifests[:shards] {
		// Numbers rise over all shards, since the latest number decides among the marks of a file.
		m.Number, m.Attempt, m.Time = highest+1, "moved", time.Now().UTC()
		m.Files, m.Deletes, m.Producers = nil, packs[index], marks
		s := shard{l, index}
		if err := store.Put(ctx, l.bucket, s.stagedKey(m.Number, m.Attempt, donePart), encodeRecord(m)); err != nil {
			return err
		}
		if err := store.Put(ctx, l.bucket, s.manifestKey(m.Number), encodeRecord(m)); err != nil {
			return err
		}
		if err := s.promote(ctx, m, nil); err != nil {
			return err
		}
	}
	return nil
}
