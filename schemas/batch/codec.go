package batch

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
)

var (
	// ErrTooLarge means that a batch is over one of the size limits. Send fewer samples in each.
	ErrTooLarge = errors.New("batch is too large")
	// ErrVersion means that a batch has a version that this release cannot read.
	ErrVersion = errors.New("unknown batch version")
)

var (
	compressor = sync.OnceValues(func() (*zstd.Encoder, error) {
		// One small encoder keeps an agent's memory low on a host with many cores.
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	})
	// fastCompressors are for batches of named locations. Those are large, and mostly made by a server for the NATS beside it.
	fastCompressors sync.Pool
	// This one is not made by an initializer, so that a program that only encodes links no decoder.
	decoding struct {
		sync.Once
		decoder *zstd.Decoder
		err     error
	}
	// plainBuffers hold batches on their way between the protobuf and the compressor.
	plainBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

func decompressor() (*zstd.Decoder, error) {
	decoding.Do(func() {
		decoding.decoder, decoding.err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxDecodedBytes))
	})
	return decoding.decoder, decoding.err
}

// Encode validates b and returns it as it travels.
func Encode(b *Batch) ([]byte, error) {
	if err := b.Validate(); err != nil {
		return nil, err
	}
	room := plainBuffers.Get().(*[]byte)
	defer plainBuffers.Put(room)
	plain, entries, err := marshal(*room, b)
	if *room = plain; err != nil {
		return nil, fmt.Errorf("invalid batch: %w", err)
	}
	if len(plain) > MaxDecodedBytes {
		return nil, fmt.Errorf("%w: %d bytes before compression, limit %d", ErrTooLarge, len(plain), MaxDecodedBytes)
	}
	if err := checkEntries(entries); err != nil {
		return nil, err
	}
	data, err := compress(plain, len(b.Locations) > 0)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxEncodedBytes {
		return nil, fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, len(data), MaxEncodedBytes)
	}
	return data, nil
}

func compress(plain []byte, fast bool) (data []byte, err error) {
	if fast {
		if data, err = compressFast(plain); err != nil || len(data) <= MaxEncodedBytes {
			return data, err
		}
	}
	encoder, err := compressor()
	if err != nil {
		return nil, err
	}
	return encoder.EncodeAll(plain, nil), nil
}

func compressFast(plain []byte) (_ []byte, err error) {
	encoder, ok := fastCompressors.Get().(*zstd.Encoder)
	if !ok {
		encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		if err != nil {
			return nil, err
		}
	}
	defer fastCompressors.Put(encoder)
	room := plainBuffers.Get().(*[]byte)
	defer plainBuffers.Put(room)
	*room = encoder.EncodeAll(plain, (*room)[:0])
	return slices.Clone(*room), nil
}

// Decode reads and validates a batch. The result does not refer to data.
// The texts of its lines share their memory, so clone one that is to outlive the batch.
func Decode(data []byte) (*Batch, error) {
	if len(data) > MaxEncodedBytes {
		return nil, fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, len(data), MaxEncodedBytes)
	}
	decoder, err := decompressor()
	if err != nil {
		return nil, err
	}
	room := plainBuffers.Get().(*[]byte)
	defer plainBuffers.Put(room)
	plain, err := decoder.DecodeAll(data, (*room)[:0])
	if *room = plain; errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return nil, fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, MaxDecodedBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("not a batch: zstd: %w", err)
	}
	b, err := unmarshal(plain)
	if err != nil {
		return nil, err
	}
	if err := b.Validate(); err != nil {
		return nil, err
	}
	return b, nil
}

func unmarshal(plain []byte) (*Batch, error) {
	if b := unmarshalUsual(plain); b != nil {
		return b, nil
	}
	if err := checkEntries(countEntries(plain)); err != nil {
		return nil, err
	}
	b := new(Batch)
	if err := proto.Unmarshal(plain, b); err != nil {
		return nil, fmt.Errorf("not a batch: %w", err)
	}
	return b, nil
}

func countEntries(plain []byte) int {
	return protoscan.Entries(plain, (*Batch)(nil).ProtoReflect().Descriptor())
}

func checkEntries(n int) error {
	if n > MaxEntries {
		return fmt.Errorf("%w: %d table entries, limit %d", ErrTooLarge, n, MaxEntries)
	}
	return nil
}
