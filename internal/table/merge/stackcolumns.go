package merge

import (
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// takenStacks is the stacks of the record that is being built, and the memory that their texts reuse.
type takenStacks struct {
	ids                []int64
	taken              columns.Stacks
	folded, frameKinds columns.Dictionary
}

func (s *stacks) take(place int32) (frames int) {
	s.ids = append(s.ids, s.known.Values[place].id)
	s.taken.Add(s.framesOf(place), s.field("stack"))
	return len(s.framesOf(place))
}

func (s *stacks) isFull() bool { return s.taken.IsFull() }

func (s *stacks) dropTaken() {
	s.ids = s.ids[:0]
	s.taken.Reset()
}

func (s *stacks) takenColumn(name string) columns.Compact {
	switch name {
	case "stack_id":
		return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int64s: s.ids})}
	case "leaf":
		return s.taken.Leaves(s.field("stack"), s.frames.intern(""))
	case "folded":
		return s.taken.Folded(&s.folded)
	case "frame_kinds":
		return s.taken.Letters(&s.frameKinds, s.field(name))
	case "inlined":
		list := s.taken.List(s.field("frame_kinds"))
		kinds := list.Entries.Leaves[0].Int32s
		inlined := make([]bool, len(kinds))
		for i, kind := range kinds {
			inlined[i] = kind == kindInlined
		}
		list.Entries.Leaves[0] = columns.Leaf{Bools: inlined}
		return list
	default:
		return s.taken.List(s.field(name))
	}
}
