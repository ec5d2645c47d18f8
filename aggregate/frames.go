package aggregate

import (
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/format/folded"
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
	folded []string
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
		starts: make([]int32, 1, len(locations)+1), frames: make([]placedFrame, 0, len(locations)), folded: make([]string, 0, len(locations)),
		columns: map[string]func() columns.Column{},
	}
	for _, field := range tables.Samples().Fields() {
		t.columns[field.Name] = sync.OnceValue(func() columns.Column { return t.build(field.Name) })
	}
	for _, location := range locations {
		for i := range location.Frames {
			t.frames = append(t.frames, placedFrame{&location.Frames[i], location, frameKind(location, i)})
			t.folded = append(t.folded, folded.Escape(location.Frames[i].Function))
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

// column returns one field of every frame.
func (t *frameTable) column(name string) columns.Column { return t.columns[name]() }

func (t *frameTable) build(name string) columns.Column {
	lines := func(line func(placedFrame) int32) columns.Column {
		return columns.Scalar(columns.Leaf{Int32s: each(t.frames, line)})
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
		return lines(func(f placedFrame) int32 { return int32(f.Line) })
	case "start_lines":
		return lines(func(f placedFrame) int32 { return int32(f.StartLine) })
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

// appendFolded appends the names of a stack, root first.
func (t *frameTable) appendFolded(dst []byte, stack []int32) []byte {
	for i, frame := range slices.Backward(stack) {
		if dst = append(dst, t.folded[frame]...); i > 0 {
			dst = append(dst, folded.Separator)
		}
	}
	return dst
}

// appendKinds appends a letter for each frame of a stack, root first.
func (t *frameTable) appendKinds(dst []byte, stack []int32) []byte {
	for _, frame := range slices.Backward(stack) {
		dst = append(dst, t.frames[frame].kind)
	}
	return dst
}
