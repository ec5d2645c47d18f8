package naming

import (
	"debug/elf"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// maxEvidence bounds the addresses of each kind that are held against a layout.
	maxEvidence = 512
	// maxDecodedBytes is how far into a function an address is checked.
	maxDecodedBytes = 64 << 10
	// One in so many may fail in the right layout: the decoder lacks some instructions, and stacks hold rubbish.
	executedPerMisfit = 50
	returnsPerMisfit  = 4
)

// Evidence is the file offsets at which a batch shows that a binary has code.
// It tells BOLT's layouts apart where a recorder gave only the build ID that they share.
type Evidence struct {
	// executed are where instructions begin. returns follow a call, unless they are a function's address.
	executed, returns map[uint64]bool
	// leaves are sampled instructions, each with what would be its return address in a function with no frame.
	leaves map[leaf]bool
}

type leaf struct{ pc, caller uint64 }

// EvidenceOf collects what a batch shows of one of its binaries.
func EvidenceOf(b *batch.Batch, binary uint32) Evidence {
	e := Evidence{map[uint64]bool{}, map[uint64]bool{}, map[leaf]bool{}}
	if len(b.Samples.Spaces) == 0 {
		return e
	}
	var state batch.State
	for _, sample := range b.All() {
		mappings := slices.DeleteFunc(slices.Clone(b.Spaces[sample.Space].GetMappings()), func(m *batch.Mapping) bool { return m.Binary != binary })
		note := func(set map[uint64]bool, addresses ...uint64) {
			for _, m := range mappings {
				for _, address := range addresses {
					if address >= m.Start && address < m.Limit && len(set) < maxEvidence {
						set[address-m.Start+m.Offset] = true
					}
				}
			}
		}
		note(e.executed, sample.Branches...)
		if len(sample.UserChain) > 0 {
			note(e.executed, sample.UserChain[0])
			note(e.returns, sample.UserChain[1:]...)
		}
		arch := b.Series[sample.Series].Arch
		if len(mappings) == 0 || len(sample.State) == 0 || state.Decode(arch, sample.State) != nil {
			continue
		}
		note(e.executed, state.Values[arch.PC()])
		e.noteLeaf(mappings, arch, &state)
		for offset := 0; offset < state.StackBytes(); offset += arch.WordBytes() {
			if word, status := state.Word(state.Values[arch.SP()] + uint64(offset)); status == batch.WordKnown {
				note(e.returns, word)
			}
		}
	}
	return e
}

func (e Evidence) noteLeaf(mappings []*batch.Mapping, arch batch.Arch, state *batch.State) {
	pc, caller := state.Values[arch.PC()], state.Values[machine.ARM64.LR]
	if arch != batch.Arch_ARCH_ARM64 {
		caller, _ = state.Word(state.Values[arch.SP()])
	}
	for _, m := range mappings {
		if min(pc, caller) >= m.Start && max(pc, caller) < m.Limit && len(e.leaves) < maxEvidence {
			e.leaves[leaf{pc - m.Start + m.Offset, caller - m.Start + m.Offset}] = true
		}
	}
}

// strayed reports whether a leaf's caller calls a function that cannot have led to it. That tells layouts
// apart where a tight loop draws its samples at so few places that instructions begin there in both.
func (l leaf) strayed(module *symbolize.Module, image *elfimage.Image, starts []uint64) bool {
	pc, _ := module.Address(symbolize.FileOffset(l.pc))
	back, _ := module.Address(symbolize.FileOffset(l.caller))
	caller := functionAt(image, starts, uint64(back)-1)
	if caller == nil {
		return false
	}
	i, found := caller.Find(uint64(back) - 1)
	if !found || caller.Instructions[i].Kind != disasm.Call || caller.Instructions[i].End() != uint64(back) {
		return false
	}
	callee := functionAt(image, starts, caller.Instructions[i].Target)
	if !isClosed(callee) || !isClosed(functionAt(image, starts, uint64(pc))) {
		return false
	}
	_, inCallee := callee.Find(uint64(pc))
	return !inCallee
}

// isClosed reports whether a function is left only by returning.
func isClosed(f *disasm.Function) bool {
	return f != nil && !slices.ContainsFunc(f.Instructions, func(in disasm.Instruction) bool {
		_, staysInside := f.Find(in.Target)
		return in.Kind == disasm.Call || in.Kind == disasm.IndirectCall || in.Kind == disasm.IndirectJump || in.Kind == disasm.Jump && !staysInside
	})
}

