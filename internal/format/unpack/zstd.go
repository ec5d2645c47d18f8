package unpack

import (
	"context"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

const (
	// usualWindowBytes is the most that zstd uses up to level 19, and maxWindowBytes what --long and --ultra use.
	usualWindowBytes = 8 << 20
	maxWindowBytes   = 128 << 20
	// decoderBytes is what a decoder holds beside its window.
	decoderBytes = 2 << 20
)

// Zstd decompresses r, which begins with head. An upload is charged for the window
// of its first frame, or at least the usual one, and no later frame may have a larger.
func Zstd(ctx context.Context, r io.Reader, head []byte) (io.ReadCloser, error) {
	window := uint64(maxWindowBytes)
	if budget.Applies(ctx) {
		var frame zstd.Header
		_ = frame.Decode(head) // The decoder reports a damaged one.
		if frame.SingleSegment {
			frame.WindowSize = frame.FrameContentSize
		}
		window = min(max(frame.WindowSize, usualWindowBytes), maxWindowBytes)
	}
	charged := int64(window) + decoderBytes
	if err := budget.Charge(ctx, charged); err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return nil, err
	}
	return &zstdReader{decoder, sync.OnceFunc(func() { budget.Refund(ctx, charged) })}, nil
}

type zstdReader struct {
	decoder *zstd.Decoder
	refund  func()
}

func (z *zstdReader) Read(into []byte) (int, error) {
	if z.decoder == nil {
		return 0, zstd.ErrDecoderClosed
	}
	return z.decoder.Read(into)
}

// Close lets go of the window.
func (z *zstdReader) Close() error {
	if z.decoder != nil {
		z.decoder.Close()
		z.decoder = nil
	}
	z.refund()
	return nil
}
