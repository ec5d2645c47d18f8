package aggregate

import (
	"sync"

	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// The letters of the frame_kinds column. Package language has those of runtimes. Their inlined frames
// have the letter of all others, by which the first release finds the frames of one location.
const (
	kindUser    = 'u'
	kindKernel  = 'k'
	kindInlined = 'i'
	kindUnnamed = '?'
	// An unnamed kernel frame has its own letter, so that no fact is lost.
	kindUnnamedKernel = '!'
)

// frameTable lists every frame of every location once. The stack columns pick from it.
type frameTable struct {
	// starts holds where each location's frames begin, and then the end.
	starts []int32
	frames []placedFrame
	// columns has an entry for each field of the samples table. It is built when first asked for.
	columns map[string]func() columns.Column
}

type placedFrame struct {
	*Frame
	location *Location
	kind     byte
}

func newFrameTable(locations []*Location) *frameTable {
	t := &frameTable{
		starts: make([]int32, 1, len(locations)+1), frames: make([]placedFrame, 0, len(locations)),
		columns: map[string]func() columns.Column{},
	}
	for _, field := range tables.Samples().Fields() {
		t.columns[field.Name] = sync.OnceValue(func() columns.Column { return t.build(field.Name) })
	}
	for _, location := range locations {
		for i := range location.Frames {
			t.frames = append(t.frames, placedFrame{&location.Frames[i], location, frameKind(location, i)})
		}
		t.starts = append(t.starts, int32(len(t.frames)))
	}
	return t
}

func frameKind(location *Location, i int) byte {
	switch mark := language.OfBinary(location.Binary); {
	case i < len(location.Frames)-1:
		return kindInlined
	case mark != nil && !location.Kernel:
		return mark.Letter
	case location.Kernel && location.Named():
		return kindKernel
	case location.Kernel:
		return kindUnnamedKernel
	case location.Named():
		return kindUser
	default:
		return kindUnnamed
	}
}

// field returns one field of every frame.
func (t *frameTable) field(name string) *columns.Leaf { return &t.columns[name]().Leaves[0] }

func (t *frameTable) build(name string) columns.Column {
	smallNumbers := func(number func(placedFrame) int32) columns.Column {
		return columns.Scalar(columns.Leaf{Int32s: each(t.frames, number)})
	}
	switch name {
	case "stack":
		return textColumn(t.frames, func(f placedFrame) string { return f.Function })
	case "system_names":
		return textColumn(t.frames, func(f placedFrame) string { return f.SystemName })
	case "files":
		return textColumn(t.frames, func(f placedFrame) string { return f.File })
	case "binaries":
		return textColumn(t.frames, func(f placedFrame) string { return f.location.Binary })
	case "build_ids":
		return textColumn(t.frames, func(f placedFrame) string { return f.location.BuildID })
	case "lines":
		return smallNumbers(func(f placedFrame) int32 { return int32(f.Line) })
	case "start_lines":
		return smallNumbers(func(f placedFrame) int32 { return int32(f.StartLine) })
	case "frame_kinds":
		return smallNumbers(func(f placedFrame) int32 { return int32(f.kind) })
	case "addresses":
		return numberColumn(t.frames, func(f placedFrame) int64 { return int64(f.location.Address) })
	case "inlined":
		return flagColumn(t.frames, func(f placedFrame) bool { return f.kind == kindInlined })
	case "file_offsets":
		return flagColumn(t.frames, func(f placedFrame) bool { return f.location.FileOffset })
	default:
		panic("aggregate: the samples table has a column that nothing fills: " + name)
	}
}
