package code

// IsThumb reports whether the instruction at a 32-bit ARM pc is a Thumb one.
// A sample does not say, so without a symbol we judge by the look of the code.
func (r *Reader) IsThumb(address uint64) bool {
	const window, decisive = 32 * 4, 12
	if address%4 != 0 {
		return true
	}
	// Words count only as far as ARM code could run on to them, or from them.
	score := 0
	for at := address; at-address < window && max(score, -score) < decisive; at += 4 {
		word := r.word(at)
		if score += armLikeness(word); endsARMCode(word) {
			break
		}
	}
	for at := address - 4; address-at < window && max(score, -score) < decisive/2 && !endsARMCode(r.word(at)); at -= 4 {
		score += armLikeness(r.word(at))
	}
	if start, ok := r.Function(address); ok && max(score, -score) < decisive {
		return start.Thumb
	}
	return score <= 0
}

// armLikeness is about the logarithm of the odds that a word is an ARM
// instruction and not two halfwords of Thumb. Most ARM instructions have the
// condition "always", 0xe, in their top bits, where Thumb has only its
// unconditional branches and some wide instructions.
func armLikeness(word uint32) int {
	condition, class := word>>28, field(word, 27, 24)
	switch {
	case word&0x0fffffd0 == 0x012fff10, word&0x0fff0000 == 0x08bd0000 && condition != 0xf, word>>16 == 0xe92d && !isSet(word, 13) && word&0x4ff0 == word&0xffff:
		return 6 // BX, BLX, POP and PUSH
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
	case class <= 5:
		return -1
	default:
		return -3
	}
}
