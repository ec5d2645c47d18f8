package convert

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/fleetprof/fleetprof/internal/format/javaname"
	"github.com/fleetprof/fleetprof/internal/format/jfr"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// async-profiler writes a function as a method of its library, with a descriptor that no Java method can have.
const (
	nativeDescriptor = "()L;"
	kernelDescriptor = "(Lk;)L;"
)

// unknownFunction names what a recording lacks. A worker would take a frame without a name for an address outside every mapping.
const unknownFunction = "[unknown]"

// jfrStacks turns the stack traces of one chunk into frames. Its maps are by a constant's place.
type jfrStacks struct {
	reserve  func(bytes int64) error
	stacks   map[int]jfrStack
	methods  map[int]*jfrMethod
	inlined  map[int]bool
	binaries map[string]*batch.Binary
	// frames is by the methods and lines of the calls in a frame.
	frames map[string]*batch.Frame

	// What a stack is gathered in.
	calls    []jfrCall
	key      []byte
	gathered []*batch.Frame
}

type jfrStack struct {
	frames             []*batch.Frame
	missing, truncated bool
}

type jfrMethod struct {
	place  int
	name   string
	binary *batch.Binary
}

type jfrCall struct {
	*jfrMethod
	line uint32
}

func newJFRStacks(reserve func(int64) error) jfrStacks {
	return jfrStacks{
		reserve: reserve, stacks: map[int]jfrStack{}, methods: map[int]*jfrMethod{}, inlined: map[int]bool{},
		binaries: map[string]*batch.Binary{}, frames: map[string]*batch.Frame{},
	}
}

// of returns a trace's frames, leaf first, and at most a few over the limit.
func (s *jfrStacks) of(trace jfr.Value) (jfrStack, error) {
	if stack, known := s.stacks[trace.Place()]; known {
		return stack, nil
	}
	s.gathered = s.gathered[:0]
	for call := range trace.Items("frames") {
		method, err := s.method(call.Field("method"))
		if err == nil && len(s.calls) > 0 && (method.binary != s.calls[0].binary || len(s.calls) == batch.MaxInlineDepth) {
			err = s.endFrame()
		}
		s.calls = append(s.calls, jfrCall{method, lineNumber(call.Field("lineNumber").Int())})
		if err == nil && !s.isInlined(call.Field("type")) {
			err = s.endFrame()
		}
		if err != nil {
			return jfrStack{}, err
		}
		if len(s.gathered) > batch.MaxDepth {
			break
		}
	}
	stack := jfrStack{missing: len(s.gathered)+len(s.calls) == 0, truncated: trace.Field("truncated").Int() != 0}
	if stack.missing {
		s.calls = append(s.calls, jfrCall{jfrMethod: &jfrMethod{place: -1, name: unknownFunction}})
	}
	if len(s.calls) > 0 {
		if err := s.endFrame(); err != nil {
			return jfrStack{}, err
		}
	}
	if err := s.reserve(rowMemory*2 + numberMemory*int64(len(s.gathered))); err != nil {
		return jfrStack{}, err
	}
	stack.frames = slices.Clone(s.gathered)
	s.stacks[trace.Place()] = stack
	return stack, nil
}

// isInlined reports whether a type of call says that it lies within the frame of the next.
func (s *jfrStacks) isInlined(kind jfr.Value) bool {
	const maxKinds = 64 // There are 7.
	inlined, known := s.inlined[kind.Place()]
	if !known {
		if inlined = kind.Text() == "Inlined"; len(s.inlined) < maxKinds {
			s.inlined[kind.Place()] = inlined
		}
	}
	return inlined
}

// endFrame makes one frame of the calls in hand.
func (s *jfrStacks) endFrame() error {
	calls := s.calls
	s.calls, s.key = s.calls[:0], s.key[:0]
	for _, call := range calls {
		s.key = binary.AppendUvarint(binary.AppendUvarint(s.key, uint64(call.place)), uint64(call.line))
	}
	frame := s.frames[string(s.key)]
	if frame == nil {
		if err := s.reserve(entryMemory/2 + frameLineMemory*int64(len(calls))); err != nil {
			return err
		}
		frame = &batch.Frame{Binary: calls[0].binary}
		for _, call := range calls {
			frame.Lines = append(frame.Lines, &batch.Line{Function: call.name, Line: call.line})
		}
		s.frames[string(s.key)] = frame
	}
	s.gathered = append(s.gathered, frame)
	return nil
}

func (s *jfrStacks) method(v jfr.Value) (*jfrMethod, error) {
	if method := s.methods[v.Place()]; method != nil {
		return method, nil
	}
	class, name, path := v.Field("type").Field("name").Text(), v.Field("name").Text(), language.Java.Binary()
	switch descriptor := v.Field("descriptor").Text(); {
	case descriptor == kernelDescriptor && name != "":
		path = "[kernel.kallsyms]"
	case descriptor == nativeDescriptor && name != "":
		path = class
	case class != "" && name != "":
		name = javaname.Class(safetext.Name(class)) + "." + name
	default:
		name = cmp.Or(name, javaname.Class(safetext.Name(class)), unknownFunction)
	}
	if path != "" && s.binaries[path] == nil {
		if err := s.reserve(entryMemory + 2*int64(len(path))); err != nil {
			return nil, err
		}
		s.binaries[path] = newBinary(path, "")
	}
	method := &jfrMethod{v.Place(), safetext.Name(name), s.binaries[path]}
	s.methods[v.Place()] = method
	return method, s.reserve(2*rowMemory + int64(max(len(name), len(method.name))))
}
