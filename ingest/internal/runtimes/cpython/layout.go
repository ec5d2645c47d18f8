package cpython

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// layout says where one minor version keeps its fields on one architecture. testdata/layout.c gives each one's name in C.
type layout struct {
	Minor, Word uint64

	FreeThreaded, RuntimeInterpreters   uint64
	InterpreterNext, InterpreterThreads uint64

	ThreadNext, ThreadPthread, ThreadTID, ThreadFrame, ThreadCFrame uint64
	ThreadRootCFrame, CFramePrevious, CFrameFrame                   uint64

	FramePrevious, FrameCode, FrameInstruction, FrameStackDepth uint64
	// The byte at FrameState is StateMark in a frame that is executing (to 3.10), that is the first of its
	// evaluation loop (3.11), or that is the loop's entry frame, on the C stack (from 3.12).
	FrameState, StateMark uint64
	// ReferenceTags are the bits of FrameCode that are not part of the address.
	ReferenceTags uint64

	CodeName, CodeFile, CodeFirstLine, CodeLines, CodeBytecode, CodeVersion uint64

	ObjectType, ObjectSize, TypeName, BytesData uint64

	TextLength, TextState, TextPointer, TextASCIIData, TextCompactData uint64
	TextKindMask, TextCompactMask, TextASCIIMask                       uint64

	// For each opcode: its [role], and the number of cache entries after it, as a digit.
	Roles, Caches string
}

// The versions at which the interpreter's structures changed.
const (
	// firstWithCFrames keeps a record of each evaluation loop on the C stack.
	firstWithCFrames = 10
	// firstWithInlinedCalls runs many frames in one loop, and holds bytecode inside the code object.
	firstWithInlinedCalls = 11
	// firstWithEntryFrames links a frame on the C stack into the chain, for each loop.
	firstWithEntryFrames = 12
	// firstDescribed starts _PyRuntime with its own offsets, and has no CFrames.
	firstDescribed = 13
)

//go:generate go test -run TestLayoutsMatchTheHeaders -update
//go:embed layouts.json
var layoutsJSON []byte

var layouts = sync.OnceValues(func() (all map[string]layout, err error) {
	err = json.Unmarshal(layoutsJSON, &all)
	return all, err
})

func layoutKey(minor uint64, arch batch.Arch) string { return fmt.Sprintf("3.%d %s", minor, arch) }

// describe replaces the places of offsets in _Py_DebugOffsets by the offsets, which differ between patch releases.
func (l *layout) describe(memory *runtimes.Memory, runtime uint64) error {
	const (
		cookie           = "xdebugpy"
		descriptionBytes = 1024
		maxFieldOffset   = 1024
		// The interpreter's and the runtime's states are large, and are read a field at a time.
		maxStateOffset = 1 << 20
	)
	var description [descriptionBytes]byte
	if !memory.Read(runtime, description[:]) {
		return memory.TakeErr()
	}
	at := func(place uint64) uint64 { return binary.LittleEndian.Uint64(description[place:]) }
	switch {
	case at(0) == 0:
		return runtimes.ErrNotReady
	case string(description[:len(cookie)]) != cookie:
		return unsupported("this build of Python 3.%d", l.Minor)
	case at(l.FreeThreaded) != 0:
		return unsupported("free-threaded Python 3.%d", l.Minor)
	}
	for limit, fields := range map[uint64][]*uint64{
		maxStateOffset: {&l.RuntimeInterpreters, &l.InterpreterNext, &l.InterpreterThreads},
		maxFieldOffset: {
			&l.ThreadNext, &l.ThreadPthread, &l.ThreadTID, &l.ThreadFrame,
			&l.FramePrevious, &l.FrameCode, &l.FrameInstruction, &l.FrameState,
			&l.CodeName, &l.CodeFile, &l.CodeFirstLine, &l.CodeLines, &l.CodeBytecode,
		},
	} {
		for _, field := range fields {
			if *field = at(*field); *field > limit {
				return unsupported("this build of Python 3.%d", l.Minor)
			}
		}
	}
	return nil
}

// word returns the pointer at an offset in bytes that were read.
func (l *layout) word(data []byte, offset uint64) uint64 {
	if l.Word == 4 {
		return uint64(binary.LittleEndian.Uint32(data[offset:]))
	}
	return binary.LittleEndian.Uint64(data[offset:])
}

// extent returns how many bytes of a structure cover some fields.
func (l *layout) extent(offsets ...uint64) (size uint64) {
	for _, offset := range offsets {
		size = max(size, offset+l.Word)
	}
	return size
}
