// Package unwind owns the way from registers and stack words to the addresses of a call stack.
//
// [Compile] makes a [Table] of a binary, once for each build ID. A [Walker]
// then walks samples through a [Space] of such tables, and names the reason why
// each walk ended. Any host can unwind x86-64, arm64 and 32-bit ARM. Nothing
// here does I/O, and a warm walk allocates nothing.
package unwind

import "github.com/fleetprof/fleetprof/schemas/batch"

// Mapping places a binary's bytes from Offset on at the addresses from Start up to Limit.
type Mapping struct {
	Start, Limit, Offset uint64
	Origin               batch.Origin
	// Table is nil if the binary is missing, and for kernel and JIT code.
	Table *Table
}

// Space is the code that a process had mapped.
type Space struct {
	Arch batch.Arch
	// Mappings are executable, in rising order, and do not overlap.
	Mappings []Mapping
}

// find returns the index of the mapping that holds address, or -1.
func (s *Space) find(address uint64) int32 {
	low, high := 0, len(s.Mappings)
	for low < high {
		middle := int(uint(low+high) >> 1)
		switch m := &s.Mappings[middle]; {
		case address < m.Start:
			high = middle
		case address >= m.Limit:
			low = middle + 1
		default:
			return int32(middle)
		}
	}
	return -1
}

// Frame is one physical frame of a stack.
type Frame struct {
	// Address is a run-time address that is ready to look up. It has no signature
	// and no Thumb bit, and a return address has been stepped back into its call.
	Address uint64
	// Mapping is an index into Space.Mappings, or -1 if none holds the address, or [GivenLocation].
	Mapping int32
}

// GivenLocation stands in [Frame.Mapping] where [Frame.Address] is an index into a batch's locations.
const GivenLocation = -2

// Step is a frame with the rule that led from it to its caller.
type Step struct {
	Frame
	// Source names the table or method that gave the rule. Both are empty if there was no rule.
	Source, Rule string
}

// Stop is the reason why a walk ended. It ended in the binary of its last frame.
type Stop uint8

// The reasons why a walk ends.
const (
	// Complete means that the last frame is the outermost of its thread.
	Complete Stop = iota
	// StackRanOut means that the caller lies beyond the end of the stack copy.
	StackRanOut
	// BinaryMissing means that we lack the file of the last frame.
	BinaryMissing
	// NoRule means that neither tables nor code say where the caller is.
	NoRule
	// WordScrubbed means that a needed register or stack word was not sent.
	WordScrubbed
	// BadFrame means that a rule led to something that cannot be a caller.
	BadFrame
	// TooDeep means that the stack has more frames than we, or the kernel, keep.
	TooDeep
)

func (s Stop) String() string {
	names := [...]string{"complete", "stack copy ran out", "binary missing", "no rule", "word scrubbed", "bad frame", "too deep"}
	if int(s) >= len(names) {
		return "unknown"
	}
	return names[s]
}
