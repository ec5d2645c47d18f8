package convert

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/limit/pattern"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// The limits on how far an input may expand are derived from the limit on its size.
const (
	leastMaxBytes   = 64 << 20
	expandedPerByte = 32
	stepsPerByte    = 8
	// A byte of a batch is built, compressed and sent, which costs more than to write a byte of a row.
	batchByteWeight = 4
)

// bounds holds a profile's batches back until all of it is known to be within the limits.
type bounds struct {
	expanded int64
	meter    *pattern.Meter
	patterns map[[2]string]*pattern.Frames
	// Most profiles make one batch. Any before the last wait in their small, encoded form.
	encoded [][]byte
	last    *batch.Batch
}

func (t *Target) context() context.Context {
	if t.Context == nil {
		return context.Background()
	}
	return t.Context
}

// charge asks for memory before it is allocated.
func (t *Target) charge(bytes int64) error { return budget.Charge(t.context(), bytes) }

// expand counts bytes that the input makes us copy or write.
func (t *Target) expand(bytes int64) error {
	limit := expandedPerByte * max(t.MaxBytes, leastMaxBytes)
	if t.bounds.expanded += bytes; t.bounds.expanded > limit {
		return fmt.Errorf("%w: its stacks and labels expand to over %d MiB; send it in smaller parts", ErrTooLarge, limit>>20)
	}
	return context.Cause(t.context())
}

// hold takes each batch from the builder.
func (t *Target) hold(b *batch.Batch) error {
	sizes, wireBytes := measure(b)
	rows, err := expansion.OfBatch(b.Samples, b.Series, sizes)
	if err != nil {
		return fmt.Errorf("%w: %w", batch.ErrTooLarge, err)
	}
	if err := t.expand(rows + batchByteWeight*wireBytes); err != nil {
		return err
	}
	if err := t.tryPatterns(b); errors.Is(err, pattern.ErrTooCostly) {
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	if t.bounds.last != nil {
		data, err := batch.Encode(t.bounds.last)
		if err != nil {
			return err
		}
		if err := t.charge(int64(cap(data))); err != nil {
			return err
		}
		t.bounds.encoded = append(t.bounds.encoded, data)
	}
	t.bounds.last = b
	return nil
}

// measure returns what each location adds to a row, and about the size of the batch before compression, which is cheaper than proto.Size.
func measure(b *batch.Batch) (locations []expansion.Stack, wireBytes int64) {
	const locationBytes, lineBytes = 10, 12
	size := proto.Size(&batch.Batch{Series: b.Series, Binaries: b.Binaries, Samples: b.Samples})
	locations = make([]expansion.Stack, len(b.Locations))
	for i, location := range b.Locations {
		size += locationBytes
		for _, line := range location.Lines {
			size += lineBytes + len(line.Function) + len(line.SystemName) + len(line.File)
			locations[i].AddFrame(line.Function, line.SystemName)
		}
	}
	return locations, int64(size)
}

// settle emits the batches that were held, unless err says that their profile has failed.
func (t *Target) settle(err error) error {
	encoded, last := t.bounds.encoded, t.bounds.last
	t.bounds.encoded, t.bounds.last = nil, nil
	if err != nil {
		t.builder = nil
		return err
	}
	for _, data := range encoded {
		b, err := batch.Decode(data)
		if err != nil {
			return err
		}
		if err := t.Emit(b); err != nil {
			return err
		}
	}
	if last == nil {
		return nil
	}
	return t.Emit(last)
}

// tryPatterns runs drop_frames and keep_frames over a batch's names, so that the sender learns of patterns that no worker would finish.
func (t *Target) tryPatterns(b *batch.Batch) (err error) {
	tried := map[[2]string]bool{}
	for _, series := range b.Series {
		texts := [2]string{series.DropFrames, series.KeepFrames}
		if series.DropFrames == "" || tried[texts] {
			continue
		}
		tried[texts] = true
		if t.bounds.meter == nil {
			t.bounds.meter = pattern.NewMeter(t.context(), stepsPerByte*max(t.MaxBytes, leastMaxBytes))
			t.bounds.patterns = map[[2]string]*pattern.Frames{}
		}
		frames := t.bounds.patterns[texts]
		if frames == nil {
			if frames, err = t.bounds.meter.CompileFrames(texts[0], texts[1]); err != nil {
				return err
			}
			t.bounds.patterns[texts] = frames
		}
		for _, location := range b.Locations {
			for _, line := range location.Lines {
				if _, err := frames.Drops(line.Function); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
