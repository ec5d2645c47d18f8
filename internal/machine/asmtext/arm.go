package asmtext

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/arch/arm/armasm"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

// armForms has what armasm lacks, apart from the vector instructions.
var armForms = parseTable(`
	.... 0111 00u1 dddd 1111 mmmm 0001 nnnn = <u:s|u>div<c> <r d>, <r n>, <r m>
	1111 0101 0111 1111 1111 0000 01oo iiii = <o:dsb|dmb|isb> <i:` + barriers + `>
	.... 0001 U0Wo nnnn tttt 0000 1oo1 mmmm = <o:?|strh|ldrd|strd|?|ldrh|ldrsb|ldrsh><c> <r t>, [<r n>, <U:-|><r m>]<W:|!>
	.... 0111 UbWo nnnn tttt iiii iyy0 mmmm = <o:str|ldr><b:|b><c> <r t>, [<r n>, <U:-|><r m><shift i>]<W:|!>
`)

func (l *lister) arm(address uint64, code []byte) string {
	word := binary.LittleEndian.Uint32(code)
	e := encoded{lister: l, word: word, pc: address + 8, condition: conditions[word>>28]}
	if word&0x0f7f0000 == 0x051f0000 { // LDR from a literal
		e.markLiteral(word&0xfff, 4)
	}
	if text := cmp.Or(armForms.text(e), e.vector()); text != "" {
		return text
	}
	decoded, err := armasm.Decode(code, armasm.ModeARM)
	if err != nil {
		return fmt.Sprintf(".inst 0x%08x", word)
	}
	text := armasm.GNUSyntax(decoded)
	if b := branch.A32(word); b.Kind == branch.Jump || b.Kind == branch.Call {
		name, _, _ := strings.Cut(text, " ")
		return name + " " + l.label.target(b.Target(address)&^1)
	}
	return text
}

// markLiteral notes the data that a load from the pc reads. Bit 23 says whether it lies ahead, in ARM and in wide Thumb.
func (e encoded) markLiteral(distance uint32, size int) {
	if e.word>>23&1 == 1 {
		e.markData(e.pc&^3+uint64(distance), size)
	}
}

// vector names an instruction of VFP, Neon or a coprocessor, in its ARM encoding.
func (e encoded) vector() string {
	if e.word&0x0f3f0e00 == 0x0d1f0a00 { // VLDR from a literal
		e.markLiteral(e.word&0xff*4, 4<<(e.word>>8&1))
	}
	if e.word>>28 == 15 {
		return neonForms.text(e)
	}
	return vfpForms.text(e)
}
