package remote

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

func TestReadsAreWholeOrFail(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil || unix.Mprotect(memory[page:], unix.PROT_NONE) != nil {
		t.Fatal("no guarded page: ", err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	exited := exec.Command("true")
	if err := exited.Run(); err != nil {
		t.Fatal(err)
	}
	start, gone := uint64(uintptr(unsafe.Pointer(&memory[0]))), uint32(exited.Process.Pid)
	spans := []runtimes.Span{{}}
	for i := range 2 * maxSpans {
		at := i * i % (page - 2) // Some are near enough to be joined, and some are not, or go back.
		memory[at], memory[at+1] = byte(at), byte(at+1)
		spans = append(spans, runtimes.Span{Address: start + uint64(at), Into: make([]byte, 2)})
	}

	self := Process{PID: uint32(os.Getpid()), TID: gone}
	if err := self.Read(spans); err != nil {
		t.Errorf("many spans, after the thread has exited: %v", err)
	}
	for _, span := range spans[1:] {
		if at := span.Address - start; span.Into[0] != byte(at) || span.Into[1] != byte(at+1) {
			t.Fatalf("at %d lies %x", at, span.Into)
		}
	}
	for _, address := range []uint64{0, start + uint64(page) - 1, 1 << 63} {
		if err := self.Read([]runtimes.Span{spans[1], {Address: address, Into: make([]byte, 2)}}); !errors.Is(err, runtimes.ErrUnmapped) {
			t.Errorf("at %#x: %v", address, err)
		}
	}
	if err := (&Process{PID: gone}).Read(spans); !errors.Is(err, ErrGone) {
		t.Errorf("after the exit: %v", err)
	}
}
