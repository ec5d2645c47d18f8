package code

import "encoding/binary"

// On 32-bit ARM, constants lie in pools amid the code. A word is known as one by the instruction that loads it.

// literalReach is the farthest that such an instruction lies before its word. Pages of literals have that size too.
const literalReach = 4096

// literalPage has a bit for each word of a page that is a literal.
type literalPage [literalReach / 4 / 64]uint64

// startsLiterals reports whether the words after a call are data.
func (r *Reader) startsLiterals(address uint64, thumb bool) bool {
	const thumbNop, oldThumbNop, wideNop, armNop = 0xbf00, 0x46c0, 0x8000f3af, 0xe320f000
	if next := r.half(address); thumb && address%4 != 0 && (next == thumbNop || next == oldThumbNop || next == 0) {
		address += 2
	}
	if next := r.word(address); next == wideNop || next == armNop {
		address += 4
	}
	return address%4 == 0 && r.isLiteral(address, thumb)
}

// isLiteral reports whether some instruction loads the word at an address.
func (r *Reader) isLiteral(address uint64, thumb bool) bool {
	page := r.literals.get(Point{Address: address &^ (literalReach - 1), Thumb: thumb}, r.findLiterals)
	word := address % literalReach / 4
	return address%4 == 0 && page[word/64]>>(word%64)&1 != 0
}

func (r *Reader) findLiterals(page Point) *literalPage {
	// A literal may itself look like a load, so we note those of the page before too, and pass over them.
	var pages [2]literalPage
	bitOf := func(address uint64) (*uint64, uint64) {
		into := address + literalReach - page.Address
		return &pages[into/literalReach][into%literalReach/4/64], 1 << (into / 4 % 64)
	}
	start := page.Address - min(page.Address, literalReach)
	var code []byte
	for at := start; at-start < page.Address-start+literalReach; at, code = at+2, code[min(2, len(code)):] {
		if len(code) < 4 { // A segment may begin or end on the way.
			if code = r.ReadOnly(at); len(code) < 4 {
				continue
			}
		}
		literal, ok := literalOf(binary.LittleEndian.Uint32(code), at, page.Thumb)
		if !ok || literal >= page.Address+literalReach || literal%4 != 0 || literal-at-4 > literalReach-4 {
			continue
		}
		if marks, bit := bitOf(at); *marks&bit == 0 && (!page.Thumb || r.startsThumbInstruction(at)) {
			marks, bit = bitOf(literal)
			*marks |= bit
		}
	}
	return new(pages[1])
}

// literalOf returns the address after it that the instruction at an address loads from, or takes.
func literalOf(word uint32, at uint64, thumb bool) (uint64, bool) {
	first, second, base := word&0xffff, word>>16, at&^3+4
	switch {
	case !thumb && word&0x0fff0000 == 0x059f0000: // LDR
		return at + 8 + uint64(word&0xfff), at%4 == 0
	case !thumb: // VLDR and ADR
		return at + 8 + 4*uint64(word&0xff), at%4 == 0 && (word&0x0fbf0e00 == 0x0d9f0a00 || word&0x0fff0f00 == 0x028f0f00)
	case first&0xf800 == 0x4800:
		return base + 4*uint64(first&0xff), true
	case first == 0xf8df:
		return base + uint64(second&0xfff), true
	case first&0xffbf == 0xed9f:
		return base + 4*uint64(second&0xff), true
	default: // ADR, with an LDRD from it.
		return base + 4*uint64(first&0xff), first&0xf800 == 0xa000 && second == 0xe9d0|first>>8&7
	}
}
