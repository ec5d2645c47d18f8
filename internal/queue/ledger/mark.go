package ledger

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// forgetAfter is how long a silent producer is remembered. Producers give up on a batch well before.
	forgetAfter = 7 * 24 * time.Hour
	// idleAfter is when the mark of a running producer, or of a file that was not sent to its end, moves out of the manifest.
	idleAfter = time.Hour
	// maxHoles bounds a mark. The oldest holes close first.
	maxHoles = 256
)

// Mark is a producer's high-water mark, by which duplicates are dropped. A producer numbers
// its samples with ordinals, and the mark says which of those have been accepted.
type Mark struct {
	// Next is the ordinal after the highest.
	Next uint64 `json:"next"`
	// Holes are the ranges below Next that are still open, in rising order. A replayed batch fills its own.
	Holes []Range `json:"holes,omitempty"`
	// Seen is when the latest batch reached the stream, in seconds since 1970.
	Seen int64 `json:"seen"`
	// Date is set for a file: the latest date among its samples.
	Date string `json:"date,omitempty"`
	// Stored is the number under which the mark of a file was last stored in [SeenFolder].
	Stored uint64 `json:"stored,omitempty"`
	// Running says that the producer has sent new samples in more than one commit, as an agent does and an idempotency key does not.
	Running bool `json:"running,omitempty"`
	// Ended says that the producer has sent its last batch.
	Ended bool `json:"-"`
}

// Range holds the ordinals from its first element up to, but not including, its second.
type Range [2]uint64

// Taken names ordinals that a batch took.
type Taken struct {
	Producer string `json:"producer"`
	FromFile bool   `json:"from_file,omitempty"`
	Ordinals Range  `json:"ordinals"`
}

// TakenBy returns the ordinals of a batch, without the first skip.
func TakenBy(b *batch.Batch, skip int) Taken {
	return Taken{
		Producer: hex.EncodeToString(b.Producer), FromFile: b.FromFile,
		Ordinals: Range{b.FirstOrdinal + uint64(skip), b.FirstOrdinal + uint64(b.Len())},
	}
}

// Take claims the ordinals of a batch, and returns how many at its start were taken before.
func (m *Mark) Take(first uint64, count int) (skip int) {
	end := first + uint64(count)
	if end > m.Next {
		if first > m.Next {
			m.Reopen(Range{m.Next, first})
		}
		skip = int(max(m.Next, first) - first)
		m.Next = end
		return skip
	}
	for i, hole := range m.Holes {
		if hole[0] < end && end <= hole[1] {
			from := max(first, hole[0])
			m.Holes = slices.Delete(m.Holes, i, i+1)
			m.Reopen(Range{hole[0], from})
			m.Reopen(Range{end, hole[1]})
			return int(from - first)
		}
	}
	return count
}

// Reopen gives back ordinals that were taken but could not be counted.
func (m *Mark) Reopen(hole Range) {
	if hole[0] >= hole[1] {
		return
	}
	i := 0
	for i < len(m.Holes) && m.Holes[i][1] < hole[0] {
		i++
	}
	j := i
	for ; j < len(m.Holes) && m.Holes[j][0] <= hole[1]; j++ {
		hole = Range{min(hole[0], m.Holes[j][0]), max(hole[1], m.Holes[j][1])}
	}
	m.Holes = slices.Replace(m.Holes, i, j, hole)
	m.Holes = m.Holes[max(0, len(m.Holes)-maxHoles):]
}

// seenRecord is the mark of a file, kept as _seen/PRODUCER/COMMIT-DATE. The one of the latest commit is valid.
type seenRecord struct {
	Version int `json:"version"`
	Mark
}

// SeenDate returns the date with whose data an object of [SeenFolder] may be deleted.
func SeenDate(key string) string {
	_, date, _ := strings.Cut(path.Base(key), "-")
	return date
}

// seenNumber returns the number in the key of a mark, or 0.
func seenNumber(key string) uint64 {
	digits, _, _ := strings.Cut(path.Base(key), "-")
	number, _ := strconv.ParseUint(digits, 10, 63)
	return number
}

// latestSeen returns the key of a file's mark, or "" if it has none.
func latestSeen(ctx context.Context, bucket store.Bucket, producer string) (latest string, err error) {
	objects, err := store.All(ctx, bucket, SeenFolder+producer+"/")
	for _, object := range objects {
		if seenNumber(object.Key) > 0 {
			latest = max(latest, object.Key)
		}
	}
	return latest, err
}

// DamagedMarkError means that nothing tells which samples of a file have been counted.
type DamagedMarkError struct {
	Key   string
	cause error
}

func (e *DamagedMarkError) Error() string { return e.cause.Error() }

// Mark returns a producer's mark, to be changed in place. producer is in hexadecimal.
// Any error but a [DamagedMarkError] is transient.
func (c *Commit) Mark(ctx context.Context, producer string, fromFile bool) (*Mark, error) {
	if mark := c.Producers[producer]; mark != nil {
		c.noteStart(producer, mark)
		return mark, nil
	}
	if mark, err := c.unpack(ctx, producer); err != nil {
		return nil, err
	} else if mark != nil {
		c.Producers[producer] = mark
		c.noteStart(producer, mark)
		return mark, nil
	}
	var record seenRecord
	if fromFile {
		bucket := c.shard.ledger.bucket
		key, err := latestSeen(ctx, bucket, producer)
		if err != nil {
			return nil, err
		}
		if key == "" {
			err = c.shard.ledger.CheckStore(ctx) // A store that is not mounted looks empty too.
		} else if err = readRecord(ctx, bucket, key, &record); errors.Is(err, ErrDamaged) {
			err = &DamagedMarkError{key, err}
		}
		if err != nil {
			return nil, err
		}
		record.Stored = seenNumber(key)
	}
	c.Producers[producer] = &record.Mark
	c.noteStart(producer, &record.Mark)
	return &record.Mark, nil
}

func (c *Commit) noteStart(producer string, mark *Mark) {
	if _, noted := c.startedAt[producer]; !noted {
		c.startedAt[producer] = mark.Next
	}
}

// retireMarks keeps the manifest small. Idleness is measured in the stream's time, so a backlog expires no producer's mark.
func (c *Commit) retireMarks(ctx context.Context) error {
	now := c.streamTime()
	for producer, mark := range c.Producers {
		if start := c.startedAt[producer]; start > 0 && mark.Next > start && mark.Date == "" {
			mark.Running = true
		}
		idle := time.Duration(now-mark.Seen) * time.Second
		switch {
		case mark.Date != "" && (mark.Ended || idle > idleAfter):
			// The numbers of commits start over if the manifests are lost, but a mark's must rise.
			key := fmt.Sprintf("%s%s/%012d-%s", SeenFolder, producer, max(c.Number, mark.Stored+1), mark.Date)
			if err := c.Put(ctx, key, encodeRecord(seenRecord{formatVersion, *mark})); err != nil {
				return err
			}
			delete(c.Producers, producer)
		case idle > forgetAfter:
			delete(c.Producers, producer)
		}
	}
	return c.packIdleMarks(ctx, now)
}
