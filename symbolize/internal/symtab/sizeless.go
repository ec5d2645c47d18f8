package symtab

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// maxSizelessBytes is how far a function without a size is followed. Those are written by hand, and short.
const maxSizelessBytes = 64 << 10

// measureSizeless finds where exported functions without a size end. In a stripped
// file the next symbol is no bound, since hidden functions may lie before it.
func measureSizeless(image *elfimage.Image, exported []symbol) {
	set, known := map[elf.Machine]disasm.Set{
		elf.EM_X86_64: disasm.X86, elf.EM_386: disasm.X86Legacy, elf.EM_AARCH64: disasm.ARM64, elf.EM_ARM: disasm.ARM,
	}[image.Machine]
	isSizeless := func(s symbol) bool { return s.size == 0 && !s.untyped }
	if !known || !image.HasCode() || !slices.ContainsFunc(exported, isSizeless) {
		return
	}
	slices.SortFunc(exported, func(a, b symbol) int { return cmp.Compare(b.start, a.start) })
	var next, end uint64
	for i, s := range exported {
		if i == 0 {
			next = s.sectionEnd
		} else if above := exported[i-1].start; above != s.start {
			next, end = above, 0
		}
		if !isSizeless(s) {
			continue
		}
		if end == 0 {
			code := image.Loaded(elfimage.Address(s.start))
			span := disasm.Span{Set: set, Address: s.start, Code: code[:min(uint64(len(code)), next-s.start, maxSizelessBytes)]}
			if s.thumb {
				span.Set = disasm.Thumb
			}
			end = cmp.Or(flowEnd(span), next)
		}
		exported[i].flowEnd = end
	}
}

// flowEnd returns the end of the first instruction that neither falls through nor is jumped over, or 0.
func flowEnd(span disasm.Span) uint64 {
	var furthest uint64
	for _, in := range disasm.Decode([]disasm.Span{span}, span.Address, func(uint64) []byte { return nil }).Instructions {
		if in.Kind == disasm.Jump && in.Target-span.Address < uint64(len(span.Code)) {
			furthest = max(furthest, in.Target)
		}
		if in.Kind >= disasm.Jump && !in.Conditional && in.End() > furthest {
			return in.End()
		}
	}
	return 0
}
