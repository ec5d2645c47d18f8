// Package unpack owns taking gzip and zstd off an input, as its content tells.
package unpack

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

const (
	// PeekBytes is how much of the content a Reader can show before it is read.
	PeekBytes = 64 << 10
	// maxLayers allows for a gzipped pprof that was compressed again, and again in transit.
	maxLayers = 3
	// maxIdleBytes is far above the headers and the read-ahead of a layer.
	maxIdleBytes = 16 << 20
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// Reader is an input with its compression taken off.
type Reader struct {
	*bufio.Reader
	layers []io.Closer
}

// Open returns the content of r.
func Open(r io.Reader) (*Reader, error) { return OpenCharged(context.Background(), r) }

// OpenCharged is [Open] for an upload, whose context is charged for the decompressors until they are closed.
func OpenCharged(ctx context.Context, r io.Reader) (*Reader, error) {
	u := &Reader{Reader: bufio.NewReaderSize(r, PeekBytes)}
	var outer *layerReader
	for {
		var layer io.ReadCloser
		head, err := u.Peek(len(zstdMagic))
		switch {
		case err != nil && !errors.Is(err, io.EOF):
		case len(u.layers) == maxLayers:
			return u, nil
		case bytes.HasPrefix(head, gzipMagic):
			layer, err = gzip.NewReader(u.Reader)
		case bytes.HasPrefix(head, zstdMagic), isSkippableFrame(head):
			head, _ = u.Peek(zstd.HeaderMaxSize)
			layer, err = Zstd(ctx, u.Reader, head)
		default:
			return u, nil
		}
		if err != nil {
			u.Close()
			return nil, Explain(err)
		}
		content := &layerReader{from: layer, outer: outer}
		if outer != nil {
			outer.inner = content
		}
		u.Reader, u.layers, outer = bufio.NewReaderSize(content, PeekBytes), append(u.layers, layer), content
	}
}

// layerReader counts the output of one layer of compression.
// If that is compressed again, it must lead to content
// in turn: callers bound only the innermost, and a few bytes can hold endless empty frames.
type layerReader struct {
	from         io.Reader
	bytes        int64
	inner, outer *layerReader
}

var errIdle = errors.New("it is compressed twice, and the inner layer holds next to nothing; unpack it first")

func (y *layerReader) idle() bool {
	return y != nil && (y.inner != nil && y.bytes > maxIdleBytes+2*y.inner.bytes || y.outer.idle())
}

func (y *layerReader) Read(into []byte) (n int, err error) {
	if !y.idle() {
		n, err = y.from.Read(into)
		y.bytes += int64(n)
	}
	if y.idle() { // A decoder may report this as the end of its input.
		err = errIdle
	}
	return n, err
}

// isSkippableFrame knows the frame with which pzstd begins a file.
func isSkippableFrame(head []byte) bool {
	return len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18"
}

// Compressed reports whether the input was.
func (u *Reader) Compressed() bool { return len(u.layers) > 0 }

// Close frees the decompressors. It leaves the input open.
func (u *Reader) Close() {
	for _, layer := range u.layers {
		layer.Close()
	}
	u.layers = nil
}

// Explain puts an error of reading into a user's words.
func Explain(err error) error {
	if budget.Refused(err) {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("it is cut short; copy it again (%w)", err)
	}
	return fmt.Errorf("reading it: %w", err)
}
