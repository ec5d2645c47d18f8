package ledger

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// The parts of a commit beside its files. Both hold the manifest.
const manifestPart, donePart = "manifest", "done"

// promote moves a commit's files into place, the manifest first.
// If some are left out, the commit is not marked done, so every worker sees the loss until one has committed a record of it.
func (s shard) promote(ctx context.Context, m *Manifest, leaveOut map[string]error) error {
	bucket := s.ledger.bucket
	move := func(part, key string) error {
		err := bucket.Move(ctx, s.stagedKey(m.Number, m.Attempt, part), key)
		if errors.Is(err, fs.ErrNotExist) {
			_, err = bucket.Stat(ctx, key) // Someone else has moved it.
		}
		return err
	}
	if err := move(manifestPart, s.manifestKey(m.Number)); err != nil {
		return err
	}
	// Files are staged in any order. A fixed one here makes a failure repeatable.
	for _, key := range slices.Sorted(slices.Values(m.Files)) {
		if leaveOut[key] != nil {
			continue
		}
		if err := move(strconv.Itoa(slices.Index(m.Files, key)), key); err != nil {
			return err
		}
	}
	for _, key := range m.Deletes {
		if err := bucket.Delete(ctx, key); err != nil {
			return err
		}
	}
	if len(leaveOut) > 0 {
		return nil
	}
	return move(donePart, s.doneKey(m.Number))
}

// inspection is the state of a commit that is not done.
type inspection struct {
	// bad holds the lost and damaged files, by their final key.
	bad map[string]error
	// placed are the files that have been moved.
	placed []string
}

// inspect checks the files of a commit that has waited in the store. It stages again a copy of the manifest that is lost.
func (s shard) inspect(ctx context.Context, at *position) (found inspection, err error) {
	bucket, m := s.ledger.bucket, at.manifest
	// A file moves from the first key to the second, so this order cannot miss it.
	check := func(part, key string, want *Summary) error {
		staged := s.stagedKey(m.Number, m.Attempt, part)
		err := verify(ctx, bucket, staged, want)
		if !lostOrDamaged(err) {
			return err
		}
		if _, absent := bucket.Stat(ctx, key); !errors.Is(absent, fs.ErrNotExist) {
			found.placed = append(found.placed, key)
			return absent
		}
		if errors.Is(err, fs.ErrNotExist) {
			if err := errors.Join(s.ledger.ConfirmLost(ctx, staged), s.ledger.ConfirmLost(ctx, key)); err != nil {
				return err
			}
			err = fmt.Errorf("%s is missing", bucket.Location(staged))
		}
		found.bad[key] = err
		return nil
	}
	found.bad = map[string]error{}
	for part, key := range map[string]string{manifestPart: s.manifestKey(m.Number), donePart: s.doneKey(m.Number)} {
		if err := check(part, key, nil); err != nil {
			return found, err
		}
		if cause := found.bad[key]; cause != nil {
			if err := store.Put(ctx, bucket, s.stagedKey(m.Number, m.Attempt, part), encodeRecord(m)); err != nil {
				return found, err
			}
			delete(found.bad, key)
			at.incidents = append(at.incidents, copyUsed(key, cause))
		}
	}
	found.placed = nil
	for i, key := range m.Files {
		want := new(m.Summaries[key])
		if want.Bytes == 0 && IsRejected(key) { // An empty message is set aside as it came.
			want = nil
		}
		if err := check(strconv.Itoa(i), key, want); err != nil {
			return found, err
		}
	}
	return found, nil
}

// verify compares a file with its summary. With a nil one it need only exist, and with a zero one not be empty.
func verify(ctx context.Context, bucket store.Bucket, key string, want *Summary) error {
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	switch size := object.Size(); {
	case want == nil:
		return nil
	case want.Bytes == 0: // Its size was not recorded.
		if size == 0 {
			return fmt.Errorf("%s %w: it is empty", bucket.Location(key), ErrDamaged)
		}
		return nil
	case size != want.Bytes:
		return fmt.Errorf("%s %w: it has %d bytes, not %d", bucket.Location(key), ErrDamaged, size, want.Bytes)
	}
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, io.NewSectionReader(object, 0, want.Bytes), want.Bytes); err != nil {
		return err
	}
	if sum.Sum32() != want.CRC32 {
		return fmt.Errorf("%s %w: its checksum is wrong", bucket.Location(key), ErrDamaged)
	}
	return nil
}

