package ledger

import (
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// How many of the newest dates are searched for a shard's files. A start looks at few, since a store may have millions.
const recentDates, allDates = 2, math.MaxInt

// numberIn reads the number from a name like SHARD-NUMBER-ATTEMPT.parquet or SHARD-NUMBER.batch, if it is this shard's.
func (s shard) numberIn(key string) (uint64, bool) {
	rest, ours := strings.CutPrefix(path.Base(key), strconv.Itoa(s.index)+"-")
	digits, _, _ := strings.Cut(strings.TrimSuffix(rest, path.Ext(rest)), "-")
	number, err := strconv.ParseUint(digits, 10, 63)
	return number, ours && err == nil
}

// highestStored returns the latest commit of the shard that has samples under so many of the newest dates.
func (s shard) highestStored(ctx context.Context, newest int) (highest uint64, err error) {
	dates, err := s.ledger.bucket.Folders(ctx, samplesFolder)
	if err != nil {
		return 0, err
	}
	for _, date := range dates[max(0, len(dates)-newest):] {
		files, err := store.All(ctx, s.ledger.bucket, samplesFolder+date+"/")
		if err != nil {
			return 0, err
		}
		for _, file := range files {
			if number, ours := s.numberIn(file.Key); ours {
				highest = max(highest, number)
			}
		}
	}
	return highest, nil
}

// rebuild makes up for a manifest that has no sound copy, from an earlier one, the head and the store's folders. It changes none of them.
func (s shard) rebuild(ctx context.Context, at *position, stream jetstream.Stream) error {
	info, m := stream.CachedInfo(), at.manifest
	stored, err := s.highestStored(ctx, allDates)
	if err != nil {
		return err
	}
	// A manifest moves into place before its files do.
	placed := stored > m.Number || slices.ContainsFunc(at.commits, func(object store.Info) bool { return commitNumber(object.Key) > m.Number })
	found := incident.Incident{
		Kind: KindFile, Subject: s.manifestKey(at.head.Number),
		Cause:  fmt.Sprintf("%v, and it has no sound copy, so shard %d goes on from the manifest of commit %d", at.missing, s.index, m.Number),
		Remedy: "Its batches were still queued, and are counted from there.",
	}
	if placed || m.Number+1 != at.head.Number || !holdsAllAfter(info, m, at.head.Progress) {
		found.Remedy = "The stored samples are kept. What a running producer sent between the two commits counts twice if it is sent again."
		if err := s.dropRetiredMarks(ctx, m); err != nil {
			return err
		}
		if err := s.relistPacks(ctx, m); err != nil {
			return err
		}
		if err := s.relistParked(ctx, m); err != nil {
			return err
		}
		if at.head.Progress != nil {
			countedSince := at.head.Progress.Totals.Counted - m.Totals.Counted
			m.Progress = *at.head.Progress
			if countedSince > 0 && stored <= m.Number {
				rolledUp, err := hasOnlyRollUps(ctx, s.ledger.bucket)
				if err != nil {
					return err
				}
				found.Remedy = fmt.Sprintf("No minute file holds the %d batches counted since. Unless a roll-up does, they are gone; send those files again.", countedSince)
				if !rolledUp { // The whole store is an older copy.
					m.Totals.Counted -= countedSince
				}
			}
			m.Totals.Lost += max(0, m.unaccounted())
		} else if m.Origin == 0 || m.Origin == info.Config.FirstSeq {
			// What the stream lacks was purged by the commits that are missing.
			m.moveTo(info.Config.FirstSeq)
			m.Last = max(m.Last, firstHeld(info)-1)
		}
		if open := m.unaccounted(); open > 0 {
			m.Totals.Counted += open
		} else {
			m.Base -= uint64(-open)
		}
	}
	m.Number = max(at.head.Number, stored)
	at.incidents = append(at.incidents, found)
	return nil
}

// hasOnlyRollUps reports whether some date has a roll-up, and has lost its minute files to retention.
func hasOnlyRollUps(ctx context.Context, bucket store.Bucket) (bool, error) {
	dates, err := bucket.Folders(ctx, dailyFolder)
	for _, date := range dates {
		if files, err := store.All(ctx, bucket, samplesFolder+date+"/"); err != nil || len(files) == 0 {
			return true, err
		}
	}
	return false, err
}

// dropRetiredMarks lets the marks of files that later commits have stored take the place of m's own.
func (s shard) dropRetiredMarks(ctx context.Context, m *Manifest) error {
	for producer, mark := range m.Producers {
		if mark.Date == "" {
			continue
		}
		key, err := latestSeen(ctx, s.ledger.bucket, producer)
		if err != nil {
			return err
		}
		if seenNumber(key) > max(m.Number, mark.Stored) {
			delete(m.Producers, producer)
		}
	}
	return nil
}

// relistParked makes m list the shard's batches in [ParkedFolder]. Later commits have deleted those that they counted.
func (s shard) relistParked(ctx context.Context, m *Manifest) error {
	objects, err := store.All(ctx, s.ledger.bucket, ParkedFolder)
	if err != nil {
		return err
	}
	known := map[string]Parked{}
	for _, parked := range m.Parked {
		known[parked.Key] = parked
	}
	m.Parked = nil
	for _, object := range objects {
		sequence, ours := s.numberIn(object.Key)
		if !ours {
			continue
		}
		parked, listed := known[object.Key]
		if !listed {
			data, err := store.Read(ctx, s.ledger.bucket, object.Key)
			if err != nil {
				return err
			}
			parked = Parked{Key: object.Key, Sequence: sequence, Arrived: object.Modified.UTC(), Since: object.Modified.UTC()}
			if b, err := batch.Decode(data); err == nil { // Otherwise it is set aside when it is released.
				parked.Taken = TakenBy(b, 0)
				for _, binary := range b.Binaries {
					if binary.GetUploading() && binary.BuildId != "" {
						parked.BuildIDs = append(parked.BuildIDs, binary.BuildId)
					}
				}
			}
		}
		m.Parked = append(m.Parked, parked)
	}
	return nil
}
