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

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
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
	// Incidents are reported if the commit wins.
	Incidents []incident.Incident

	shard   shard
	head    head
	staging sync.Mutex

	// startedAt holds where the marks that this commit has used stood before it.
	startedAt map[string]uint64
	// indexes are those of Packs, once a mark has been looked for there. began is the stream's time then.
	indexes []*packIndex
	began   int64
}

// Begin finishes whatever the latest commit of a shard left undone, and starts the next.
// If that has [Commit.Incidents], it must be made even if no batch comes.
func (l *Ledger) Begin(ctx context.Context, index int) (*Commit, error) {
	s := shard{l, index}
	at, stream, err := s.locateWithStream(ctx)
	if err != nil {
		return nil, err
	}
	if at.adopt {
		if err := s.swapHead(ctx, &at.head); err != nil {
			return nil, err
		}
	}
	if !at.done {
		if err := s.finish(ctx, at, stream); err != nil {
			return nil, fmt.Errorf("finishing commit %d: %w", at.head.Number, err)
		}
	}
	if err := s.align(ctx, at, stream); err != nil {
		return nil, err
	}
	if len(at.incidents) == 0 { // Otherwise the next worker must find all as this one did, until a commit has dealt with it.
		if err := purge(ctx, stream, at.manifest); err != nil {
			return nil, err
		}
		if err := s.tidy(ctx, at); err != nil {
			return nil, err
		}
	}
	_ = l.js.Conn().Publish(s.subject(bus.Settled), nil) // Waiters also poll, so it may be lost.

	c := &Commit{Manifest: *at.manifest, Stream: stream, shard: s, head: at.head, startedAt: map[string]uint64{}}
	c.Number, c.Attempt = c.Number+1, rand.Text()[:12]
	c.Files, c.Deletes, c.Summaries = nil, nil, map[string]Summary{}
	for _, found := range at.incidents {
		c.Report(found)
	}
	return c, nil
}

// locateWithStream finds the latest commit, rebuilt if need be, and the shard's stream as it was after that.
func (s shard) locateWithStream(ctx context.Context) (*position, jetstream.Stream, error) {
	at, err := s.locate(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := s.ledger.js.Stream(ctx, batchStream(s.index))
	if err == nil && at.missing != nil {
		err = s.rebuild(ctx, at, stream)
	}
	return at, stream, err
}

// purge removes from the stream what m accounts for.
func purge(ctx context.Context, stream jetstream.Stream, m *Manifest) error {
	if firstHeld(stream.CachedInfo()) > m.Last {
		return nil
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(m.Last+1))
}

// Name is the base name of the commit's files. Commit numbers repeat if the manifests are lost, so it
// includes the random attempt ID: no file is replaced, and no roll-up mistakes a new file for one that it holds.
func (c *Commit) Name() string { return fmt.Sprintf("%d-%d-%s", c.shard.index, c.Number, c.Attempt) }

// Stage writes an object that will appear under key if the commit wins. batches is how many have samples in it.
// After an error the commit must be dropped.
func (c *Commit) Stage(ctx context.Context, key string, batches int64, fill func(io.Writer) error) error {
	c.staging.Lock()
	part := strconv.Itoa(len(c.Files))
	c.Files = append(c.Files, key)
	c.staging.Unlock()
	return c.shard.ledger.bucket.Write(ctx, c.stagedKey(part), func(w io.Writer) error {
		summary := &Summary{Batches: batches}
		err := fill(io.MultiWriter(w, summary))
		c.staging.Lock()
		defer c.staging.Unlock()
		c.Summaries[key] = *summary
		return err
	})
}

// Put is Stage for data at hand.
func (c *Commit) Put(ctx context.Context, key string, data []byte) error {
	return c.Stage(ctx, key, 0, func(w io.Writer) error {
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

// CrashRecord returns what the head says about workers that started on this commit and did not finish it.
func (c *Commit) CrashRecord() CrashRecord { return c.head.CrashRecord }

// SetCrashRecord records in the head what the next worker should know if this one dies.
func (c *Commit) SetCrashRecord(ctx context.Context, trouble CrashRecord) error {
	c.head.CrashRecord = trouble
	return c.shard.swapHead(ctx, &c.head)
}

// Finish commits. The files appear with the next [Ledger.Begin], whoever calls it.
// Whatever the result, the commit must be dropped: after an error it may have won or not.
func (c *Commit) Finish(ctx context.Context) error {
	if err := c.seal(ctx); err != nil {
		c.Abandon(ctx)
		return err
	}
	next := &head{Number: c.Number, Attempt: c.Attempt, Progress: &c.Progress, revision: c.head.revision}
	if err := c.shard.swapHead(ctx, next); err != nil {
		return err
	}
	c.shard.ledger.unpromoted.Store(c.Attempt, true)
	for _, found := range c.Incidents {
		report(ctx, c.shard.ledger.bucket, found)
	}
	return nil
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
	manifest := encodeRecord(&c.Manifest)
	for _, part := range []string{donePart, manifestPart} {
		if err := store.Put(ctx, bucket, c.stagedKey(part), manifest); err != nil {
			return err
		}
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
