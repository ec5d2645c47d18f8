package merge

import (
	"cmp"
	"hash/maphash"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// frameColumns are the lists that make a frame. It also has its letter of frame_kinds, as a number.
var frameColumns = []string{"stack", "system_names", "files", "lines", "start_lines", "binaries", "build_ids", "addresses", "file_offsets", "frame_kinds"}

// derivedColumns follow from the frames.
var derivedColumns = []string{"leaf", "folded", "inlined"}

// Letters of the frame_kinds column.
const kindUser, kindInlined = 'u', 'i'

// stacks holds the items of the samples table.
type stacks struct {
	frames entries
	// known is keyed by stack_id, or by a hash of the frames where a record that others built leaves that at 0.
	known dense.Table[uint64, stack]
	// stackFrames holds the stacks end to end, leaf first, as places in frames.
	stackFrames []int32
	takenStacks
}

type stack struct {
	id         int64
	start, end int32
}

func (s *stacks) knows(id uint64) bool {
	_, found := s.known.Find(id, id)
	return found
}

func (s *stacks) framesOf(place int32) []int32 {
	return s.stackFrames[s.known.Values[place].start:s.known.Values[place].end]
}

// field returns one field of every frame.
func (s *stacks) field(name string) *columns.Leaf { return &s.frames.column(name).Leaves[0] }

// placeRows takes a record that has lists at least for the first row of each stack that is not known.
func (s *stacks) placeRows(record arrow.Record, places []int32) {
	ids, reader := columns.Named(record, "stack_id").Leaves[0].Int64s, newFrameReader(&s.frames, record)
	for row, id := range ids {
		if row > 0 && id == ids[row-1] && id != 0 {
			places[row] = places[row-1]
			continue
		}
		key, first := uint64(id), len(s.stackFrames)
		if id == 0 {
			s.stackFrames = reader.appendStack(s.stackFrames, row)
			key, s.stackFrames = maphash.Bytes(textSeed, arrow.GetBytes(s.stackFrames[first:])), s.stackFrames[:first]
		}
		place, isNew := s.known.Place(key, key)
		if places[row] = place; isNew {
			s.stackFrames = reader.appendStack(s.stackFrames, row)
			s.known.Values[place] = stack{id, int32(first), int32(len(s.stackFrames))}
		}
	}
}

// ranks orders stacks by their functions, of which any order will do, and then by their addresses.
func (s *stacks) ranks() []int32 {
	addresses := s.field("addresses").Int64s
	return counts.StackOrder{Stack: s.framesOf, Names: s.field("stack").Int32s, Compare: func(a, b int32) int {
		return cmp.Or(cmp.Compare(addresses[a], addresses[b]), cmp.Compare(a, b))
	}}.Ranks(len(s.known.Keys))
}

func (s *stacks) bytes() int64 {
	const bytesPerStack = bytesPerPlace + 32
	// Building a record takes a number for each frame and each text.
	return s.frames.bytes() + int64(bytesPerStack*len(s.known.Keys)+4*(cap(s.stackFrames)+s.frames.len()+s.frames.texts.Len()))
}

func (s *stacks) forget() {
	s.frames, s.taken = entries{names: frameColumns}, columns.Stacks{}
	s.known, s.stackFrames = dense.Table[uint64, stack]{}, nil
}
