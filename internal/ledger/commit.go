package ledger

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Bounds on a manifest.
const (
	keptNotices = 10
	keptHours   = 2000
)

// Commit is an attempt at a shard's next commit. Its Manifest starts as the
// last one and is changed in place. Only Stage and Put are safe for concurrent use.
type Commit struct {
	Manifest
	// Stream holds the shard's batches. Those after Last are still to be counted.
	Stream jetstream.Stream

	shard   shard
	head    head
	staging sync.Mutex
}

// Begin finishes whatever the latest commit of a shard left undone, and starts the next.
func (l *Ledger) Begin(ctx context.Context, index int) (*Commit, error) {
	s := shard{l, index}
	at, err := s.locate(ctx)
	if err != nil {
		return nil, err
	}
	if at.adopt {
		if err := s.swapHead(ctx, &at.head); err != nil {
			return nil, err
		}
	}
	if !at.done {
		if err := s.promote(ctx, at.manifest); err != nil {
			return nil, fmt.Errorf("finishing commit %d: %w", at.head.Number, err)
		}
	}
	stream, err := s.purge(ctx, at.manifest)
	if err != nil {
		return nil, err
	}
	if err := s.tidy(ctx, at); err != nil {
		return nil, err
	}
	_ = l.js.Conn().Publish(s.subject(bus.Settled), nil) // Those who wait also ask now and then.

	c := &Commit{Manifest: *at.manifest, Stream: stream, shard: s, head: at.head}
	c.Number, c.Attempt, c.Files, c.Deletes = c.Number+1, rand.Text()[:12], nil, nil
	return c, nil
}

// Settle moves into place the files of any commit that still has some staged.
func (l *Ledger) Settle(ctx context.Context) error {
	for index := range l.claim.Shards {
		s := shard{l, index}
		at, err := s.locate(ctx)
		if err == nil && !at.done {
			err = s.promote(ctx, at.manifest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// purge removes from the stream what m accounts for.
func (s shard) purge(ctx context.Context, m *Manifest) (jetstream.Stream, error) {
	stream, err := s.ledger.js.Stream(ctx, batchStream(s.index))
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	m.moveTo(info.Config.FirstSeq)
	switch {
	case m.Last >= m.Origin && info.State.LastSeq < m.Last:
		return nil, fmt.Errorf("stream %s ends at %d, before the committed %d: NATS has lost data; see 'fleetprof store move --help'", info.Config.Name, info.State.LastSeq, m.Last)
	case info.State.Msgs > 0 && info.State.FirstSeq <= m.Last:
		err = stream.Purge(ctx, jetstream.WithPurgeSequence(m.Last+1))
	}
	return stream, err
}

// Name is unique to the commit, for naming its files.
func (c *Commit) Name() string { return fmt.Sprintf("%d-%d", c.shard.index, c.Number) }

// Stage writes an object that will appear under key if the commit wins. After an error the commit must be dropped.
func (c *Commit) Stage(ctx context.Context, key string, fill func(io.Writer) error) error {
	c.staging.Lock()
	part := strconv.Itoa(len(c.Files))
	c.Files = append(c.Files, key)
	c.staging.Unlock()
	return c.shard.ledger.bucket.Write(ctx, c.stagedKey(part), fill)
}

// Put is Stage for data at hand.
func (c *Commit) Put(ctx context.Context, key string, data []byte) error {
	return c.Stage(ctx, key, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (c *Commit) stagedKey(part string) string { return c.shard.stagedKey(c.Number, c.Attempt, part) }

// Notify records something for an operator to see.
func (c *Commit) Notify(text string) {
	c.Notices = append(c.Notices, Notice{time.Now().UTC(), text})
	c.Notices = c.Notices[max(0, len(c.Notices)-keptNotices):]
}

// Trouble returns what the head says about earlier tries.
func (c *Commit) Trouble() Trouble { return c.head.Trouble }

// SetTrouble records in the head what the next worker should know if this one dies.
func (c *Commit) SetTrouble(ctx context.Context, trouble Trouble) error {
	c.head.Trouble = trouble
	return c.shard.swapHead(ctx, &c.head)
}

// Finish commits. The files appear with the next [Ledger.Begin], whoever calls it.
// Whatever the result, the commit must be dropped: after an error it may have won or not.
func (c *Commit) Finish(ctx context.Context) error {
	if err := c.seal(ctx); err != nil {
		c.Abandon(ctx)
		return err
	}
	return c.shard.swapHead(ctx, &head{Number: c.Number, Attempt: c.Attempt, revision: c.head.revision})
}

// seal stages the manifest, and checks that the store has all that it names.
func (c *Commit) seal(ctx context.Context) error {
	bucket := c.shard.ledger.bucket
	if err := c.retireMarks(ctx); err != nil {
		return err
	}
	if excess := len(c.Hours) - keptHours; excess > 0 {
		oldest := slices.Sorted(maps.Values(c.Hours))[excess]
		maps.DeleteFunc(c.Hours, func(_ int64, number uint64) bool { return number < oldest })
	}
	c.Version, c.Time = formatVersion, time.Now().UTC()
	if err := store.Put(ctx, bucket, c.stagedKey("done"), nil); err != nil {
		return err
	}
	if err := store.Put(ctx, bucket, c.stagedKey("manifest"), encodeRecord(&c.Manifest)); err != nil {
		return err
	}
	if err := c.shard.ledger.CheckStore(ctx); err != nil {
		return err
	}
	staged, err := c.staged(ctx)
	if want := len(c.Files) + 2; err == nil && len(staged) != want {
		return fmt.Errorf("%w, or the store lost files: %d of %d are staged", ErrConflict, len(staged), want)
	}
	return err
}

func (c *Commit) staged(ctx context.Context) ([]store.Info, error) {
	objects, err := store.All(ctx, c.shard.ledger.bucket, c.shard.folder(StagingFolder))
	prefix := fmt.Sprintf("%s%d.%s.", c.shard.folder(StagingFolder), c.Number, c.Attempt)
	return slices.DeleteFunc(objects, func(object store.Info) bool { return !strings.HasPrefix(object.Key, prefix) }), err
}

// Abandon frees the room that an attempt takes, so that retries do not fill a disk.
// It must not be called once Finish has been.
func (c *Commit) Abandon(ctx context.Context) {
	staged, _ := c.staged(ctx)
	for _, object := range staged {
		_ = c.shard.ledger.bucket.Delete(ctx, object.Key) // A later commit deletes what is left.
	}
}
