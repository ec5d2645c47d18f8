package pages

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

var errShort = errors.New("a page has fewer values than it says")

// hybrid reads Parquet's hybrid of repeated and bit-packed runs.
type hybrid struct {
	rest  []byte
	width int
	// left is how many values the current run still has.
	left int
	// A repeated run has a value. Any other has packed, in which bit is where the next value starts.
	repeated bool
	value    int32
	packed   []byte
	bit      int
}

// plainBits returns a reader of flags that are packed with no header.
func plainBits(packed []byte) hybrid { return hybrid{width: 1, left: 8 * len(packed), packed: packed} }

// advance returns how many of the next count values lie in one run.
func (h *hybrid) advance(count int) (int, error) {
	for h.left == 0 {
		header, n := binary.Uvarint(h.rest)
		if n <= 0 || header>>1 > MaxValues {
			return 0, errShort
		}
		h.rest, h.left, h.repeated = h.rest[n:], int(header>>1), header&1 == 0
		size := (h.width + 7) / 8
		if !h.repeated {
			size, h.left = h.left*h.width, h.left*8
		}
		if size > len(h.rest) {
			return 0, errShort
		}
		h.packed, h.rest, h.bit, h.value = h.rest[:size], h.rest[size:], 0, 0
		for i := 0; h.repeated && i < size; i++ {
			h.value |= int32(h.packed[i]) << (8 * i)
		}
	}
	count = min(count, h.left)
	h.left -= count
	return count, nil
}

func (h *hybrid) skip(count int) error {
	for count > 0 {
		n, err := h.advance(count)
		if err != nil {
			return err
		}
		count, h.bit = count-n, h.bit+n*h.width
	}
	return nil
}

// read fills values, and fails if one is not below limit.
func (h *hybrid) read(values []int32, limit int) error {
	for values = h.readShortRuns(values, limit); len(values) > 0; values = h.readShortRuns(values, limit) {
		n, err := h.advance(len(values))
		if err != nil {
			return err
		}
		greatest := uint32(h.value)
		if h.repeated {
			fill(values[:n], h.value)
		} else {
			greatest = h.unpack(values[:n])
		}
		if int64(greatest) >= int64(limit) {
			return errors.New("a page refers to a value that its dictionary lacks")
		}
		values = values[n:]
	}
	return nil
}

// readShortRuns takes the repeated runs of two bytes that come next, and returns the values that are left.
// Lists of binaries or files are little else. It fills whole steps, and the next run overwrites the excess.
func (h *hybrid) readShortRuns(values []int32, limit int) []int32 {
	const step, longest = 8, 64
	if h.left > 0 || h.width > 8 {
		return values
	}
	rest := h.rest
	for len(rest) >= 2 && rest[0]&0x81 == 0 && int(rest[1]) < limit && len(values) >= longest {
		count, v := int(rest[0]>>1), int32(rest[1])
		for i := 0; i < count; i += step {
			*(*[step]int32)(values[i:]) = [step]int32{v, v, v, v, v, v, v, v}
		}
		values, rest = values[count:], rest[2:]
	}
	h.rest = rest
	return values
}

func fill(values []int32, value int32) {
	const few = 32
	filled := min(len(values), few)
	for i := range filled {
		values[i] = value
	}
	for filled < len(values) {
		filled += copy(values[filled:], values[:filled])
	}
}

func (h *hybrid) unpack(values []int32) (greatest uint32) {
	packed, bit, width := h.packed[h.bit/8:], uint(h.bit%8), uint(h.width)
	h.bit += len(values) * h.width
	mask := uint32(uint64(1)<<width - 1)
	switch width {
	case 8:
		for i, value := range packed[:len(values)] {
			values[i], greatest = int32(value), max(greatest, uint32(value))
		}
	case 1, 2, 4:
		for i := range values {
			value := uint32(packed[bit/8]>>(bit%8)) & mask
			values[i], greatest, bit = int32(value), max(greatest, value), bit+width
		}
	case 16:
		for i := range values {
			value := uint32(binary.LittleEndian.Uint16(packed[2*i:]))
			values[i], greatest = int32(value), max(greatest, value)
		}
	default:
		for i := range values {
			var word [8]byte
			copy(word[:], packed[bit/8:])
			value := uint32(binary.LittleEndian.Uint64(word[:])>>(bit%8)) & mask
			values[i], greatest, bit = int32(value), max(greatest, value), bit+width
		}
	}
	return greatest
}

// Under listMask, listRuns is the four bytes of those two runs, whatever the length of the second.
const listMask, listRuns = 0xff_81_ff_ff, 0x01_00_00_02

// appendZeros appends the positions of the zeros among count levels of one bit.
func appendZeros(positions []int32, levels []byte, count int) ([]int32, error) {
	h := hybrid{rest: levels, width: 1}
	for at := 0; at < count; {
		// A list is a run of one 0 and a run of ones. Most are short enough for a header of one byte.
		rest := h.rest
		for len(rest) >= 4 && binary.LittleEndian.Uint32(rest)&listMask == listRuns && at < count {
			positions, at, rest = append(positions, int32(at)), at+1+int(rest[2]>>1), rest[4:]
		}
		if h.rest = rest; at >= count {
			break
		}
		n, err := h.advance(count - at)
		if err != nil {
			return nil, err
		}
		for i := 0; h.repeated && h.value == 0 && i < n; i++ {
			positions = append(positions, int32(at+i))
		}
		for i := 0; !h.repeated && 8*i < n; i++ {
			for zeros := ^h.packed[i]; zeros != 0; zeros &= zeros - 1 {
				if position := 8*i + bits.TrailingZeros8(zeros); position < n {
					positions = append(positions, int32(at+position))
				}
			}
		}
		at += n
	}
	return positions, nil
}

// cutSized cuts off the bytes that follow their own size.
func cutSized(page []byte) (content, rest []byte, _ error) {
	if len(page) < 4 || int64(binary.LittleEndian.Uint32(page)) > int64(len(page)-4) {
		return nil, nil, errShort
	}
	end := 4 + int(binary.LittleEndian.Uint32(page))
	return page[4:end], page[end:], nil
}
