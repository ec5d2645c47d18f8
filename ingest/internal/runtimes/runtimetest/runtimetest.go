// Package runtimetest gives the tests of readers a process to read: one made of bytes, or a child of their own.
package runtimetest

import (
	"cmp"
	"os"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/exports"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Image is a [runtimes.Source] that holds some bytes at each of some addresses.
type Image map[uint64][]byte

// Read fills all spans, each from one piece.
func (image Image) Read(spans []runtimes.Span) error {
	for _, span := range spans {
		found := len(span.Into) == 0
		for start, data := range image {
			if at := span.Address - start; at < uint64(len(data)) && len(data[at:]) >= len(span.Into) {
				copy(span.Into, data[at:])
				found = true
			}
		}
		if !found {
			return runtimes.ErrUnmapped
		}
	}
	return nil
}

// Child describes a running process for [runtimes.Runtime.Attach], and fails the test unless it has mapped that runtime.
// Give its memory [runtimes.ReadAllowance] before each Read.
func Child(t testing.TB, runtime runtimes.Runtime, pid int, arch batch.Arch) *runtimes.Process {
	t.Helper()
	code, err := procfs.Code(uint32(pid), uint32(pid))
	slices.SortStableFunc(code, func(a, b perfevent.Mmap) int { return cmp.Compare(a.Offset, b.Offset) }) // V8 maps a part of its code again.
	for _, m := range code {
		file, err := os.Open(m.Path)
		if err != nil {
			continue
		}
		t.Cleanup(func() { file.Close() })
		if binary, err := exports.InFile(file, exports.Mapping{Path: m.Path, Start: m.Start, Offset: m.Offset}); err == nil && runtime.Recognizes(binary) {
			memory := runtimes.NewMemory(&remote.Process{PID: uint32(pid)}, arch.WordBytes())
			memory.Allow(runtimes.AttachAllowance)
			return &runtimes.Process{Arch: arch, Binary: binary, Memory: memory}
		}
	}
	t.Fatalf("process %d has mapped no runtime of %s (reading its maps: %v)", pid, runtime.Language(), err)
	return nil
}
