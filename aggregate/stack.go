package aggregate

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
)

// Frame is one function at a location, physical or inlined.
type Frame struct {
	Function string
	// SystemName is the linkage name. It is empty only where the frame has no name.
	SystemName string
	File       string
	Line       uint32
	StartLine  uint32
}

// Location is one address and its names. Make it with [NewLocation], and do not change it afterwards.
type Location struct {
	// These come first, since the loops over stacks read nothing else.
	id    uint64
	named bool
	// textBytes is the length of the frames as folded text.
	textBytes int64

	// Binary is the path on the host, and is empty where nothing was mapped.
	Binary  string
	BuildID string
	// Address is ready to look up: an ELF address, unless FileOffset is set.
	Address    uint64
	FileOffset bool
	Kernel     bool
	// Frames is innermost first. All but the last are inlined.
	Frames []Frame
	// FunctionStart is where the physical function begins, or 0 if that is not known.
	FunctionStart uint64
}

// NewLocation completes a location. One without frames gets a frame that is named after its binary.
func NewLocation(l Location) *Location {
	if len(l.Frames) == 0 {
		l.Frames = []Frame{{Function: placeholder(l.Binary)}}
	}
	key := appendTexts(make([]byte, 0, 1024), l.Binary, l.BuildID)
	key = append(binary.AppendUvarint(key, l.Address), flagByte(l.FileOffset), flagByte(l.Kernel))
	l.textBytes = 0
	for _, frame := range l.Frames {
		l.textBytes += expansion.NameBytes(frame.Function)
		key = appendTexts(key, frame.Function, frame.SystemName, frame.File)
		key = binary.AppendUvarint(key, uint64(frame.Line)<<32|uint64(frame.StartLine))
	}
	l.id, l.named = xxh3.Hash(key), l.Frames[0].SystemName != ""
	return &l
}

// Named reports whether the location's function is known.
func (l *Location) Named() bool { return l.named }

// FoldedBytes returns what the location's frames add to a folded stack, with escapes and separators. It reads no name.
// A tally takes stacks of any size, so add this up to refuse those whose rows would not fit in memory.
func (l *Location) FoldedBytes() int64 { return l.textBytes }

func placeholder(binary string) string {
	switch {
	case binary == "":
		return "[unknown]"
	case strings.HasPrefix(binary, "[") && strings.HasSuffix(binary, "]"):
		return binary
	default:
		return "[" + path.Base(binary) + "]"
	}
}

func appendTexts(key []byte, texts ...string) []byte {
	for _, text := range texts {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	return key
}

func flagByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Stack is a call stack. Make it with [NewStack].
type Stack struct {
	// Locations is leaf first.
	Locations []*Location
	// ID is a hash of everything in the locations, and the same on every machine.
	ID uint64
}

// NewStack returns the stack of the given locations, leaf first.
func NewStack(locations []*Location) Stack {
	key := slices.Grow(make([]byte, 0, 512), 8*len(locations))
	for _, location := range locations {
		key = binary.LittleEndian.AppendUint64(key, location.id)
	}
	return Stack{locations, xxh3.Hash(key)}
}
