package server

import (
	"context"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxBatchMemory is about the most that decoding takes, since it refuses too many entries before it allocates them.
const maxBatchMemory = 11 * batch.MaxDecodedBytes

// batchSizer looks into one batch at a time, which bounds the memory that is taken before any is charged.
type batchSizer struct {
	mutex   sync.Mutex
	decoder *zstd.Decoder
	plain   []byte
}

// charge asks for the memory to decode a batch. It leaves any fault of the batch for decoding to find.
func (s *batchSizer) charge(ctx context.Context, data []byte) error {
	memory, err := s.memory(data)
	if err != nil {
		return err
	}
	return budget.Charge(ctx, min(memory, maxBatchMemory))
}

func (s *batchSizer) memory(data []byte) (_ int64, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.decoder == nil {
		if s.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(batch.MaxDecodedBytes)); err != nil {
			return 0, err
		}
	}
	if s.plain, err = s.decoder.DecodeAll(data, s.plain[:0]); err != nil {
		return batch.MaxDecodedBytes, nil
	}
	return int64(len(s.plain)) + protoscan.Memory(s.plain, (*batch.Batch)(nil).ProtoReflect().Descriptor()), nil
}
