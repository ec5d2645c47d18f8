// Package ingest owns the pipeline's input: it reads captures and profiles in outside
// formats, turns them into batches, and publishes those.
//
// A format is told by its content, which may be compressed with gzip or zstd.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Options says how to read an input. The zero value is ready to use.
type Options struct {
	// Labels go on every sample. "service" and "host" set those columns.
	Labels map[string]string
	// Identify, if set, gives the build ID of a mapped file whose ID the capture lacks, or "".
	Identify func(mappedPath string, arch batch.Arch) (buildID string)
	// IdentifyInArchive, if set, finds a library that was mapped straight out of an APK: the one
	// that holds an offset. It gives its path as ARCHIVE!/MEMBER and where it starts, or no build ID.
	IdentifyInArchive func(mappedPath string, offset uint64, arch batch.Arch) (buildID, path string, start uint64)
	// Kallsyms is the path of a copy of the sampled host's /proc/kallsyms, plain or compressed.
	Kallsyms string
	// Local allows names from this machine: /proc/kallsyms if the kernel's build ID
	// matches, perf's build-ID cache, /tmp/perf-PID.map, and a jitdump where it was written.
	// A perf-PID.map or a jitdump beside the capture is used in any case.
	Local bool
	// Cache, if set, is a folder that keeps the running kernel's names for later inputs and processes.
	Cache string
	// KeepStackBytes turns scrubbing off: whole stack copies travel, secrets included.
	KeepStackBytes bool
	// Anonymous gives the batches a fresh identity instead of the input's hash,
	// and lets their times be rough. That saves passes over the input.
	Anonymous bool
	// Saved says that the reader given to [Read] holds a finished recording, such as an upload that may be sent again.
	// One in perf's pipe mode is then copied to its end first and known by its hash, so that it counts once, as any file does.
	// Leave it unset for the output of a running perf, whose batches should not wait.
	Saved bool
	// MaxCaptureBytes, if set, bounds the temporary copy of a perf.data that is compressed or cannot seek.
	MaxCaptureBytes int64
	// MaxProfileBytes bounds the other formats after decompression, since they are read whole. The default is 512 MiB.
	MaxProfileBytes int64
	// Progress, if set, is told how many bytes have been read. total is 0 if unknown.
	Progress func(done, total int64)
}

// Report tells what an input held.
type Report struct {
	// Format is "perf.data", "simpleperf", "simpleperf inject", "pprof", "jemalloc", "folded", "otlp" or "jfr".
	Format  string
	Samples int64
	// Lost counts the samples that the kernel dropped while recording.
	Lost int64
	// Warnings are whole sentences that do not name the input.
	Warnings []string
}

// ErrTooLarge means that an input is over a limit on its size.
var ErrTooLarge = convert.ErrTooLarge

// ReadFile reads one capture or profile, and hands its batches to emit in order.
// path is a file, the folder that perf record --threads writes, or "-" for standard input.
//
// Each batch is valid, fits the limits of [batch.Encode], lies within one UTC day,
// and belongs to emit. An error names the input, and wraps emit's if that was the cause.
//
// The same bytes with the same labels give the same identity and ordinals, so
// that they count once. Only perf's pipe mode, when read from a pipe without
// [Options.Saved], gets a fresh identity: its batches are emitted as they come.
func ReadFile(ctx context.Context, path string, options Options, emit func(*batch.Batch) error) (Report, error) {
	if path == "-" {
		return Read(ctx, "standard input", os.Stdin, options, emit)
	}
	ir := &inputReader{ctx: ctx, Options: options, folder: filepath.Dir(path), emit: emit}
	return ir.run(path, func() error { return ir.readPath(path) })
}

// Read is [ReadFile] for an input that is already open. name is for messages.
// A perf.data in file mode is first copied to a temporary file, since it ends with what its samples need.
func Read(ctx context.Context, name string, r io.Reader, options Options, emit func(*batch.Batch) error) (Report, error) {
	ir := &inputReader{ctx: ctx, Options: options, emit: emit}
	return ir.run(name, func() error { return ir.read(r) })
}

// inputReader holds the state of reading one input.
type inputReader struct {
	Options
	ctx  context.Context
	emit func(*batch.Batch) error
	// folder holds the input, if it has a path.
	folder string
	// modified is when the input was written, or else when reading began.
	modified time.Time
	out      output
	report   Report
}

func (ir *inputReader) run(name string, read func() error) (Report, error) {
	ir.modified = time.Now()
	err := convert.CheckLabels(ir.Labels)
	if err == nil {
		err = read()
	}
	if err == nil {
		err = ir.finish()
	}
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) && pathErr.Path == name {
		err = pathErr.Err
	}
	if err != nil {
		return ir.report, fmt.Errorf("%s: %w", name, err)
	}
	if ir.report.Samples == 0 {
		ir.warn("it holds no samples")
	}
	return ir.report, nil
}

func (ir *inputReader) warn(format string, args ...any) {
	ir.report.Warnings = append(ir.report.Warnings, fmt.Sprintf(format, args...))
}

func (ir *inputReader) progress(done, total int64) {
	if ir.Progress != nil {
		ir.Progress(done, total)
	}
}
