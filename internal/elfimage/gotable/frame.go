package gotable

import "sort"

// Byte offsets in the runtime's _func. Go 1.20 added a field before the flags.
const (
	funcName       = 4
	funcFrameTable = 16
	funcFlags118   = 37
	funcFlags120   = 41

	flagTopFrame = 1 << 0
	flagSPWrite  = 1 << 1
)

// Frame describes a Go function's frame at one instruction.
type Frame struct {
	Function string
	Entry    uint64
	// Bytes is how far the stack pointer lies below its value at the entry, and MostBytes the most that it ever does.
	Bytes, MostBytes int32
	// Outermost marks a function at which Go's own stack traces end.
	Outermost bool
	// SwitchesStack marks a function that sets the stack pointer in ways that Bytes does not tell.
	SwitchesStack bool
}

// FrameAt returns the frame at an address. It reports false for code that is not Go's, such as cgo's C.
func (t *Table) FrameAt(address uint64) (frame Frame, ok bool) {
	order, list := t.image.ByteOrder, t.Part(HeaderFunctions)
	entry := func(i int) uint64 { return t.Text + uint64(order.Uint32(list[8*i:])) }
	// The list has one more entry, for the end of the last function.
	count := int(min(t.Header(HeaderFunctionCount), uint64(len(list)/8)))
	i := sort.Search(count+1, func(i int) bool { return entry(i) > address }) - 1
	if i < 0 || i == count {
		return Frame{}, false
	}
	record := list[order.Uint32(list[8*i+4:]):]
	flags := record[funcFlags118]
	if t.Magic == Magic120 {
		flags = record[funcFlags120]
	}
	frame = Frame{
		Function: t.Name(HeaderFunctionNames, order.Uint32(record[funcName:])), Entry: entry(i),
		Outermost: flags&flagTopFrame != 0, SwitchesStack: flags&flagSPWrite != 0,
	}
	for end, size := range t.Values(order.Uint32(record[funcFrameTable:]), frame.Entry) {
		if frame.MostBytes = max(frame.MostBytes, size); !ok && address < end {
			frame.Bytes, ok = size, true
		}
	}
	return frame, ok
}
