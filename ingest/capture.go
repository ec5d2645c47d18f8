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
	// Records that wait for their turn mostly lie there; others are read again.
	residentBytes = 32 << 20
	// releaseStep is a multiple of every page size.
	releaseStep = 1 << 20
)

// readCapture reads a perf.data from its files. They are mapped, so that
// neither the unfilled part of a stack copy nor a waiting record is ever copied.
func (j *job) readCapture(files []*os.File) (err error) {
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
	if !j.Anonymous {
		if err := j.hash(files, views); err != nil {
			return err
		}
	}
	config, err := j.captureConfig()
	if err != nil {
		return err
	}
	var reached int64
	config.Pulse = func(unread []int) {
		done := total
		for i, n := range unread {
			release(views[i][:max(0, len(views[i])-n-residentBytes/len(views))])
			done -= int64(n)
		}
		reached = max(reached, done)
		j.progress(reached, total)
	}
	result, err := perfdata.Read(j.ctx, views, config)
	j.progress(total, total)
	j.note(result)
	return err
}

func (j *job) readPipe(pipe io.Reader) error {
	config, err := j.captureConfig()
	if err != nil {
		return err
	}
	counted := &countedReader{from: pipe}
	config.Pulse = func([]int) { j.progress(counted.done.Load(), 0) }
	config.Idle = func() error {
		config.Pulse(nil)
		return j.release()
	}
	result, err := perfdata.ReadPipe(j.ctx, counted, config)
	j.note(result)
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

func (j *job) captureConfig() (perfdata.Config, error) {
	names, err := newHostNames(j)
	return perfdata.Config{
		Labels: j.Labels, KeepStackBytes: j.KeepStackBytes, End: j.modified, RoughTimes: j.Anonymous,
		Describe: names.describe, Member: names.member, Emit: j.add,
	}, err
}

func (j *job) note(result perfdata.Result) {
	j.report.Format, j.report.Samples, j.report.Lost = result.Format, result.Samples, result.Lost
	j.report.Warnings = append(j.report.Warnings, result.Warnings...)
}

func (j *job) readParts(paths []string) error {
	files := make([]*os.File, len(paths))
	for i, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		files[i] = file
	}
	j.regular(files[0])
	return j.readCapture(files)
}

// hash reads the files, which is cheaper than to touch all their mapped pages and let them go again.
func (j *job) hash(files []*os.File, views [][]byte) error {
	hash, buffer := xxh3.New(), make([]byte, 128<<10)
	for i, file := range files {
		if _, err := io.CopyBuffer(hash, j.bounded(io.NewSectionReader(file, 0, int64(len(views[i]))), 0), buffer); err != nil {
			return err
		}
	}
	j.identify(hash)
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
