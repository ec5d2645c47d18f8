package ledger

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// forgetAfter is how long a silent producer stays in the manifest. Producers give up on a batch well before.
	forgetAfter = 7 * 24 * time.Hour
	// fileIdleAfter is when the mark of a file that was not sent to its end moves out of the manifest.
	fileIdleAfter = time.Hour
	// maxHoles bounds a mark. The oldest holes close first.
	maxHoles = 256
)

// Mark says which ordinals of a producer have been taken.
type Mark struct {
	// Next is the ordinal after the highest.
	Next uint64 `json:"next"`
	// Holes are the ranges below Next that are still open, in rising order. A replayed batch fills its own.
	Holes []Range `json:"holes,omitempty"`
	// Seen is when the latest batch reached the stream, in seconds since 1970.
	Seen int64 `json:"seen"`
	// Date is set for a file: the latest date among its samples.
	Date string `json:"date,omitempty"`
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

// seenRecord is the mark of a file, kept as _seen/PRODUCER/COMMIT-DATE. The latest commit's holds.
type seenRecord struct {
	Version int `json:"version"`
	Mark
}

// SeenDate returns the date with whose data an object of [SeenFolder] may be deleted.
func SeenDate(key string) string {
	_, date, _ := strings.Cut(path.Base(key), "-")
	return date
}

// Mark returns a producer's mark, to be changed in place. producer is in hexadecimal.
func (c *Commit) Mark(ctx context.Context, producer string, fromFile bool) (*Mark, error) {
	if mark := c.Producers[producer]; mark != nil {
		return mark, nil
	}
	var record seenRecord
	if fromFile {
		bucket := c.shard.ledger.bucket
		objects, err := store.All(ctx, bucket, SeenFolder+producer+"/")
		if err != nil {
			return nil, err
		}
		if len(objects) == 0 {
			err = c.shard.ledger.CheckStore(ctx) // A store that is not mounted looks empty too.
		} else {
			latest := slices.MaxFunc(objects, func(a, b store.Info) int { return strings.Compare(a.Key, b.Key) })
			err = readRecord(ctx, bucket, latest.Key, &record)
		}
		if err != nil {
			return nil, err
		}
	}
	c.Producers[producer] = &record.Mark
	return &record.Mark, nil
}

// retireMarks keeps the manifest small. Idleness is measured in the stream's time, so a backlog forgets no one.
func (c *Commit) retireMarks(ctx context.Context) error {
	var now int64
	for _, mark := range c.Producers {
		now = max(now, mark.Seen)
	}
	for producer, mark := range c.Producers {
		idle := time.Duration(now-mark.Seen) * time.Second
		switch {
		case mark.Date != "" && (mark.Ended || idle > fileIdleAfter):
			key := fmt.Sprintf("%s%s/%012d-%s", SeenFolder, producer, c.Number, mark.Date)
			if err := c.Put(ctx, key, encodeRecord(seenRecord{formatVersion, *mark})); err != nil {
				return err
			}
			delete(c.Producers, producer)
		case idle > forgetAfter:
			delete(c.Producers, producer)
		}
	}
	return nil
}
