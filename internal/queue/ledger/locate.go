package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// position is a shard's latest commit.
type position struct {
	head     head
	manifest *Manifest
	// adopt is set if the head is absent or behind the store, as on a new NATS.
	adopt   bool
	done    bool
	commits []store.Info
	// missing says why the commit has no sound manifest. An earlier one then stands in, until [shard.rebuild].
	missing error
	// incidents are what was found wrong on the way. They call for a commit.
	incidents []incident.Incident
}

// locate finds the latest commit, and changes nothing.
func (s shard) locate(ctx context.Context) (*position, error) {
	h, err := s.readHead(ctx)
	if err != nil {
		return nil, err
	}
	var stored uint64
	if h.revision == 0 { // Without a head, only the tables can show that the manifests are out of date.
		if stored, err = s.highestStored(ctx, recentDates); err != nil {
			return nil, err
		}
	}
	return s.locateFrom(ctx, h, stored)
}

// locateFrom starts from a head, and from a commit that is known to have been made.
func (s shard) locateFrom(ctx context.Context, h head, known uint64) (*position, error) {
	at, err := s.readPosition(ctx, h, known)
	if err != nil || at.missing == nil && len(at.incidents) == 0 {
		return at, err
	}
	// A store that is not mounted, or a commit that overtakes this reader, looks like a loss for a moment.
	if err := s.ledger.CheckStore(ctx); err != nil {
		return nil, err
	}
	if at, err = s.readPosition(ctx, h, known); err != nil || at.missing == nil {
		return at, err
	}
	if at.manifest, err = s.manifestBefore(ctx, at); err != nil {
		return nil, err
	}
	at.done = true
	return at, s.ledger.CheckStore(ctx)
}

func (s shard) readPosition(ctx context.Context, h head, known uint64) (at *position, err error) {
	bucket := s.ledger.bucket
	at = &position{head: h, manifest: newManifest(), adopt: h.revision == 0}
	if at.commits, err = store.All(ctx, bucket, s.folder(commitsFolder)); err != nil {
		return nil, err
	}
	for _, object := range at.commits {
		known = max(known, commitNumber(object.Key))
	}
	if known > h.Number {
		at.head, at.adopt = head{Number: known, revision: h.revision}, true
	}
	number := at.head.Number
	if number == 0 {
		at.done = true
		return at, s.ledger.CheckStore(ctx)
	}
	at.done = slices.ContainsFunc(at.commits, func(object store.Info) bool { return object.Key == s.doneKey(number) })

	stagedAs := at.head.Attempt
	if at.done {
		stagedAs = ""
	}
	m, readErr, err := s.readManifest(ctx, number, stagedAs)
	switch {
	case err != nil:
		return nil, fmt.Errorf("commit %d of shard %d: %w", number, s.index, err)
	case m == nil:
		at.missing = readErr
		return at, nil
	case at.head.Attempt != "" && m.Attempt != at.head.Attempt:
		return nil, fmt.Errorf("%w: %s is not the commit that NATS names; see 'fleetprof store move --help'", ErrRefused, bucket.Location(s.manifestKey(number)))
	case readErr != nil:
		at.incidents = append(at.incidents, copyUsed(s.manifestKey(number), readErr))
	}
	progress := m.Progress
	at.manifest, at.head.Attempt, at.head.Progress = m, m.Attempt, &progress
	return at, nil
}

func copyUsed(key string, readErr error) incident.Incident {
	return incident.Incident{Kind: KindFile, Subject: key, Cause: readErr.Error(), Remedy: "The manifest's other copy was used, and no sample is affected."}
}

// readManifest returns a sound copy of a commit's manifest, or nil. readErr says what is wrong with the first copy.
// attempt is empty unless the copies may still be staged.
func (s shard) readManifest(ctx context.Context, number uint64, attempt string) (m *Manifest, readErr, err error) {
	read := func(key string) (*Manifest, error) {
		m := newManifest()
		err := readRecord(ctx, s.ledger.bucket, key, m)
		if err == nil && !m.describes(number) {
			err = fmt.Errorf("%s %w: it is not the manifest of commit %d", s.ledger.bucket.Location(key), ErrDamaged, number)
		}
		return m, err
	}
	for _, at := range [][2]string{{manifestPart, s.manifestKey(number)}, {donePart, s.doneKey(number)}} {
		// A copy moves from the first key to the second, so this order cannot miss it.
		if err = fs.ErrNotExist; attempt != "" {
			m, err = read(s.stagedKey(number, attempt, at[0]))
		}
		if errors.Is(err, fs.ErrNotExist) {
			if m, err = read(at[1]); errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("%s: %w", s.ledger.bucket.Location(at[1]), fs.ErrNotExist)
			}
		}
		if !lostOrDamaged(err) {
			return m, readErr, err
		}
		if readErr == nil {
			readErr = err
		}
	}
	return nil, readErr, nil
}

// manifestBefore returns the newest sound manifest before a position's, or an empty one.
func (s shard) manifestBefore(ctx context.Context, at *position) (*Manifest, error) {
	var numbers []uint64
	for _, object := range at.commits {
		if number := commitNumber(object.Key); number > 0 && number < at.head.Number {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range slices.Backward(slices.Compact(numbers)) {
		if m, _, err := s.readManifest(ctx, number, ""); m != nil || err != nil {
			return m, err
		}
	}
	return newManifest(), nil
}

// storeHasHead reports whether the commit that NATS names was made on this store.
func (s shard) storeHasHead(ctx context.Context) (bool, error) {
	h, err := s.readHead(ctx)
	if err != nil || h.Attempt == "" {
		return false, err
	}
	m, _, err := s.readManifest(ctx, h.Number, h.Attempt)
	return err == nil && m != nil && m.Attempt == h.Attempt, err
}
