package asmtext

import (
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/arch/arm64/arm64asm"
)

// arm64Forms has the commonest of what came after Armv8.0, which is all that arm64asm knows.
var arm64Forms = parseTable(`
	11010101 00000011 0010 0100 tt0 11111 = bti<t:| c| j| jc>
	11010101 00000011 0010 0011 ooo 11111 = <o:paciaz|paciasp|pacibz|pacibsp|autiaz|autiasp|autibz|autibsp>
	11010101 00000011 0010 0000 111 11111 = xpaclri
	11010110 01011111 00001k11 11111111 = ret<k:aa|ab>
	11010101 00111011 11010000 010 ttttt = mrs x<u t>, tpidr_el0
	00000000 00000000 iiiiiiii iiiiiiii = udf #<u i>
	1x 111000 101 11111 110000 nnnnn ttttt = ldapr <gp t>, [<base n>]
	0z 111000 101 11111 110000 nnnnn ttttt = ldapr<z:b|h> <w t>, [<base n>]
	1x 111000 ar1 sssss oooo00 nnnnn ttttt = <o:` + atomics + `><a:|a><r:|l> <gp s>, <gp t>, [<base n>]
	0z 111000 ar1 sssss oooo00 nnnnn ttttt = <o:` + atomics + `><a:|a><r:|l><z:b|h> <w s>, <w t>, [<base n>]
	1x 001000 1a1 sssss r11111 nnnnn ttttt = cas<a:|a><r:|l> <gp s>, <gp t>, [<base n>]
	0z 001000 1a1 sssss r11111 nnnnn ttttt = cas<a:|a><r:|l><z:b|h> <w s>, <w t>, [<base n>]
	0x 001000 0a1 sssss r11111 nnnnn ttttt = casp<a:|a><r:|l> <gp s>, <gp s+1>, <gp t>, <gp t+1>, [<base n>]
	0qu 01110 100 mmmmm 100101 nnnnn ddddd = <u:s|u>dot v<u d>.<q:2s|4s>, v<u n>.<q:8b|16b>, v<u m>.<q:8b|16b>

	1010010 tttt 0 iiii 101 ggg nnnnn ddddd = ld1<t:` + vectorLoads + `> {z<u d>.<t:` + loadedSizes + `>}, p<u g>/z, [<base n><lengths i>]
	1010010 tttt mmmmm 010 ggg nnnnn ddddd = ld1<t:` + vectorLoads + `> {z<u d>.<t:` + loadedSizes + `>}, p<u g>/z, [<base n>, x<u m><t:` + loadScales + `>]
	1110010 ttzz 0 iiii 111 ggg nnnnn ddddd = st1<t:b|h|w|d> {z<u d>` + lanes + `}, p<u g>, [<base n><lengths i>]
	1110010 ttzz mmmmm 010 ggg nnnnn ddddd = <tz:||||?||||?|?|||?|?|?|>st1<t:b|h|w|d> {z<u d>` + lanes + `}, p<u g>, [<base n>, x<u m><t:|, lsl #1|, lsl #2|, lsl #3>]
	00100101 zz 1 mmmmm 000 x o1 nnnnn o dddd = while<o:lt|le|lo|ls> p<u d>` + lanes + `, <gp n>, <gp m>
	00100101 zz 011000 111000 11111 0 dddd = ptrue p<u d>` + lanes + `
	00000100 zz 1o 0000 11100o 11111 ddddd = <o:cnt|?|inc|dec><z:b|h|w|d> x<u d>
	00000100 zz 1 mmmmm 000ooo nnnnn ddddd = <o:add|sub|?|?|sqadd|uqadd|sqsub|uqsub> z<u d>` + lanes + `, z<u n>` + lanes + `, z<u m>` + lanes + `
	01100101 zz 0 mmmmm 0000oo nnnnn ddddd = <o:fadd|fsub|fmul> z<u d>` + lanes + `, z<u n>` + lanes + `, z<u m>` + lanes + `
	01100101 zz 1 mmmmm ooo ggg nnnnn ddddd = <o:fmla|fmls|fnmla|fnmls|fmad|fmsb|fnmad|fnmsb> z<u d>` + lanes + `, p<u g>/m, z<u n>` + lanes + `, z<u m>` + lanes + `
`)

const (
	atomics = "ldadd|ldclr|ldeor|ldset|ldsmax|ldsmin|ldumax|ldumin|swp"
	lanes   = ".<z:b|h|s|d>"
	// These go by the dtype of SVE's contiguous loads.
	vectorLoads = "b|b|b|b|sw|h|h|h|sh|sh|w|w|sb|sb|sb|d"
	loadedSizes = "b|h|s|d|d|h|s|d|d|s|s|d|d|s|h|d"
	loadScales  = "||||, lsl #2|, lsl #1|, lsl #1|, lsl #1|, lsl #1|, lsl #1|, lsl #2|, lsl #2||||, lsl #3"
)

func (l *lister) arm64(address uint64, code []byte) string {
	word := binary.LittleEndian.Uint32(code)
	if text := arm64Forms.text(encoded{word: word}); text != "" {
		return text
	}
	decoded, err := arm64asm.Decode(code)
	if err != nil {
		return fmt.Sprintf(".inst 0x%08x", word)
	}
	text := strings.TrimSpace(arm64asm.GNUSyntax(decoded))
	for _, argument := range decoded.Args {
		if distance, relative := argument.(arm64asm.PCRel); relative {
			target := l.label.target(address + uint64(distance))
			if decoded.Op == arm64asm.ADRP { // It gives a page, which has no name.
				target = fmt.Sprintf("%x", address&^0xfff+uint64(distance))
			}
			return strings.Replace(text, strings.ToLower(distance.String()), target, 1)
		}
	}
	return text
}
