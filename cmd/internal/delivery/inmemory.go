package delivery

import (
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// lightCompressor only finds repeats. That keeps the queue from forcing early commits, at a fraction of the time.
var lightCompressor = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithNoEntropyCompression(true),
		zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
})

// encodeForMemory is [batch.Encode] for a queue in this process, whose worker validates the batch a moment later.
// It returns nil for a batch that is better left to that function.
func (s *Sender) encodeForMemory(b *batch.Batch) []byte {
	compressor, err := lightCompressor()
	if err != nil || len(b.Locations) > 0 {
		return nil
	}
	if s.plain, err = (proto.MarshalOptions{}).MarshalAppend(s.plain[:0], b); err != nil || len(s.plain) > batch.MaxEncodedBytes {
		return nil
	}
	if s.encoded = compressor.EncodeAll(s.plain, s.encoded[:0]); len(s.encoded) > batch.MaxEncodedBytes {
		return nil
	}
	return s.encoded
}
