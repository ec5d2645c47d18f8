package disasm

import (
	"bytes"
	"strings"
)

// What follows each opcode, from the opcode maps of Intel's manual, volume 2, appendix A:
// m is a ModRM byte, b a byte, w a word, z a word or doubleword by the operand size, v that or a quadword,
// a an address, B is m and b, Z is m and z, e is w and b, p is z and w, and t and T are B and Z for TEST alone.
const (
	oneByteOperands = "" +
		"mmmmbz..mmmmbz.." + "mmmmbz..mmmmbz.." + "mmmmbz..mmmmbz.." + "mmmmbz..mmmmbz.." +
		"................" + "................" + "..mm....zZbB...." + "bbbbbbbbbbbbbbbb" +
		"BZBBmmmmmmmmmmmm" + "..........p....." + "aaaa....bz......" + "bbbbbbbbvvvvvvvv" +
		"BBw.mmBZe.w..b.." + "mmmmbb..mmmmmmmm" + "bbbbbbbbzzpb...." + "......tT......mm"
	twoByteOperands = "" +
		"mmmm.........m.B" + "mmmmmmmmmmmmmmmm" + "mmmm....mmmmmmmm" + "................" +
		"mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "BBBBmmm.mm..mmmm" +
		"zzzzzzzzzzzzzzzz" + "mmmmmmmmmmmmmmmm" + "...mBmmm...mBmmm" + "mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm"

	legacyPrefixes = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
	maxX86Size     = 15
)

// X86Size returns the size of the instruction that code begins with. It goes by the layout alone,
// so it also measures those that no decoder here can name.
func X86Size(set Set, code []byte) int {
	var padded [2 * maxX86Size]byte
	copy(padded[:], code)
	long, at := set == X86, 0
	for at < maxX86Size-1 && (strings.IndexByte(legacyPrefixes, padded[at]) >= 0 || long && padded[at]&0xf0 == 0x40) {
		at++
	}
	prefixes, rest := padded[:at], padded[at:]
	size := 0
	if long || rest[1] >= 0xc0 { // In 32-bit code the same bytes begin LES, LDS and BOUND, whose operand is in memory.
		size = vectorSize(rest)
	}
	if size == 0 {
		size = legacySize(long, prefixes, rest)
	}
	return min(at+size, maxX86Size, len(code))
}

func legacySize(long bool, prefixes, code []byte) int {
	size, operands := 1, oneByteOperands[code[0]]
	switch {
	case code[0] == 0x0f && code[1] == 0x38:
		size, operands = 3, 'm'
	case code[0] == 0x0f && code[1] == 0x3a:
		size, operands = 3, 'B'
	case code[0] == 0x0f:
		size, operands = 2, twoByteOperands[code[1]]
	case code[0] == 0x8f && code[1]&0x1f >= 8: // AMD's XOP, whose map decides the immediate.
		size, operands = 4, "BmZm"[code[1]&3]
	}
	wide := long && len(prefixes) > 0 && prefixes[len(prefixes)-1]&0xf8 == 0x48
	word, address := 4, 4
	if !wide && bytes.IndexByte(prefixes, 0x66) >= 0 {
		word = 2
	}
	if long {
		address = 8
	}
	if bytes.IndexByte(prefixes, 0x67) >= 0 {
		address /= 2
	}
	if operands == 't' || operands == 'T' {
		if isTest := code[size]>>3&7 < 2; !isTest {
			operands = 'm'
		}
	}
	if strings.IndexByte("mBZtT", operands) >= 0 {
		size += operandSize(code[size], code[size+1])
	}
	switch operands {
	case 'b', 'B', 't':
		return size + 1
	case 'w':
		return size + 2
	case 'e':
		return size + 3
	case 'p':
		return size + word + 2
	case 'a':
		return size + address
	case 'v', 'z', 'Z', 'T':
		if operands == 'v' && wide {
			return size + 8
		}
		return size + word
	}
	return size
}
