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
func (ir *inputReader) identify(content *xxh3.Hasher) {
	sum := content.Sum128().Bytes()
	text := sum[:]
	for _, key := range slices.Sorted(maps.Keys(ir.Labels)) {
		text = fmt.Appendf(text, "%d:%s%d:%s", len(key), key, len(ir.Labels[key]), ir.Labels[key])
	}
	identity := xxh3.Hash128(text).Bytes()
	ir.out.producer, ir.out.fromFile = identity[:], true
}

// add takes the next batch of the input.
func (ir *inputReader) add(b *batch.Batch) error {
	if err := ir.release(); err != nil {
		return err
	}
	if ir.out.producer == nil {
		ir.out.producer = make([]byte, batch.ProducerBytes)
		rand.Read(ir.out.producer)
	}
	b.Producer, b.FromFile, b.FirstOrdinal = slices.Clone(ir.out.producer), ir.out.fromFile, ir.out.ordinal
	ir.out.ordinal += uint64(b.Len())
	ir.out.held = b
	return ir.ctx.Err()
}

// release emits the batch that is held back.
func (ir *inputReader) release() error {
	b := ir.out.held
	if b == nil {
		return nil
	}
	ir.out.held = nil
	return ir.emit(b)
}

func (ir *inputReader) finish() error {
	if ir.out.held != nil {
		ir.out.held.Last = true
	}
	return ir.release()
}
