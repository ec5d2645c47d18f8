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

// readProfile reads any format but perf.data.
func (j *job) readProfile(in *unpack.Reader) error {
	head, err := in.Peek(unpack.PeekBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return unpack.Explain(err)
	}
	if len(head) == 0 {
		return errEmpty
	}
	// Refuse a large file of a known other kind before reading it all.
	if err := convert.Foreign(head); err != nil {
		return err
	}
	limit := cmp.Or(j.MaxProfileBytes, defaultMaxProfileBytes)
	data, err := budget.ReadAll(j.ctx, j.bounded(in, limit))
	if errors.Is(err, ErrTooLarge) {
		return err
	} else if err != nil {
		return unpack.Explain(err)
	}
	in.Close() // Parsing may need the decompressors' memory.
	if !j.Anonymous {
		hash := xxh3.New()
		_, _ = hash.Write(data) // A hash takes anything.
		j.identify(hash)
	}
	target := &convert.Target{Context: j.ctx, Labels: j.Labels, Time: j.modified, Identify: j.Identify, MaxBytes: limit, Emit: j.add}
	format, err := target.Any(data)
	j.report.Format, j.report.Samples = string(format), target.Samples
	j.report.Warnings = append(j.report.Warnings, target.Warnings...)
	return err
}
