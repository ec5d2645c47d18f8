package ledger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// Every commit reads and writes its manifest whole, and each idempotency key is a producer for a week. So the marks
// of producers that are not running move into packs: files that never change, with one record on each line.
// Of a producer's marks, that in the manifest is valid, and else the last one of the last pack.
const (
	// packAtMarks is how many idle marks the manifest holds before they are packed.
	packAtMarks = 128
	// maxMergedPackBytes bounds what a commit rewrites to keep the packs few. It is some 18,000 marks.
	maxMergedPackBytes = 2 << 20
)

// Pack names a file of idle marks.
type Pack struct {
	Key   string `json:"key"`
	Bytes int64  `json:"bytes"`
	// Marks counts those that have not gone back into the manifest since.
	Marks int `json:"marks"`
	// Seen is the stream's time when the pack was written. None of its marks is later.
	Seen int64 `json:"seen"`
	// Damaged says that a loss of its marks has been reported.
	Damaged bool `json:"damaged,omitempty"`
}

// packedMark is a line of a pack.
type packedMark struct {
	Version  int    `json:"version"`
	Producer string `json:"producer"`
	Mark
}

// producerCount returns how many producers a shard remembers, apart from the files in [SeenFolder].
func (m *Manifest) producerCount() int {
	n := len(m.Producers)
	for _, pack := range m.Packs {
		n += pack.Marks
	}
	return n
}

// streamTime returns when the latest batch arrived, in seconds since 1970.
func (m *Manifest) streamTime() (now int64) {
	for _, mark := range m.Producers {
		now = max(now, mark.Seen)
	}
	for _, pack := range m.Packs {
		now = max(now, pack.Seen)
	}
	return now
}

func isForgotten(seen, now int64) bool { return now-seen > int64(forgetAfter/time.Second) }

// unpack returns a producer's mark from the packs, or nil.
func (c *Commit) unpack(ctx context.Context, producer string) (*Mark, error) {
	if c.indexes == nil {
		indexes, err := c.shard.packIndexes(ctx, c.Packs)
		if err != nil {
			return nil, err
		}
		c.indexes, c.began = indexes, c.streamTime()
	}
	hash := producerHash([]byte(producer))
	for i := len(c.Packs) - 1; i >= 0; i-- {
		pack, index := &c.Packs[i], c.indexes[i]
		mark, err := index.find(ctx, c.shard.ledger.bucket, hash, producer)
		if errors.Is(err, fs.ErrNotExist) {
			if err := c.shard.ledger.ConfirmLost(ctx, pack.Key); err != nil {
				return nil, err
			}
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		c.reportPack(pack, cmp.Or(index.damage, err))
		if mark != nil {
			pack.Marks = max(pack.Marks-1, 0)
			if isForgotten(mark.Seen, c.began) {
				break
			}
			return mark, nil
		}
	}
	return nil, nil
}

// reportPack tells of any damage, once. To stop for it would hold up every new producer, whose marks were never there.
func (c *Commit) reportPack(pack *Pack, damage error) {
	if damage != nil && !pack.Damaged {
		pack.Damaged = true
		c.Report(incident.Incident{
			Kind: KindFile, Subject: pack.Key, Cause: damage.Error(),
			Remedy: "It held the marks of idle producers and of idempotency keys. No sample is lost, but what those send a second time may count twice.",
		})
	}
}

// packIdleMarks moves marks out of the manifest once enough are idle, and deletes the packs that are forgotten.
func (c *Commit) packIdleMarks(ctx context.Context, now int64) error {
	for len(c.Packs) > 0 && isForgotten(c.Packs[0].Seen, now) {
		c.Deletes, c.Packs = append(c.Deletes, c.Packs[0].Key), c.Packs[1:]
	}
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(c.Producers)), func(producer string) bool {
		mark := c.Producers[producer]
		return mark.Date != "" || mark.Running && now-mark.Seen <= int64(idleAfter/time.Second)
	})
	if len(idle) < packAtMarks {
		return nil
	}
	slices.Sort(idle)
	var data []byte
	for _, producer := range idle {
		data = append(data, encodeRecord(packedMark{formatVersion, producer, *c.Producers[producer]})...)
		delete(c.Producers, producer)
	}
	pack := Pack{Key: fmt.Sprintf("%s%012d-%s.jsonl", c.shard.folder(MarksFolder), c.Number, c.Attempt), Marks: len(idle), Seen: now}
	// Only packs of like size are merged, so a mark is rewritten a few times at most.
	for len(c.Packs) > 0 {
		last, size := c.Packs[len(c.Packs)-1], int64(len(data))
		if last.Damaged || last.Bytes > 2*size || last.Bytes+size > maxMergedPackBytes {
			break
		}
		earlier, err := store.Read(ctx, c.shard.ledger.bucket, last.Key)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if int64(len(earlier)) != last.Bytes || !bytes.HasSuffix(earlier, []byte("\n")) {
			break // It is reported when it is searched.
		}
		data, pack.Marks = append(earlier, data...), pack.Marks+last.Marks
		c.Deletes, c.Packs = append(c.Deletes, last.Key), c.Packs[:len(c.Packs)-1]
	}
	pack.Bytes = int64(len(data))
	c.Packs, c.indexes = append(c.Packs, pack), nil
	return c.Put(ctx, pack.Key, data)
}

// unpackAll moves the sound marks of all packs back into m, and returns the packs' keys.
func (s shard) unpackAll(ctx context.Context, m *Manifest) (keys []string, err error) {
	for _, pack := range slices.Backward(m.Packs) {
		data, err := store.Read(ctx, s.ledger.bucket, pack.Key)
		if errors.Is(err, fs.ErrNotExist) {
			err = s.ledger.ConfirmLost(ctx, pack.Key)
		}
		if err != nil {
			return nil, err
		}
		for _, line := range slices.Backward(slices.Collect(bytes.Lines(data))) {
			var record packedMark
			if err := decodeRecord(pack.Key, line, &record); errors.Is(err, ErrRefused) {
				return nil, err
			} else if err == nil && m.Producers[record.Producer] == nil {
				m.Producers[record.Producer] = &record.Mark
			}
		}
		keys = append(keys, pack.Key)
	}
	m.Packs = nil
	return keys, nil
}

// relistPacks makes m list the shard's packs in [MarksFolder]. Later commits have merged some, and added others.
func (s shard) relistPacks(ctx context.Context, m *Manifest) error {
	objects, err := store.All(ctx, s.ledger.bucket, s.folder(MarksFolder))
	if err != nil {
		return err
	}
	// The numbers of commits start over if the manifests are lost, so the time comes first.
	slices.SortFunc(objects, func(a, b store.Info) int { return cmp.Or(a.Modified.Compare(b.Modified), cmp.Compare(a.Key, b.Key)) })
	known := m.Packs
	m.Packs = nil
	for _, object := range objects {
		if i := slices.IndexFunc(known, func(pack Pack) bool { return pack.Key == object.Key }); i >= 0 {
			m.Packs = append(m.Packs, known[i])
			continue
		}
		pack := Pack{Key: object.Key, Bytes: object.Size}
		index, err := s.readPackIndex(ctx, pack)
		if err != nil {
			return err
		}
		pack.Marks, pack.Seen = len(index.lines), object.Modified.Unix()
		m.Packs = append(m.Packs, pack)
	}
	return nil
}
