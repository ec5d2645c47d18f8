package cpython

import (
	"errors"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// From 3.11 most frames lie together on a data stack. Before, each is an object on the heap.
	// Both sizes divide a page, so a block is readable whole or not at all.
	dataStackBlockBytes = 2048
	heapBlockBytes      = 256
	// maxSnapshotBytes bounds the memory that one read of a chain takes.
	maxSnapshotBytes = 512 << 10
	// maxSpans is how many spans the kernel takes in one call.
	maxSpans = 1024
)

// snapshot is some blocks of a process's memory.
//
// A chain that is read pointer by pointer changes on the way. So the blocks that it used last time are read
// first, all in one system call, and only a pointer that leads elsewhere costs another.
type snapshot struct {
	memory     *runtimes.Memory
	blockBytes uint64

	data   []byte
	blocks map[uint64]block
	spans  []runtimes.Span
	// last is the block that was last looked at, which as a rule holds the next field too.
	last        []byte
	lastAddress uint64
	// late says that a block was read after the others, and failed that one could not be read.
	late, failed bool
	err          error
}

type block struct {
	offset int
	used   bool
}

// take starts afresh with some blocks, which are in ascending order.
func (s *snapshot) take(addresses []uint64) {
	if s.blocks == nil {
		s.blocks = map[uint64]block{}
	}
	clear(s.blocks)
	s.late, s.failed, s.last, s.spans = false, false, nil, s.spans[:0]
	size := int(s.blockBytes)
	addresses = addresses[:min(len(addresses), maxSpans)]
	s.data = slices.Grow(s.data[:0], len(addresses)*size)[:len(addresses)*size]
	for i, address := range addresses {
		s.blocks[address] = block{offset: i * size}
		if i > 0 && address == addresses[i-1]+s.blockBytes {
			last := &s.spans[len(s.spans)-1]
			last.Into = last.Into[:len(last.Into)+size]
		} else {
			s.spans = append(s.spans, runtimes.Span{Address: address, Into: s.data[i*size : (i+1)*size]})
		}
	}
	if len(s.spans) > 0 && !s.memory.ReadSpans(s.spans) {
		s.noteErr()
		clear(s.blocks)
		s.data = s.data[:0]
	}
}

// uint returns an aligned number, or 0 if it cannot be read.
func (s *snapshot) uint(address, size uint64) (value uint64) {
	within := address & (s.blockBytes - 1)
	if address&(size-1) != 0 || (s.last == nil || s.lastAddress != address-within) && !s.turnTo(address-within) {
		s.failed = true
		return 0
	}
	for _, part := range slices.Backward(s.last[within:][:size]) {
		value = value<<8 | uint64(part)
	}
	return value
}

// turnTo makes a block the last one, and reports whether it could.
func (s *snapshot) turnTo(address uint64) bool {
	b, ok := s.blocks[address]
	if !ok {
		if b, ok = s.fetch(address); !ok {
			return false
		}
	}
	if !b.used {
		s.blocks[address] = block{b.offset, true}
	}
	s.last, s.lastAddress = s.data[b.offset:], address
	return true
}

func (s *snapshot) fetch(address uint64) (block, bool) {
	b := block{offset: len(s.data)}
	if s.failed || b.offset >= maxSnapshotBytes {
		return b, false
	}
	s.late = true
	s.data = append(s.data, make([]byte, s.blockBytes)...)
	ok := s.memory.Read(address, s.data[b.offset:])
	s.noteErr()
	return b, ok
}

// used appends the blocks that were looked at, in ascending order.
func (s *snapshot) used(dst []uint64) []uint64 {
	for address, b := range s.blocks {
		if b.used {
			dst = append(dst, address)
		}
	}
	slices.Sort(dst)
	return dst
}

// noteErr keeps an error that is worth reporting. Stale pointers are a matter of course.
func (s *snapshot) noteErr() {
	if err := s.memory.TakeErr(); s.err == nil && !errors.Is(err, runtimes.ErrUnmapped) {
		s.err = err
	}
}

func (s *snapshot) takeErr() error {
	s.noteErr()
	err := s.err
	s.err = nil
	return err
}
