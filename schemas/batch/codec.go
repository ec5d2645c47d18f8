package batch

import (
	"errors"
	"fmt"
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
	plain, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend((*room)[:0], b)
	if *room = plain; err != nil {
		return nil, fmt.Errorf("invalid batch: %w", err)
	}
	if len(plain) > MaxDecodedBytes {
		return nil, fmt.Errorf("%w: %d bytes before compression, limit %d", ErrTooLarge, len(plain), MaxDecodedBytes)
	}
	if err := checkEntries(plain); err != nil {
		return nil, err
	}
	encoder, err := compressor()
	if err != nil {
		return nil, err
	}
	data := encoder.EncodeAll(plain, nil)
	if len(data) > MaxEncodedBytes {
		return nil, fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, len(data), MaxEncodedBytes)
	}
	return data, nil
}

// Decode reads and validates a batch. The result does not refer to data.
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
	if err := checkEntries(plain); err != nil {
		return nil, err
	}
	b := new(Batch)
	if err := proto.Unmarshal(plain, b); err != nil {
		return nil, fmt.Errorf("not a batch: %w", err)
	}
	if err := b.Validate(); err != nil {
		return nil, err
	}
	return b, nil
}

func checkEntries(plain []byte) error {
	if n := protoscan.Entries(plain, (*Batch)(nil).ProtoReflect().Descriptor()); n > MaxEntries {
		return fmt.Errorf("%w: %d table entries, limit %d", ErrTooLarge, n, MaxEntries)
	}
	return nil
}
