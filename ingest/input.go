package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/fleetprof/fleetprof/ingest/internal/perfdata"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/internal/store/scratch"
)

// magicBytes is enough to tell a perf pipe from a perf file.
const magicBytes = 16

// checkedReader is a reader that calls check after each read with the bytes so far, and ends with ctx.
type checkedReader struct {
	ctx   context.Context
	from  io.Reader
	done  int64
	check func(done int64) error
}

func (w *checkedReader) Read(p []byte) (int, error) {
	if err := context.Cause(w.ctx); err != nil {
		return 0, err
	}
	n, err := w.from.Read(p)
	w.done += int64(n)
	if err := w.check(w.done); err != nil {
		return 0, err
	}
	return n, err
}

// bounded returns a reader that fails with ErrTooLarge after limit bytes. 0 is no limit.
func (ir *inputReader) bounded(r io.Reader, limit int64) io.Reader {
	return &checkedReader{ctx: ir.ctx, from: r, check: func(done int64) error {
		if limit > 0 && done > limit {
			return fmt.Errorf("%w: over %d MiB once decompressed; send it in smaller parts", ErrTooLarge, limit>>20)
		}
		return nil
	}}
}

func (ir *inputReader) readPath(path string) error {
	if parts := threadParts(path); parts != nil {
		return ir.readParts(parts)
	}
	if parts := threadParts(filepath.Dir(path)); parts != nil && parts[0] == filepath.Clean(path) {
		return ir.readParts(parts)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return ir.read(file)
}

func (ir *inputReader) read(r io.Reader) error {
	file, size := ir.regular(r)
	counted := &checkedReader{ctx: ir.ctx, from: r, check: func(int64) error { return nil }}
	in, err := unpack.OpenCharged(ir.ctx, counted)
	if err != nil {
		return err
	}
	head, err := in.Peek(magicBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		in.Close()
		return unpack.Explain(err)
	}
	if perfdata.IsPipe(head) && file == nil && !ir.Saved {
		// The decompressors are left open, since a read may be under way when this returns.
		return ir.readPipe(in)
	}
	defer in.Close()
	if !bytes.HasPrefix(head, []byte(perfdata.Magic)) {
		defer func() { ir.progress(counted.done, size) }()
		return ir.readProfile(in)
	}
	if file != nil && !in.Compressed() {
		return ir.readCapture([]*os.File{file})
	}
	spool, err := ir.spool(in)
	if err != nil {
		return err
	}
	defer spool.Close()
	in.Close() // The capture may need the decompressors' memory.
	return ir.readCapture([]*os.File{spool})
}

// regular returns r and its size if it is a whole file on disk, and notes when it was written.
func (ir *inputReader) regular(r io.Reader) (*os.File, int64) {
	file, ok := r.(*os.File)
	if !ok {
		return nil, 0
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0
	}
	if at, err := file.Seek(0, io.SeekCurrent); err != nil || at != 0 {
		return nil, 0
	}
	ir.modified = info.ModTime()
	return file, info.Size()
}

// spool copies a capture to a temporary file that has no name.
func (ir *inputReader) spool(in *unpack.Reader) (*os.File, error) {
	file, err := scratch.Create()
	if err == nil {
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, ir.bounded(in, ir.MaxCaptureBytes), make([]byte, 256<<10))
	}
	var pathErr *os.PathError
	switch {
	case err == nil:
		return file, nil
	case errors.Is(err, io.ErrUnexpectedEOF) && in.Compressed():
		ir.warn("the compressed file is cut short")
		return file, nil
	case errors.As(err, &pathErr) && pathErr.Op != "read":
		err = fmt.Errorf("making a temporary copy: %w; set TMPDIR to a folder with room for it", err)
	case !errors.Is(err, ErrTooLarge):
		err = unpack.Explain(err)
	}
	file.Close()
	return nil, err
}
