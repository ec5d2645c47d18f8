package ledger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"slices"

	"github.com/fleetprof/fleetprof/internal/store"
)

// packIndex finds the lines of a pack in 12 bytes of memory each, so that a new producer costs no read. It never changes.
type packIndex struct {
	key string
	// lines is ordered by hash, and then from the end of the file to its start.
	lines []packLine
	// damage says why some marks are missing.
	damage error
}

type packLine struct{ hash, offset, size uint32 }

var producerSeed = maphash.MakeSeed()

func producerHash(producer []byte) uint32 { return uint32(maphash.Bytes(producerSeed, producer)) }

// packIndexes returns the index of each pack. It reads only those packs that it has not seen in its last call.
func (s shard) packIndexes(ctx context.Context, packs []Pack) (_ []*packIndex, err error) {
	known := map[string]*packIndex{}
	if last, ok := s.ledger.packIndexes.Load(s.index); ok {
		for _, index := range last.([]*packIndex) {
			known[index.key] = index
		}
	}
	indexes := make([]*packIndex, len(packs))
	for i, pack := range packs {
		if indexes[i] = known[pack.Key]; indexes[i] == nil {
			if indexes[i], err = s.readPackIndex(ctx, pack); err != nil {
				return nil, err
			}
		}
	}
	s.ledger.packIndexes.Store(s.index, indexes)
	return indexes, nil
}

func (s shard) readPackIndex(ctx context.Context, pack Pack) (*packIndex, error) {
	bucket, index := s.ledger.bucket, &packIndex{key: pack.Key}
	data, err := store.Read(ctx, bucket, pack.Key)
	if errors.Is(err, fs.ErrNotExist) {
		index.damage = fmt.Errorf("%s is missing", bucket.Location(pack.Key))
		return index, s.ledger.ConfirmLost(ctx, pack.Key)
	} else if err != nil {
		return nil, err
	}
	index.lines = make([]packLine, 0, bytes.Count(data, []byte("\n")))
	offset, sound := 0, int64(0)
	for line := range bytes.Lines(data) {
		if producer, ok := producerOf(line); ok {
			index.lines, sound = append(index.lines, packLine{producerHash(producer), uint32(offset), uint32(len(line))}), sound+int64(len(line))
		}
		offset += len(line)
	}
	if sound != pack.Bytes {
		index.damage = fmt.Errorf("%s %w: %d of its %d bytes are sound", bucket.Location(pack.Key), ErrDamaged, sound, pack.Bytes)
	}
	slices.SortFunc(index.lines, func(a, b packLine) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(b.offset, a.offset)) })
	return index, nil
}

// producerOf returns the producer of a line whose checksum is right. To parse the line would cost ten times as much.
func producerOf(line []byte) (producer []byte, ok bool) {
	covered := len(line) - checksumFieldBytes
	if covered < 0 || !bytes.Contains(line[covered:], []byte(checksum(line[:covered]))) {
		return nil, false
	}
	_, rest, _ := bytes.Cut(line, []byte(`"producer":"`))
	producer, _, ok = bytes.Cut(rest, []byte(`"`))
	return producer, ok
}

// find returns a producer's last mark in the pack, or nil.
func (x *packIndex) find(ctx context.Context, bucket store.Bucket, hash uint32, producer string) (*Mark, error) {
	i, _ := slices.BinarySearchFunc(x.lines, hash, func(line packLine, hash uint32) int { return cmp.Compare(line.hash, hash) })
	for ; i < len(x.lines) && x.lines[i].hash == hash; i++ {
		record, err := x.read(ctx, bucket, x.lines[i])
		if err != nil {
			return nil, err
		}
		if record.Producer == producer {
			return &record.Mark, nil
		}
	}
	return nil, nil
}

func (x *packIndex) read(ctx context.Context, bucket store.Bucket, line packLine) (record packedMark, err error) {
	object, err := bucket.Open(ctx, x.key)
	if err != nil {
		return record, err
	}
	defer object.Close()
	if int64(line.offset)+int64(line.size) > object.Size() {
		return record, fmt.Errorf("%s %w: it is cut short", bucket.Location(x.key), ErrDamaged)
	}
	data := make([]byte, line.size)
	if _, err := io.ReadFull(io.NewSectionReader(object, int64(line.offset), int64(line.size)), data); err != nil {
		return record, err
	}
	err = decodeRecord(bucket.Location(x.key), data, &record)
	return record, err
}
