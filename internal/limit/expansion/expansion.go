// Package expansion owns the limits on what a batch becomes. A batch names a frame with a
// byte or two, but a row spells out each of its frames, inlined ones too, with their names.
package expansion

import (
	"fmt"

	"github.com/fleetprof/fleetprof/internal/format/folded"
)

const (
	// MaxStackFrames is the deepest stack with 16 functions inlined at every level.
	MaxStackFrames = 1 << 16
	// MaxStackTextBytes is the deepest stack with a name of 8 KiB at every level.
	MaxStackTextBytes = 32 << 20
	// MaxBatchBytes takes a worker a few seconds to write.
	MaxBatchBytes = 1 << 30

	// FrameBytes is what a frame takes in the lists of a row.
	FrameBytes = 48
	// EntryBytes is what a label or a comment takes there.
	EntryBytes = 16
)

// Stack is the size of a stack, or of a part of one.
type Stack struct {
	// Frames counts inlined ones too, and TextBytes is their length as folded text.
	Frames, TextBytes int64
}

// NameBytes returns what a function adds to folded text.
func NameBytes(name string) int64 { return int64(folded.EscapedLen(name)) + 1 }

// Add adds a part.
func (s *Stack) Add(part Stack) {
	s.Frames += part.Frames
	s.TextBytes += part.TextBytes
}

// RowBytes returns the size of a row with this stack, and with so many labels and comments.
func (s Stack) RowBytes(entries int) int64 {
	return s.TextBytes + FrameBytes*s.Frames + EntryBytes*int64(entries)
}

// Total is the size of the rows of one batch so far.
type Total int64

// AddRow counts a row, and fails if it or the batch is over a limit.
func (t *Total) AddRow(s Stack, entries int) error {
	switch *t += Total(s.RowBytes(entries)); {
	case s.Frames > MaxStackFrames:
		return fmt.Errorf("a stack has %d frames with the inlined ones, limit %d; record shallower stacks", s.Frames, MaxStackFrames)
	case s.TextBytes > MaxStackTextBytes:
		return fmt.Errorf("the names of one stack take %d MiB, limit %d; record shallower stacks", s.TextBytes>>20, MaxStackTextBytes>>20)
	case *t > MaxBatchBytes:
		return fmt.Errorf("its stacks and labels expand to over %d MiB; send fewer samples in each batch", MaxBatchBytes>>20)
	}
	return nil
}
