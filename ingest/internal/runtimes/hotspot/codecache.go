package hotspot

import (
	"math"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	maxHeaps = 8 // HotSpot has one or three.
	// Once the interpreter is generated, its buffer is trimmed to fit within this.
	maxInterpreterSlack = 4096

	freeSegment = 0xff
	// One read of the segment map reaches back over this many segments, of 64 or 128 bytes each.
	segmentsPerRead = 512
	maxSegmentReads = 64
)

// extent is the addresses from start up to limit.
type extent struct{ start, limit uint64 }

func (e extent) holds(address uint64) bool { return e.start <= address && address < e.limit }

// codeHeap is a part of the code cache. Its map has a byte for each segment: how far to step back towards the block's first.
type codeHeap struct {
	extent
	segmentMap      uint64
	log2SegmentSize uint8
}

// codeCache is where all generated code lies. None of it moves once the virtual machine has started.
type codeCache struct {
	heaps []codeHeap
	// bounds holds all heaps, and so rules out most words of a stack at once.
	bounds      extent
	interpreter extent
	// callStubReturn is where Java code returns to the stub through which native code calls it.
	callStubReturn uint64
	// steps receives a part of a segment map.
	steps [segmentsPerRead]byte
}

func findCodeCache(l *layout, memory *runtimes.Memory) (*codeCache, error) {
	heaps, queue := memory.Word(l.static.heaps), memory.Word(l.static.interpreter)
	code := &codeCache{callStubReturn: memory.Word(l.static.callStubReturn)}
	if err := memory.TakeErr(); err != nil {
		return nil, err
	}
	if heaps == 0 || queue == 0 || code.callStubReturn == 0 {
		return nil, runtimes.ErrNotReady
	}
	start, used, room := l.queue.buffer.read(memory, queue), l.queue.end.read(memory, queue), l.queue.limit.read(memory, queue)
	code.interpreter = extent{start, start + used}
	list := l.array.data.read(memory, heaps)
	for i := range min(l.array.length.read(memory, heaps), maxHeaps) {
		heap := memory.Word(list + i*wordBytes)
		space := heap + l.heap.memory.offset
		code.heaps = append(code.heaps, codeHeap{
			extent:          extent{l.space.low.read(memory, space), l.space.high.read(memory, space)},
			segmentMap:      l.space.low.read(memory, heap+l.heap.segmentMap.offset),
			log2SegmentSize: uint8(l.heap.log2SegmentSize.read(memory, heap)),
		})
	}
	if err := memory.TakeErr(); err != nil {
		return nil, err
	}
	code.bounds.start = math.MaxUint64
	for _, heap := range code.heaps {
		code.bounds = extent{min(code.bounds.start, heap.start), max(code.bounds.limit, heap.limit)}
	}
	if used == 0 || room-used > maxInterpreterSlack {
		return nil, runtimes.ErrNotReady
	}
	return code, nil
}

func (c *codeCache) heapOf(address uint64) *codeHeap {
	for i := range c.heaps {
		if c.heaps[i].holds(address) {
			return &c.heaps[i]
		}
	}
	return nil
}

func (c *codeCache) holds(address uint64) bool {
	return c.bounds.holds(address) && c.heapOf(address) != nil
}

// blockOf returns the start of the heap's block around an address.
func (c *codeCache) blockOf(memory *runtimes.Memory, address uint64) (uint64, bool) {
	heap := c.heapOf(address)
	if heap == nil {
		return 0, false
	}
	segment := (address - heap.start) >> heap.log2SegmentSize
	for range maxSegmentReads {
		first := segment - min(segment, segmentsPerRead-1)
		steps := c.steps[:segment-first+1]
		if !memory.Read(heap.segmentMap+first, steps) {
			break
		}
		for segment >= first {
			step := uint64(steps[segment-first])
			if step == 0 {
				return heap.start + segment<<heap.log2SegmentSize, true
			}
			if step == freeSegment || step > segment {
				return 0, false
			}
			segment -= step
		}
	}
	return 0, false
}
