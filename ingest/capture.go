package ingest

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfdata"
)

const (
	// residentBytes is how much of a capture behind the point of reading stays in memory.
	// Records that wait to be put in time order mostly lie there; others are read again.
	residentBytes = 32 << 20
	// releaseStep is a multiple of every page size.
	releaseStep = 1 << 20
)

// readCapture reads a perf.data from its files. They are mapped, so that
// neither the unfilled part of a stack copy nor a waiting record is ever copied.
func (ir *inputReader) readCapture(files []*os.File) (err error) {
	var total int64
	views := make([][]byte, len(files))
	for i, file := range files {
		if views[i], err = mapFile(file); err != nil {
			return err
		}
		defer unmap(views[i])
		total += int64(len(views[i]))
	}
	if len(views[0]) == 0 {
		return errEmpty
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverFault(&err)
	if !ir.Anonymous {
		if err := ir.hash(files, views); err != nil {
			return err
		}
	}
	config, err := ir.captureConfig()
	if err != nil {
		return err
	}
	var reached int64
	config.Progress = func(unread []int) {
		done := total
		for i, n := range unread {
			release(views[i][:max(0, len(views[i])-n-residentBytes/len(views))])
			done -= int64(n)
		}
		reached = max(reached, done)
		ir.progress(reached, total)
	}
	result, err := perfdata.Read(ir.ctx, views, config)
	ir.progress(total, total)
	ir.note(result)
	return err
}

func (ir *inputReader) readPipe(pipe io.Reader) error {
	config, err := ir.captureConfig()
	if err != nil {
		return err
	}
	counted := &countedReader{from: pipe}
	config.Progress = func([]int) { ir.progress(counted.done.Load(), 0) }
	config.Idle = func() error {
		config.Progress(nil)
		return ir.release()
	}
	result, err := perfdata.ReadPipe(ir.ctx, counted, config)
	ir.note(result)
	return err
}

type countedReader struct {
	from io.Reader
	done atomic.Int64
}

func (c *countedReader) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.done.Add(int64(n))
	return n, err
}

func (ir *inputReader) captureConfig() (perfdata.Config, error) {
	names, err := newHostNames(ir)
	return perfdata.Config{
		Labels: ir.Labels, KeepStackBytes: ir.KeepStackBytes, End: ir.modified, RoughTimes: ir.Anonymous,
		Describe: names.describe, Member: names.member, HoldsJIT: names.holdsJIT, Finish: names.finish, Emit: ir.add,
	}, err
}

func (ir *inputReader) note(result perfdata.Result) {
	ir.report.Format, ir.report.Samples, ir.report.Lost = result.Format, result.Samples, result.Lost
	ir.report.Warnings = append(ir.report.Warnings, result.Warnings...)
}

func (ir *inputReader) readParts(paths []string) error {
	files := make([]*os.File, len(paths))
	for i, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		files[i] = file
	}
	ir.regular(files[0])
	return ir.readCapture(files)
}

// hash reads the files, which is cheaper than to touch all their mapped pages and let them go again.
func (ir *inputReader) hash(files []*os.File, views [][]byte) error {
	hash, buffer := xxh3.New(), make([]byte, 128<<10)
	for i, file := range files {
		if _, err := io.CopyBuffer(hash, ir.bounded(io.NewSectionReader(file, 0, int64(len(views[i]))), 0), buffer); err != nil {
			return err
		}
	}
	ir.identify(hash)
	return nil
}

func mapFile(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	view, err := unix.Mmap(int(file.Fd()), 0, int(min(info.Size(), math.MaxInt)), unix.PROT_READ, unix.MAP_SHARED)
	if err == nil && info.Size() > math.MaxInt {
		unmap(view)
		err = unix.ENOMEM
	}
	if errors.Is(err, unix.ENOMEM) {
		return nil, fmt.Errorf("%w for this machine's address space; read it on a 64-bit machine, or pipe it from perf record -o -", ErrTooLarge)
	}
	if err != nil {
		return nil, fmt.Errorf("mapping it: %w; pipe it in as - instead", err)
	}
	return view, nil
}

func unmap(view []byte) {
	if view != nil {
		_ = unix.Munmap(view) // It fails only for what was not mapped.
	}
}

// release lets go of the pages of a view, which starts on a page. They come back if they are touched.
func release(view []byte) {
	if n := len(view) &^ (releaseStep - 1); n > 0 {
		_ = unix.Madvise(view[:n], unix.MADV_DONTNEED) // Only advice.
	}
}

// recoverFault turns the fault of touching a mapped file that has shrunk into an error.
func recoverFault(err *error) {
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = errors.New("the file shrank or became unreadable while it was read; try again once it is complete")
	default:
		panic(cause)
	}
}
