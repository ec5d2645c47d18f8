package ingest

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// output gives batches their identity. It holds each back until the next, so that it can mark the last.
type output struct {
	producer []byte
	fromFile bool
	ordinal  uint64
	held     *batch.Batch
}

// identify sets the identity from the hash of the input's bytes, and from the labels.
// Stores remember identities, so the recipe must never change.
func (j *job) identify(content *xxh3.Hasher) {
	sum := content.Sum128().Bytes()
	text := sum[:]
	for _, key := range slices.Sorted(maps.Keys(j.Labels)) {
		text = fmt.Appendf(text, "%d:%s%d:%s", len(key), key, len(j.Labels[key]), j.Labels[key])
	}
	identity := xxh3.Hash128(text).Bytes()
	j.out.producer, j.out.fromFile = identity[:], true
}

// add takes the next batch of the input.
func (j *job) add(b *batch.Batch) error {
	if err := j.release(); err != nil {
		return err
	}
	if j.out.producer == nil {
		j.out.producer = make([]byte, batch.ProducerBytes)
		rand.Read(j.out.producer)
	}
	b.Producer, b.FromFile, b.FirstOrdinal = slices.Clone(j.out.producer), j.out.fromFile, j.out.ordinal
	j.out.ordinal += uint64(b.Len())
	j.out.held = b
	return j.ctx.Err()
}

// release emits the batch that is held back.
func (j *job) release() error {
	b := j.out.held
	if b == nil {
		return nil
	}
	j.out.held = nil
	return j.emit(b)
}

func (j *job) finish() error {
	if j.out.held != nil {
		j.out.held.Last = true
	}
	return j.release()
}
