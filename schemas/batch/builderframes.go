package batch

import (
	"hash/maphash"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// slabEntries is how many locations, or lines, are allocated at once at most.
const slabEntries = 256

var (
	idleFrameTables = sync.Pool{New: func() any { return new(frameTable) }}
	frameSeed       = maphash.MakeSeed()
)

// frameTable turns the frames of one batch into its locations. Its memory serves the next batch too.
type frameTable struct {
	known dense.Table[*Frame, knownFrame]
	// inHand holds the places in known of the stack that is being added.
	inHand []int32

	locations []*Location
	// stacks holds the stacks end to end, as indexes into locations.
	stacks []uint32
	slabs  locationSlabs
}

type knownFrame struct {
	size expansion.Stack
	// index is that of the frame's location, or -1 until it has one.
	index int32
}

// locationSlabs is the room that is left for a batch's locations.
type locationSlabs struct {
	locations    []Location
	binaries     []uint32
	lines        []Line
	linePointers []*Line
}

// meet appends a frame to the stack in hand. The result is valid until the next call.
func (t *frameTable) meet(frame *Frame) *knownFrame {
	at, isNew := t.known.Place(maphash.Comparable(frameSeed, frame), frame)
	t.inHand = append(t.inHand, at)
	known := &t.known.Values[at]
	if isNew {
		known.index, known.size.Frames = -1, max(int64(len(frame.Lines)), 1)
		for _, line := range frame.Lines {
			known.size.TextBytes += int64(max(len(line.GetFunction()), len(line.GetSystemName())))
		}
	}
	return known
}

// add puts the frame at some depth of the stack in hand into the batch.
func (t *frameTable) add(frame *Frame, depth int, binaryIndex func(*Binary) uint32) {
	known := &t.known.Values[t.inHand[depth]]
	if known.index < 0 {
		known.index, t.locations = int32(len(t.locations)), append(t.locations, t.copyOf(frame, binaryIndex))
	}
	t.stacks = append(t.stacks, uint32(known.index))
}

func (t *frameTable) copyOf(frame *Frame, binaryIndex func(*Binary) uint32) *Location {
	s, slab := &t.slabs, min(len(t.locations), slabEntries)
	location := &carve(&s.locations, 1, slab)[0]
	location.Address, location.ElfAddress = frame.Address, frame.ELFAddress
	if frame.Binary != nil {
		location.Binary = &carve(&s.binaries, 1, slab)[0]
		*location.Binary = binaryIndex(frame.Binary)
	}
	if len(frame.Lines) > 0 {
		location.Lines = carve(&s.linePointers, len(frame.Lines), slab)
	}
	for i, from := range frame.Lines {
		line := &carve(&s.lines, 1, slab)[0]
		line.Function, line.SystemName, line.File = from.GetFunction(), from.GetSystemName(), from.GetFile()
		line.Line, line.StartLine, location.Lines[i] = from.GetLine(), from.GetStartLine(), line
	}
	return location
}

// carve takes n entries from a slab, which it replaces by one of the given size if they do not fit.
func carve[T any](slab *[]T, n, size int) []T {
	if len(*slab) < n {
		*slab = make([]T, max(n, size))
	}
	return take(slab, uint32(n))
}

// finish returns the batch's locations and stacks, and ends the use of the table.
func (t *frameTable) finish() (locations []*Location, stacks []uint32) {
	if len(t.stacks) > 0 {
		locations, stacks = slices.Clone(t.locations), slices.Clone(t.stacks)
	}
	clear(t.known.Keys)
	clear(t.locations)
	t.known.Reset()
	t.locations, t.stacks, t.slabs = t.locations[:0], t.stacks[:0], locationSlabs{}
	idleFrameTables.Put(t)
	return locations, stacks
}
