package cpython

// lineAt returns the line of a unit of bytecode, or 0 if it has none.
// CPython describes the three formats in Objects/lnotab_notes.txt and InternalDocs/code_objects.md.
func lineAt(minor uint64, table []byte, firstLine, unit int) uint32 {
	line := firstLine
	switch {
	case unit < 0:
	case minor >= firstWithInlinedCalls:
		line = lineInLocations(table, line, unit)
	case minor >= firstWithCFrames:
		line = lineInRanges(table, line, unit*unitBytes)
	default:
		line = lineInSteps(table, line, unit*unitBytes)
	}
	return uint32(max(line, 0))
}

// lineInSteps reads pairs of steps: in the bytecode, and then in the line.
func lineInSteps(table []byte, line, offset int) int {
	for ; len(table) >= 2; table = table[2:] {
		if offset -= int(table[0]); offset < 0 {
			break
		}
		line += int(int8(table[1]))
	}
	return line
}

// lineInRanges reads pairs of a range's length and the step to its line.
func lineInRanges(table []byte, line, offset int) int {
	const noLine = -128
	for ; len(table) >= 2; table = table[2:] {
		found := 0
		if step := int8(table[1]); step != noLine {
			line += int(step)
			found = line
		}
		if offset -= int(table[0]); offset < 0 {
			return found
		}
	}
	return 0
}

// lineInLocations reads entries whose first byte, alone, has its top bit set. That byte holds a form and a length.
func lineInLocations(table []byte, line, unit int) int {
	const (
		sameLine   = 10 // The next two forms step by 1 and by 2.
		noColumns  = 13
		long       = 14
		noLocation = 15
	)
	for i, head := range table {
		if head&0x80 == 0 {
			continue
		}
		form := int(head >> 3 & 0xf)
		switch {
		case form == noColumns || form == long:
			line += signedVarint(table[i+1:])
		case form > sameLine && form < noColumns:
			line += form - sameLine
		}
		if unit -= int(head&7) + 1; unit < 0 {
			if form == noLocation {
				return 0
			}
			return line
		}
	}
	return 0
}

// signedVarint reads six bits to a byte, lowest first. The lowest of all is the sign.
func signedVarint(data []byte) int {
	const more, maxBytes = 0x40, 5
	value := 0
	for i, part := range data[:min(len(data), maxBytes)] {
		value |= int(part&(more-1)) << (6 * i)
		if part&more == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