func holdsSamples(key string) bool { return strings.HasPrefix(key, samplesFolder) }

// finish moves into place what the latest commit has staged. If some of that is lost or damaged, the
// commit is made again from the stream, or where that is too late, only those files are given up.
func (s shard) finish(ctx context.Context, at *position, stream jetstream.Stream) error {
	m := at.manifest
	if _, justStaged := s.ledger.unpromoted.LoadAndDelete(m.Attempt); justStaged && s.promote(ctx, m, nil) == nil {
		return nil
	}
	found, err := s.inspect(ctx, at)
	if err != nil {
		return err
	}
	if len(found.bad) == 0 {
		return s.promote(ctx, m, nil)
	}
	// Another process may have finished the commit meanwhile, and retention then deleted a file. That moves no head.
	if _, err := s.ledger.bucket.Stat(ctx, s.doneKey(m.Number)); err == nil {
		return ErrConflict
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// To a worker that has been overtaken, files seem lost that later commits have deleted.
	if err := s.swapHead(ctx, &at.head); err != nil {
		return err
	}
	at.adopt = false
	previous, err := s.manifestBefore(ctx, at)
	if err != nil {
		return err
	}
	remedy := "Its batches were still queued, and are counted from there."
	samplesVisible := slices.ContainsFunc(found.placed, holdsSamples)
	canRedo := previous.Number == m.Number-1 && !samplesVisible && holdsAllAfter(stream.CachedInfo(), previous, &m.Progress)
	if canRedo {
		previous.Number, at.manifest = m.Number, previous
		err = s.withdraw(ctx, m, found.placed)
	} else {
		remedy = "The commit's other files are in place. Batches whose samples this one held count as lost."
		for key := range found.bad {
			lost := min(m.Summaries[key].Batches, m.Totals.Counted)
			if holdsSamples(key) && m.Summaries == nil {
				lost = max(0, m.Totals.Counted-previous.Totals.Counted)
			}
			m.Totals.Counted, m.Totals.Lost = m.Totals.Counted-lost, m.Totals.Lost+lost
		}
		err = s.promote(ctx, m, found.bad)
	}
	for key, cause := range found.bad {
		at.incidents = append(at.incidents, incident.Incident{Kind: KindFile, Subject: key, Cause: fmt.Sprintf("%v, and was to become %s", cause, key), Remedy: remedy})
	}
	return err
}

// withdraw deletes the files of a commit none of whose samples are in place.
func (s shard) withdraw(ctx context.Context, m *Manifest, placed []string) error {
	var keys []string
	for i := range m.Files {
		keys = append(keys, s.stagedKey(m.Number, m.Attempt, strconv.Itoa(i)))
	}
	for _, key := range append(keys, placed...) {
		if err := s.ledger.bucket.Delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// Settle moves into place the rest of any commit that has some of its files there, since its recovery would
// miss one that was deleted. It needs no NATS, and leaves to the shard's worker what damage or a full disk prevents.
func Settle(ctx context.Context, bucket store.Bucket) error {
	shards, err := shardsWithCommits(ctx, bucket)
	if err != nil || shards == 0 {
		return err
	}
	l := &Ledger{bucket: bucket}
	if l.claim, err = readClaim(ctx, bucket); err != nil {
		return err
	}
	for index := range shards {
		if _, err := (shard{l, index}).settle(ctx); err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
	}
	return nil
}

// Settle is the function [Settle] for the ledger's store.
func (l *Ledger) Settle(ctx context.Context) error { return Settle(ctx, l.bucket) }

// settle returns the latest commit that the store knows of, which is done unless it has lost a file.
func (s shard) settle(ctx context.Context) (*position, error) {
	at, err := s.locateFrom(ctx, head{}, 0)
	if err != nil || at.done {
		return at, err
	}
	found, err := s.inspect(ctx, at)
	if err != nil || len(found.bad) > 0 {
		return at, err
	}
	at.done = true
	return at, s.promote(ctx, at.manifest, nil)
}
