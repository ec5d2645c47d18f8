// Package remote owns reading another process's memory, with process_vm_readv(2). The process is never stopped, signalled or written to.
package remote

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// maxSpans leaves room for a gap before each span, within the kernel's IOV_MAX.
	maxSpans = 512
	// The kernel looks up the pages of each span anew, which costs more than copying the bytes between two that are this near.
	maxGapBytes = 256
)

var (
	// ErrDenied means that we lack the right to trace the process, or that a filter forbids the system call.
	ErrDenied = errors.New("no right to read its memory")
	// ErrGone means that the process has exited.
	ErrGone = errors.New("it has exited")
)

// Process is a [runtimes.Source].
type Process struct {
	PID uint32
	// TID, if set, is a thread to read through. The first thread may exit before the others, and then has no memory.
	TID uint32

	local  []unix.Iovec
	remote []unix.RemoteIovec
	gap    [maxGapBytes]byte
}

// Read fills all spans.
func (p *Process) Read(spans []runtimes.Span) error {
	for part := range slices.Chunk(spans, maxSpans) {
		if err := p.read(part); err != nil {
			return err
		}
	}
	return nil
}

// add lists a span for the next system call.
func (p *Process) add(address uintptr, into []byte) {
	if n := len(p.remote); n > 0 {
		last := &p.remote[n-1]
		if end := last.Base + uintptr(last.Len); end > last.Base && address >= end && address-end <= maxGapBytes {
			last.Len += p.receive(p.gap[:address-end]) + p.receive(into)
			return
		}
	}
	p.remote = append(p.remote, unix.RemoteIovec{Base: address, Len: p.receive(into)})
}

func (p *Process) receive(into []byte) int {
	if len(into) > 0 {
		local := unix.Iovec{Base: &into[0]}
		local.SetLen(len(into))
		p.local = append(p.local, local)
	}
	return len(into)
}

func (p *Process) read(spans []runtimes.Span) error {
	clear(p.local)
	p.local, p.remote = p.local[:0], p.remote[:0]
	for _, span := range spans {
		if uint64(uintptr(span.Address)) != span.Address {
			return runtimes.ErrUnmapped
		}
		if len(span.Into) > 0 {
			p.add(uintptr(span.Address), span.Into)
		}
	}
	wanted := 0
	for _, span := range p.remote {
		wanted += span.Len
	}
	n, err := 0, error(unix.ESRCH)
	if p.TID != 0 {
		n, err = unix.ProcessVMReadv(int(p.TID), p.local, p.remote, 0)
	}
	if errors.Is(err, unix.ESRCH) {
		p.TID = 0
		n, err = unix.ProcessVMReadv(int(p.PID), p.local, p.remote, 0)
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return ErrGone
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOSYS):
		return ErrDenied
	case errors.Is(err, unix.EFAULT), err == nil && n < wanted:
		return runtimes.ErrUnmapped
	}
	return err
}

// ReadAt reads at an address.
func (p *Process) ReadAt(into []byte, address int64) (int, error) {
	if err := p.Read([]runtimes.Span{{Address: uint64(address), Into: into}}); err != nil {
		return 0, err
	}
	return len(into), nil
}