// functionAt decodes from the start before an address up to the next one, or to the end of the code. It may return nil.
func functionAt(image *elfimage.Image, starts []uint64, address uint64) *disasm.Function {
	next, _ := slices.BinarySearch(starts, address+1)
	end, inCode := image.Code().End(address)
	if next == 0 || !inCode {
		return nil
	}
	if next < len(starts) {
		end = min(end, starts[next])
	}
	if start := starts[next-1]; end-start <= maxDecodedBytes {
		return decode(image, start, end-start)
	}
	return nil
}

// decode returns nil for an instruction set that BOLT does not rewrite.
func decode(image *elfimage.Image, start, size uint64) *disasm.Function {
	set, known := map[elf.Machine]disasm.Set{elf.EM_X86_64: disasm.X86, elf.EM_AARCH64: disasm.ARM64}[image.Machine]
	if !known {
		return nil
	}
	code := image.Loaded(elfimage.Address(start))
	span := disasm.Span{Set: set, Address: start, Code: code[:min(size, uint64(len(code)))]}
	return disasm.Decode([]disasm.Span{span}, start, func(uint64) []byte { return nil })
}

// Misfits counts the addresses that contradict a module's code, and reports whether they are few enough for it to be the right one.
func (e Evidence) Misfits(module *symbolize.Module) (misfits int, plausible bool) {
	data, _, _ := module.Files()
	image, err := elfimage.Parse(data)
	if err != nil {
		return 0, false
	}
	starts := unwoundStarts(image)
	count := func(offsets map[uint64]bool, fits func(position) bool) (n int) {
		for offset := range offsets {
			if !fits(positionOf(module, image, starts, offset)) {
				n++
			}
		}
		return n
	}
	executed := count(e.executed, func(p position) bool { return p != outsideCode && p != insideInstruction })
	for l := range e.leaves {
		if l.strayed(module, image, starts) {
			executed++
		}
	}
	returns := count(e.returns, func(p position) bool { return p != insideInstruction && p != afterOther })
	return executed + returns, executed*executedPerMisfit <= len(e.executed) && returns*returnsPerMisfit <= len(e.returns)
}

// position is where an address lies among the instructions.
type position int

const (
	undecided position = iota
	outsideCode
	insideInstruction
	functionStart
	afterCall
	afterOther
)

func positionOf(module *symbolize.Module, image *elfimage.Image, starts []uint64, offset uint64) position {
	address, mapped := module.Address(symbolize.FileOffset(offset))
	if _, inCode := image.Code().End(uint64(address)); !mapped || !inCode {
		return outsideCode
	}
	var start uint64
	if i, exact := slices.BinarySearch(starts, uint64(address)); exact {
		return functionStart
	} else if i > 0 {
		start = starts[i-1]
	}
	if _, symbol, named := module.PhysicalName(address); named {
		start = max(start, uint64(symbol))
	}
	const longestInstruction = 15
	distance, code := uint64(address)-start, image.Loaded(elfimage.Address(start))
	if distance == 0 {
		return functionStart
	} else if start == 0 || distance > min(maxDecodedBytes, uint64(len(code))) {
		return undecided
	}
	function := decode(image, start, distance+longestInstruction)
	if function == nil {
		return undecided
	}
	i, found := function.Find(uint64(address) - 1)
	if !found || function.Instructions[i].End() != uint64(address) {
		return insideInstruction
	}
	if kind := function.Instructions[i].Kind; kind == disasm.Call || kind == disasm.IndirectCall {
		return afterCall
	}
	return afterOther
}

// unwoundStarts returns the rising addresses of the functions that .eh_frame_hdr lists, which a stripped file has too.
func unwoundStarts(image *elfimage.Image) (starts []uint64) {
	const tableAt, entryBytes, relativeInt32 = 12, 8, 0x3b
	data, _ := image.SectionData(".eh_frame_hdr")
	if len(data) < tableAt || data[3] != relativeInt32 {
		return nil
	}
	base := image.Section(".eh_frame_hdr").Addr
	count := uint64(image.ByteOrder.Uint32(data[8:]))
	for data = data[tableAt:]; len(data) >= entryBytes && uint64(len(starts)) < count; data = data[entryBytes:] {
		starts = append(starts, base+uint64(int32(image.ByteOrder.Uint32(data))))
	}
	return starts
}
