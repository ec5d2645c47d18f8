package columns

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// FrameLists is a record's lists of frames, for a reader that wants to look at each distinct frame once.
type FrameLists struct {
	// Picks holds the rows' stacks end to end, leaf first, as positions in the fields. Equal frames need not have the same one.
	Picks []int32
	// Frames is the length of each field.
	Frames int

	offsets  []int32
	record   arrow.Record
	isPicked bool
}

// FrameListsOf takes a record that has been through [Conform]. If it has no stack column, every row's stack is empty.
func FrameListsOf(record arrow.Record) FrameLists {
	stack := CompactNamed(record, "stack")
	if stack.Picks != nil {
		picks := stack.picksByRow()
		return FrameLists{picks.Leaves[0].Int32s, stack.Entries.Leaves[0].Len(), picks.Offsets, record, true}
	}
	lists := FrameLists{offsets: Named(record, "stack").Offsets, record: record}
	if lists.offsets != nil {
		lists.Frames = int(lists.offsets[len(lists.offsets)-1])
		lists.Picks = NumbersBelow(lists.Frames)
	}
	return lists
}

// Span returns the positions, in Picks, of a row's stack.
func (l *FrameLists) Span(row int) (start, end int) { return (&Column{Offsets: l.offsets}).Span(row) }

// Field returns a list as a column with a row for each frame.
func (l *FrameLists) Field(name string) Column {
	if l.isPicked {
		return Column{Leaves: CompactNamed(l.record, name).Entries.Leaves}
	}
	return Column{Leaves: Named(l.record, name).Leaves}
}

// NumbersBelow returns 0 to n-1.
func NumbersBelow(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// A Picker finds the distinct frames of lists that are given one after another, and holds none of the lists.
//
// At first it takes all frames for the same, and each list splits those that it tells apart.
// A list that tells nothing new costs one comparison for each value.
type Picker struct {
	// Picks is as in [Compact].
	Picks []int32
	// Fields has for each list the index of every distinct frame.
	Fields [][]int32

	frames int
	// splits holds the frames that the list in hand has added.
	splits dense.Table[split, struct{}]
}

// A split is a frame that is like its parent in all earlier lists.
type split struct{ parent, index int32 }

// NewPicker returns a picker for lists of so many values.
func NewPicker(values int) *Picker {
	return &Picker{Picks: make([]int32, values), frames: min(values, 1)}
}

// Add takes a list as indexes below a limit. It needs none if the limit is 1.
func (p *Picker) Add(indexes []int32, limit int) {
	if limit <= 1 {
		p.Fields = append(p.Fields, make([]int32, p.frames))
		return
	}
	const unset = -1
	field, picks := slices.Repeat([]int32{unset}, p.frames), p.Picks[:len(indexes)]
	// latest holds for each index its latest split, plus 1, which mostly saves the look-up.
	var latest []int32
	for i, index := range indexes {
		switch pick := picks[i]; field[pick] {
		case index:
		case unset:
			field[pick] = index
		default:
			if latest == nil {
				latest = make([]int32, limit)
			}
			if latest[index] == 0 || p.splits.Keys[latest[index]-1].parent != pick {
				place, _ := p.splits.Place(dense.Mix(uint64(pick), uint64(index)), split{pick, index})
				latest[index] = place + 1
			}
			picks[i] = int32(p.frames) + latest[index] - 1
		}
	}
	p.addField(field)
}

// addField adds the field of the frames that were known before, and gives all fields those that were split off.
func (p *Picker) addField(field []int32) {
	for i, earlier := range p.Fields {
		earlier = slices.Grow(earlier, len(p.splits.Keys))
		for _, s := range p.splits.Keys {
			earlier = append(earlier, earlier[s.parent])
		}
		p.Fields[i] = earlier
	}
	for _, s := range p.splits.Keys {
		field = append(field, s.index)
	}
	p.Fields = append(p.Fields, field)
	p.frames += len(p.splits.Keys)
	p.splits.Reset()
}
