package chunk

import "encoding/binary"

// Indexes and levels are in Parquet's hybrid encoding. A run starts with a
// varint: count<<1 before one value that repeats, or groups<<1|1 before groups of eight packed values.

func appendRepeated(page []byte, count int, value byte) []byte {
	return append(binary.AppendUvarint(page, uint64(count)<<1), value)
}

// appendPacked appends the header of a packed run, and returns room for its values, zeroed.
func appendPacked(page []byte, count, width int) (extended, values []byte) {
	groups := (count + 7) / 8
	page = binary.AppendUvarint(page, uint64(groups)<<1|1)
	extended = append(page, make([]byte, groups*width)...)
	return extended, extended[len(page):]
}

// appendIndexes gives each index whole bytes. Fewer bits would make a smaller
// page but a larger file: zstd finds the frames that stacks share only on byte boundaries.
func appendIndexes(page []byte, indexes []int32, dictionarySize int) []byte {
	var packed []byte
	switch {
	case len(indexes) == 0:
		return append(page, 8)
	case dictionarySize == 1:
		return appendRepeated(append(page, 8), len(indexes), 0)
	case dictionarySize <= 1<<8:
		page, packed = appendPacked(append(page, 8), len(indexes), 8)
		for i, index := range indexes {
			packed[i] = byte(index)
		}
	case dictionarySize <= 1<<16:
		page, packed = appendPacked(append(page, 16), len(indexes), 16)
		for i, index := range indexes {
			binary.LittleEndian.PutUint16(packed[2*i:], uint16(index))
		}
	default:
		page, packed = appendPacked(append(page, 24), len(indexes), 24)
		for i, index := range indexes {
			packed[3*i], packed[3*i+1], packed[3*i+2] = byte(index), byte(index>>8), byte(index>>16)
		}
	}
	return page
}

// appendLevels appends the repetition and definition levels of lists, and returns how many lists are empty.
//
// There is one level for each value, and one for each empty list. Repetition
// is 0 where a row starts, and definition is 0 for an empty list; all others are 1.
func appendLevels(page []byte, offsets []int32) (_ []byte, empty int) {
	starts := make([]int, len(offsets)-1)
	var blanks []int
	for row := range starts {
		starts[row] = int(offsets[row]) + len(blanks)
		if offsets[row] == offsets[row+1] {
			blanks = append(blanks, starts[row])
		}
	}
	count := int(offsets[len(starts)]) + len(blanks)
	return appendOnesExcept(appendOnesExcept(page, count, starts), count, blanks), len(blanks)
}

// appendOnesExcept appends count levels, after their size in bytes.
func appendOnesExcept(page []byte, count int, zeros []int) []byte {
	page = append(page, 0, 0, 0, 0)
	start := len(page)
	switch len(zeros) {
	case 0:
		page = appendRepeated(page, count, 1)
	case count:
		page = appendRepeated(page, count, 0)
	default:
		var bits []byte
		page, bits = appendPacked(page, count, 1)
		for i := range bits {
			bits[i] = 0xff
		}
		bits[len(bits)-1] >>= len(bits)*8 - count
		for _, position := range zeros {
			bits[position/8] &^= 1 << (position % 8)
		}
	}
	binary.LittleEndian.PutUint32(page[start-4:], uint32(len(page)-start))
	return page
}
