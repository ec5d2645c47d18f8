package merge

import (
	"hash/maphash"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// takenStacks is the stacks of the record that is being built, and the memory that their columns reuse.
type takenStacks struct {
	ids []int64
	// takenFrames holds the stacks as places in frames, and offsets where each begins.
	takenFrames, offsets []int32
	foldedBytes          int
	// escaped has each text of the frames as it stands in a folded stack, with its separator.
	escaped columns.Dictionary

	lists              map[string]columns.Leaf
	folded, frameKinds columns.Dictionary
	spelled            distinct
}

func (s *stacks) take(place int32) (frames int) {
	for code := s.escaped.Len(); code < s.frames.texts.Len(); code++ {
		s.escaped.Add(folded.Escape(s.frames.texts.Text(int32(code))) + string(folded.Separator))
	}
	taken, functions := s.framesOf(place), s.functions()
	for _, frame := range taken {
		s.foldedBytes += len(s.escaped.Text(functions[frame]))
	}
	s.ids, s.takenFrames = append(s.ids, s.known.Values[place].id), append(s.takenFrames, taken...)
	s.offsets = append(s.offsets, int32(len(s.takenFrames)))
	return len(taken)
}

func (s *stacks) isFull() bool {
	return len(s.takenFrames) >= columns.MaxDistinctFrames || s.foldedBytes >= columns.MaxFoldedBytes
}

func (s *stacks) dropTaken() {
	s.ids, s.takenFrames, s.offsets, s.foldedBytes = s.ids[:0], s.takenFrames[:0], append(s.offsets[:0], 0), 0
}

func (s *stacks) takenColumn(name string) columns.Column {
	switch name {
	case "stack_id":
		return columns.Scalar(columns.Leaf{Int64s: s.ids})
	case "leaf":
		return s.leaves()
	case "folded":
		return s.spell(s.list("stack").Int32s, &s.folded, s.appendFolded)
	case "frame_kinds":
		return s.spell(s.list(name).Int32s, &s.frameKinds, appendKinds)
	case "inlined":
		inlined := s.lists[name].Bools[:0]
		for _, kind := range s.list("frame_kinds").Int32s {
			inlined = append(inlined, kind == kindInlined)
		}
		s.lists[name] = columns.Leaf{Bools: inlined}
		return columns.Column{Offsets: s.offsets, Leaves: []columns.Leaf{s.lists[name]}}
	default:
		return columns.Column{Offsets: s.offsets, Leaves: []columns.Leaf{s.list(name)}}
	}
}

// list returns one field of the taken frames.
func (s *stacks) list(name string) columns.Leaf {
	s.lists[name] = s.frames.column(name).Leaves[0].TakeInto(s.lists[name], s.takenFrames)
	return s.lists[name]
}

func (s *stacks) leaves() columns.Column {
	codes, functions, none := make([]int32, len(s.ids)), s.functions(), s.frames.intern("")
	for i := range codes {
		if codes[i] = none; s.offsets[i] < s.offsets[i+1] {
			codes[i] = functions[s.takenFrames[s.offsets[i]]]
		}
	}
	return columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: &s.frames.texts})
}

// spell builds a column whose text follows from one field of a stack's frames. Many stacks share one.
func (s *stacks) spell(field []int32, texts *columns.Dictionary, appendText func(dst []byte, field []int32) []byte) columns.Column {
	s.spelled.Reset()
	texts.Offsets, texts.Bytes = texts.Offsets[:0], texts.Bytes[:0]
	codes := make([]int32, len(s.ids))
	for i := range codes {
		ofStack := field[s.offsets[i]:s.offsets[i+1]]
		code, isNew := s.spelled.place(maphash.Bytes(textSeed, arrow.GetBytes(ofStack)))
		if codes[i] = code; isNew {
			texts.Bytes = appendText(texts.Bytes, ofStack)
			texts.End()
		}
	}
	return columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: texts})
}

func (s *stacks) appendFolded(dst []byte, functions []int32) []byte {
	for _, function := range slices.Backward(functions) {
		dst = append(dst, s.escaped.Text(function)...)
	}
	return dst[:len(dst)-min(len(functions), 1)]
}

func appendKinds(dst []byte, kinds []int32) []byte {
	for _, kind := range slices.Backward(kinds) {
		dst = append(dst, byte(kind))
	}
	return dst
}
