package code

const (
	// We weigh at most this much code on either side of the pc, and stop at a decisive score.
	window   = 32 * 4
	decisive = 16
)

// IsThumb reports whether the instruction at a 32-bit ARM pc is a Thumb one.
// A sample does not say, so without a symbol we judge by the look of the code.
func (r *Reader) IsThumb(address uint64) bool {
	if address%4 != 0 {
		return true
	}
	// The linker's stubs are too short to weigh, and lie among code of either kind.
	if r.switchesToARM(address) {
		return true
	}
	if r.switchesToARM(address-4) || r.inARMStub(address) {
		return false
	}
	// Words count only as far as ARM code could run on to them, or from them.
	score := 0
	weigh := func(at uint64) { score += armLikeness(r.word(at), r.word(at-4)) }
	within := func(limit int) bool { return -limit < score && score < limit }
	for at := address; at-address < window && within(decisive); at += 4 {
		if weigh(at); endsARMCode(r.word(at)) || score < 0 && popsPC(r.word(at)) {
			break
		}
	}
	for at := address - 4; address-at < window && within(decisive) && !endsARMCode(r.word(at)); at -= 4 {
		weigh(at)
	}
	// A symbol is not the last word, since a function may change its instruction set.
	if start, ok := r.Function(address); ok && within(decisive) {
		return start.Thumb
	}
	// Failing all that, neighbouring functions are mostly of one kind.
	for distance := uint64(4); distance < window && within(decisive); distance += 4 {
		weigh(address - distance)
		weigh(address + distance)
	}
	return score <= 0
}

// popsPC reports whether either half of a word is Thumb's usual return, after which ARM code may begin.
func popsPC(word uint32) bool { return word>>24 == 0xbd || word&0xff00 == 0xbd00 }

// switchesToARM reports whether a word is Thumb's bx pc and its padding, with which a stub for Thumb callers begins.
func (r *Reader) switchesToARM(address uint64) bool {
	word := r.word(address)
	return word == 0x46c04778 || word == 0xe7fd4778
}

// inARMStub reports whether an address lies in an entry of .plt or .iplt: instructions that set ip, and a jump through it.
func (r *Reader) inARMStub(address uint64) bool {
	setsIP := func(word uint32) bool {
		return word&0xfffcf000 == 0xe28cc000 || word == 0xe08cc00f || word == 0xe59fc004 // ADD, or LDR of a distance
	}
	const longestSetting = 12
	for limit := address + longestSetting; address < limit && setsIP(r.word(address)); {
		address += 4
	}
	return r.word(address)&0xffdff000 == 0xe59cf000 && setsIP(r.word(address-4))
}

// armLikeness is about the logarithm of the odds that a word is an ARM
// instruction and not two halfwords of Thumb. Most ARM instructions have the
// condition "always", 0xe, in their top bits, where Thumb has only its
// unconditional branches and some wide instructions.
func armLikeness(word, previous uint32) int {
	condition, class := word>>28, field(word, 27, 24)
	switch {
	case word&0x0fffffd0 == 0x012fff10: // BX and BLX
		return decisive
	case word>>16 == 0x4770, word&0xffff == 0x4770, word>>16 == 0xe8df, word&0xffe0ffff == 0xf000e8df:
		return -decisive // Thumb's BX LR, TBB and TBH
	case word&0x0fff0000 == 0x08bd0000 || word&0x0fff0000 == 0x092d0000:
		// Thumb's wide POP and PUSH begin alike. ARM's name a row of registers from r4 up.
		if saved := field(word, 11, 4); saved&(saved+1) == 0 && saved != 0 && field(word, 13, 12) == 0 {
			return 6
		}
		return -1
	case condition == always && class >= 1 && class <= 5:
		return 3
	case condition == always && (class == 0xa || class == 0xb) && (field(word, 23, 18) == 0 || field(word, 23, 18) == 0x3f):
		return 2 // A branch within a megabyte.
	case condition == always:
		return 0
	case condition == 0xf && class >= 2 && class <= 5: // Advanced SIMD and preloads.
		return 0
	case condition == 0xf && class>>1 == 5 && (field(word, 23, 18) == 0 || field(word, 23, 18) == 0x3f):
		return 0 // BLX
	case condition != 0xf && class == 0xa && (field(word, 23, 14) == 0 || field(word, 23, 14) == 0x3ff):
		return 3 // A conditional branch nearby.
	case condition != 0xf && (word&0x0dff0000 == 0x01a00000 || word&0x0d90f000 == 0x01100000):
		return 2 // A conditional move or comparison.
	case condition == 6 || condition == 7 || condition == 0xf: // Compilers do not test for overflow.
		return -6
	case class <= 9 && (previous>>29 == word>>29 || previous&0xfc100000 == 0xe0100000):
		return 0 // The condition has just been set, or used.
	case class <= 5:
		return -1
	default:
		return -3
	}
}
