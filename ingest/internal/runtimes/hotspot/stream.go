package hotspot

// maxNumberBytes is the longest that a number is in a stream.
const maxNumberBytes = 5

// stream reads HotSpot's compressed numbers, in the UNSIGNED5 coding of Pack200.
type stream struct {
	data []byte
	// zeroFree means that each byte of a number is one more than its digit.
	zeroFree bool
	// broken is set once the data has run out, or holds what no stream does.
	broken bool
}

func (l *layout) stream(data []byte) stream {
	return stream{data: data, zeroFree: l.version >= zeroFreeVersion}
}

func (s *stream) byte() byte {
	if len(s.data) == 0 {
		s.broken = true
		return 0
	}
	b := s.data[0]
	s.data = s.data[1:]
	return b
}

// unsigned reads digits of base 64, lowest first. One below 192 is the last.
func (s *stream) unsigned() (value uint32) {
	for i := range maxNumberBytes {
		b := s.byte()
		digit := uint32(b)
		if s.zeroFree {
			s.broken = s.broken || b == 0
			digit--
		}
		value += digit << (6 * i)
		if b < 192 {
			break
		}
	}
	return value
}

func (s *stream) signed() int32 {
	value := s.unsigned()
	return int32(value>>1) ^ -int32(value&1)
}

// lineStep reads an entry of a line table: what to add to the bytecode index and to the line.
func (s *stream) lineStep() (bci, line int32, more bool) {
	const end, escape = 0, 0xff
	switch b := s.byte(); b {
	case end:
		return 0, 0, false
	case escape:
		bci, line = s.signed(), s.signed()
		return bci, line, !s.broken
	default:
		return int32(b >> 3), int32(b & 7), true
	}
}

// lineOf returns the line of a bytecode index, or 0. A line table's entries come in any order.
func lineOf(table stream, target int32) uint32 {
	var bci, line, bestBCI, best int32
	for {
		bciStep, lineStep, more := table.lineStep()
		if !more {
			return uint32(max(best, 0))
		}
		if bci, line = bci+bciStep, line+lineStep; bci == target {
			return uint32(max(line, 0))
		}
		if bci < target && bci >= bestBCI {
			bestBCI, best = bci, line
		}
	}
}

// lineTableBytes returns where a line table ends.
func lineTableBytes(table stream) int {
	size := len(table.data)
	for more := true; more; {
		_, _, more = table.lineStep()
	}
	return size - len(table.data)
}
