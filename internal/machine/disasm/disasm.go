// Package disasm owns the control flow of machine code: where instructions begin,
// which of them branch or call, and the basic blocks that they form.
// It reads x86-64, arm64, ARM and Thumb, and decodes nothing else about an instruction.
package disasm

import "sort"

// Set is an instruction set.
type Set uint8

// The instruction sets.
const (
	X86 Set = iota // in 64-bit mode
	X86Legacy
	ARM64
	ARM
	Thumb
)

// Kind says what an instruction does to the flow of control.
type Kind uint8

// The kinds of instruction.
const (
	Plain        Kind = iota
	Padding           // does nothing
	Call              // to Target
	IndirectCall      // to a computed address
	Jump              // to Target
	IndirectJump      // to a computed address: a switch, or a tail call
	Return
	Trap
)

// Instruction is one machine instruction.
type Instruction struct {
	Address     uint64
	Target      uint64 // of a direct call or jump
	Size        uint8
	Kind        Kind
	Conditional bool // it may do nothing, and go on to the next

	table tableKind // whether it may refer to a jump table, at Target
}

// End returns the address after the instruction.
func (in Instruction) End() uint64 { return in.Address + uint64(in.Size) }

func (in Instruction) endsBlock() bool { return in.Kind >= Jump }

// Span is a stretch of a function that holds only instructions of one set.
type Span struct {
	Set     Set
	Address uint64
	Code    []byte
}

// Memory returns the program's bytes from an address on, or none. Jump tables are read through it.
type Memory func(address uint64) []byte

// Function is the code of one function.
type Function struct {
	Instructions []Instruction // by address
	Blocks       []Block       // by address
	// Cases are the blocks that the function's indirect jumps are thought to reach.
	Cases []int
}

// Block is a run of instructions that is entered only at its first and left only after its last.
type Block struct {
	First, End int   // indexes into the instructions; End is exclusive
	Next       []int // the blocks that it falls into or jumps to directly
	Leaves     bool  // it may return, or jump to another function
	Dispatches bool  // it ends in an indirect jump
}

// Decode disassembles a function from its spans, which are sorted and do not overlap.
// Bytes that are no instruction are passed over as plain ones.
func Decode(spans []Span, entry uint64, memory Memory) *Function {
	const usualInstructionBytes = 3
	size := 0
	for _, span := range spans {
		size += len(span.Code)
	}
	f := &Function{Instructions: make([]Instruction, 0, size/usualInstructionBytes)}
	for _, span := range spans {
		f.Instructions = decoders[span.Set](f.Instructions, span)
	}
	f.findBlocks(entry, memory)
	return f
}

var decoders = [...]func([]Instruction, Span) []Instruction{
	X86: decodeX86, X86Legacy: decodeX86, ARM64: decodeARM64, ARM: decodeARM, Thumb: decodeThumb,
}

// Find returns the index of the instruction that holds an address.
func (f *Function) Find(address uint64) (int, bool) {
	after := sort.Search(len(f.Instructions), func(i int) bool { return f.Instructions[i].Address >= address })
	if exact := after < len(f.Instructions) && f.Instructions[after].Address == address; exact {
		return after, true
	}
	if after > 0 && address < f.Instructions[after-1].End() {
		return after - 1, true
	}
	return after, false
}

// BlockOf returns the index of the block that holds an instruction.
func (f *Function) BlockOf(instruction int) int {
	return sort.Search(len(f.Blocks), func(i int) bool { return f.Blocks[i].End > instruction })
}

// startingAt returns the index of the instruction that begins at an address.
func (f *Function) startingAt(address uint64) (int, bool) {
	i, found := f.Find(address)
	return i, found && f.Instructions[i].Address == address
}

// signed returns the low bits of a field as a two's complement number, ready to add to an address.
func signed(field uint32, bits int) uint64 {
	return uint64(int64(field) << (64 - bits) >> (64 - bits))
}
