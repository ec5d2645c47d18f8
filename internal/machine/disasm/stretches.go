package disasm

import "encoding/binary"

// Stretch is a [Span], or else data among the code.
type Stretch struct {
	Span
	Data bool
}

// Stretches divides a range by what it holds. Reading their bytes may fault, as all of a mapped file may.
func (p *Program) Stretches(r Range) (stretches []Stretch) {
	for start := r.Start; start < r.End; {
		here, end := p.markAt(start)
		end = min(end, r.End)
		code := p.memory(start)
		code = code[:min(uint64(len(code)), end-start)]
		if here.set == Thumb && len(p.marks) == 0 && start%4 == 0 && looksLikeARM(code) {
			here.set = ARM
		}
		stretches, start = append(stretches, Stretch{Span{here.set, start, code}, here.data}), end
	}
	return stretches
}

// looksLikeARM tells the set of stripped code: most ARM instructions have the condition "always", and few Thumb ones end in its bits.
func looksLikeARM(code []byte) bool {
	words, always := min(len(code)/4, 64), 0
	for i := range words {
		if binary.LittleEndian.Uint32(code[4*i:])>>28 == 0xe {
			always++
		}
	}
	return 5*always > 2*words
}
