package merge

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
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
	// kinds is memory that reading reuses.
	kinds []int32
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

// functions returns the code of each frame's name.
func (s *stacks) functions() []int32 { return s.frames.column("stack").Leaves[0].Int32s }

// placeRows takes a record that has lists at least for the first row of each stack that is not known.
func (s *stacks) placeRows(record arrow.Record, places []int32) {
	ids, lists, frames := columns.Named(record, "stack_id").Leaves[0].Int64s, columns.Named(record, "stack"), s.hashFrames(record)
	for row, id := range ids {
		if row > 0 && id == ids[row-1] && id != 0 {
			places[row] = places[row-1]
			continue
		}
		key := uint64(id)
		start, end := lists.Span(row)
		if id == 0 {
			key = maphash.Bytes(textSeed, arrow.GetBytes(s.frames.hashes[start:end]))
		}
		place, isNew := s.known.Place(key, key)
		if places[row] = place; isNew {
			first := len(s.stackFrames)
			if cap(s.stackFrames) < first+end-start { // Doubling copies less than append would.
				s.stackFrames = slices.Grow(s.stackFrames, first+end-start)
			}
			for frame := start; frame < end; frame++ {
				s.stackFrames = append(s.stackFrames, s.frames.place(frames, frame))
			}
			s.known.Values[place] = stack{id, int32(first), int32(len(s.stackFrames))}
		}
	}
}

// hashFrames returns the frames of a record as columns with a row for each, or nil if it lacks the lists.
func (s *stacks) hashFrames(record arrow.Record) []columns.Column {
	frames := named(record, frameColumns)
	offsets, letters := frames[0].Offsets, frames[len(frames)-1]
	if offsets == nil {
		return nil
	}
	s.kinds = s.kinds[:0]
	for row := range len(offsets) - 1 {
		depth := int(offsets[row+1] - offsets[row])
		if depth == 0 {
			continue
		}
		text := letters.Text(row)
		for fromRoot := depth - 1; fromRoot >= 0; fromRoot-- {
			kind := int32(kindUser)
			if fromRoot < len(text) {
				kind = int32(text[fromRoot])
			}
			s.kinds = append(s.kinds, kind)
		}
	}
	frames[len(frames)-1] = columns.Scalar(columns.Leaf{Int32s: s.kinds})
	for i := range frames {
		frames[i].Offsets = nil
	}
	s.frames.hash(frames, len(s.kinds))
	return frames
}

// ranks orders stacks by their functions from the root on, and then by their addresses.
// Neighbours then share their callers, and often every column but the lines and addresses.
func (s *stacks) ranks() []int32 {
	functions, addresses := s.functions(), s.frames.column("addresses").Leaves[0].Int64s
	names := make([]int32, 0, len(s.stackFrames))
	for place := range int32(len(s.known.Keys)) {
		for _, frame := range slices.Backward(s.framesOf(place)) {
			names = append(names, functions[frame])
		}
	}
	// Any order of the functions will do, so whole stacks compare as plain bytes.
	spelling := func(place int32) []byte {
		return arrow.GetBytes(names[s.known.Values[place].start:s.known.Values[place].end])
	}
	return dense.Ranks(len(s.known.Keys), func(a, b int32) int {
		if order := bytes.Compare(spelling(a), spelling(b)); order != 0 {
			return order
		}
		others := s.framesOf(b)
		for i, frame := range slices.Backward(s.framesOf(a)) {
			if frame != others[i] {
				return cmp.Or(cmp.Compare(addresses[frame], addresses[others[i]]), cmp.Compare(frame, others[i]))
			}
		}
		return 0
	})
}

func (s *stacks) bytes() int64 {
	const bytesPerStack, bytesPerRankedFrame = bytesPerPlace + 32, 4
	return s.frames.bytes() + int64(bytesPerStack*len(s.known.Keys)+4*cap(s.stackFrames)+bytesPerRankedFrame*len(s.stackFrames)+cap(s.escaped.Bytes))
}

func (s *stacks) forget() {
	s.frames, s.escaped = entries{names: frameColumns}, columns.Dictionary{}
	s.known, s.stackFrames = dense.Table[uint64, stack]{}, nil
}
