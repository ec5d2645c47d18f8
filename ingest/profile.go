package ingest

import (
	"cmp"
	"errors"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

const defaultMaxProfileBytes = 512 << 20

var errEmpty = errors.New("the file is empty; record or copy it again")

// salvagingReader ends where compressed data is cut short, for a format whose beginning is of use alone.
type salvagingReader struct {
	from  io.Reader
	onCut func()
}

func (r *salvagingReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		r.onCut()
		err = io.EOF
	}
	return n, err
}

// readProfile reads any format but perf.data.
func (ir *inputReader) readProfile(in *unpack.Reader) error {
	head, err := in.Peek(unpack.PeekBytes)
	var content io.Reader = in
	if convert.IsJFR(head) && in.Compressed() {
		content = &salvagingReader{from: in, onCut: func() { ir.warn("the compressed file is cut short") }}
	} else if err != nil && !errors.Is(err, io.EOF) {
		return unpack.Explain(err)
	}
	if len(head) == 0 {
		return errEmpty
	}
	// Refuse a large file of a known other kind before reading it all.
	if err := convert.Foreign(head); err != nil {
		return err
	}
	limit := cmp.Or(ir.MaxProfileBytes, defaultMaxProfileBytes)
	data, err := budget.ReadAll(ir.ctx, ir.bounded(content, limit))
	if errors.Is(err, ErrTooLarge) {
		return err
	} else if err != nil {
		return unpack.Explain(err)
	}
	in.Close() // Parsing may need the decompressors' memory.
	if !ir.Anonymous {
		hash := xxh3.New()
		_, _ = hash.Write(data) // A hash takes anything.
		ir.identify(hash)
	}
	target := &convert.Target{Context: ir.ctx, Labels: ir.Labels, Time: ir.modified, Identify: ir.Identify, MaxBytes: limit, Emit: ir.add}
	format, err := target.Any(data)
	ir.report.Format, ir.report.Samples = string(format), target.Samples
	ir.report.Warnings = append(ir.report.Warnings, target.Warnings...)
	return err
}
