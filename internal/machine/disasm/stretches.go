package disasm

// Stretch is a [Span], or else data among the code.
type Stretch struct {
	Span
	Data bool
	// Mapped says that a mapping symbol tells what it holds, so nothing need be inferred.
	Mapped bool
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
		stretches, start = append(stretches, Stretch{Span{here.set, start, code}, here.data, here.mapping}), end
	}
	return stretches
}

// looksLikeARM tells the set of stripped code. Most of ARM's arithmetic, loads and stores have a top byte of E0 to E5,
// which in Thumb only unconditional branches have.
func looksLikeARM(code []byte) bool {
	words, typical := min(len(code)/4, 64), 0
	for i := range words {
		if top := code[4*i+3]; 0xe0 <= top && top <= 0xe5 {
			typical++
		}
	}
	return 4*typical > words
}
