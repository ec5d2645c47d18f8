package chunk

import (
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Indexes, flags and levels are in Parquet's hybrid encoding. A run starts with a
// varint: count<<1 before one value that repeats, or groups<<1|1 before groups of eight packed values.
//
// What rows repeat must repeat as bytes, or zstd does not find it. So nothing of a list is packed in less than a byte.

// indexWidth returns the bits that each index of a dictionary gets: whole bytes, or an even part of one.
func indexWidth(dictionarySize int) int {
	needed := bits.Len(uint(max(dictionarySize, 2) - 1))
	if needed > 4 {
		return (needed + 7) &^ 7
	}
	return 1 << bits.Len(uint(needed-1))
}

func appendRepeated(page []byte, count int, value int32, width int) []byte {
	page = binary.AppendUvarint(page, uint64(count)<<1)
	for shift := 0; shift < width; shift += 8 {
		page = append(page, byte(value>>shift))
	}
	return page
}

func appendPackedHeader(page []byte, count int) []byte {
	return binary.AppendUvarint(page, uint64((count+7)/8)<<1|1)
}

// appendPadding fills the last group of count packed values.
func appendPadding(page []byte, count, width int) []byte {
	return append(page, make([]byte, (count+7)/8*width-(count*width+7)/8)...)
}

func appendPacked(page []byte, indexes []int32, width int) []byte {
	start, size := len(page), (len(indexes)*width+7)/8
	page = slices.Grow(page, size)[:start+size]
	packed := page[start:]
	switch width {
	case 8:
		for i, index := range indexes {
			packed[i] = byte(index)
		}
	case 16:
		for i, index := range indexes {
			binary.LittleEndian.PutUint16(packed[2*i:], uint16(index))
		}
	case 24:
		for i, index := range indexes {
			packed[3*i], packed[3*i+1], packed[3*i+2] = byte(index), byte(index>>8), byte(index>>16)
		}
	default:
		clear(packed)
		for i, index := range indexes {
			bit := uint(i * width)
			packed[bit/8] |= byte(index) << (bit % 8)
		}
	}
	return page
}

// repeatLast makes the bytes from start on appear count times.
func repeatLast(page []byte, start, count int) []byte {
	for end := start + count*(len(page)-start); len(page) < end; {
		page = append(page, page[start:min(len(page), start+end-len(page))]...)
	}
	return page
}

// repeats writes values as repeated runs, joining equal neighbours.
type repeats struct {
	page         []byte
	width, count int
	value        int32
}

func (r *repeats) add(value int32, count int) {
	if value != r.value {
		r.flush()
	}
	r.value, r.count = value, r.count+count
}

func (r *repeats) flush() []byte {
	if r.count > 0 {
		r.page, r.count = appendRepeated(r.page, r.count, r.value, r.width), 0
	}
	return r.page
}

// minMeanRun is the mean length from which repeated runs do better than packed values.
const minMeanRun = 12

// appendScalars appends one index for each row.
func (e *encoder) appendScalars(page []byte, indexes []int32, runs []columns.Run, rows, width int) []byte {
	count := len(runs)
	if runs == nil {
		count = changes(indexes)
	}
	if count*minMeanRun <= rows || width > 8 && 2*count <= rows {
		writer := repeats{page: page, width: width}
		for run := range eachRun(runs, len(indexes)) {
			writer.add(indexes[run.Entry], int(run.Rows))
		}
		return writer.flush()
	}
	if runs != nil {
		e.byRow = slices.Grow(e.byRow[:0], rows)
		for _, run := range runs {
			for range run.Rows {
				e.byRow = append(e.byRow, indexes[run.Entry])
			}
		}
		indexes = e.byRow
	}
	return appendPadding(appendPacked(appendPackedHeader(page, rows), indexes, width), rows, width)
}

// eachRun yields the runs of a column, which are single rows if it has none.
func eachRun(runs []columns.Run, entries int) iter.Seq[columns.Run] {
	return func(yield func(columns.Run) bool) {
		count := len(runs)
		if runs == nil {
			count = entries
		}
		for i := range count {
			run := columns.Run{Entry: int32(i), Rows: 1}
			if runs != nil {
				run = runs[i]
			}
			if !yield(run) {
				return
			}
		}
	}
}

// changes counts the values that differ from the one before.
func changes(values []int32) (count int) {
	for i := 1; i < len(values); i++ {
		count += int(bit(values[i] != values[i-1]))
	}
	return count
}

// appendFlags appends the flags of every row, after their size in bytes.
func (e *encoder) appendFlags(page []byte, flags []bool, shape *Shape) []byte {
	return appendSized(page, func(writer *repeats) {
		if len(flags) == 0 || !slices.Contains(flags, !flags[0]) {
			writer.add(bit(slices.Contains(flags, true)), shape.values)
			return
		}
		e.indexes = e.indexes[:0]
		for _, flag := range flags {
			e.indexes = append(e.indexes, bit(flag))
		}
		if !shape.allSingle() {
			writeListsAsRepeats(writer, e.indexes, shape, math.MaxInt)
			return
		}
		values := shape.picked(e.indexes)
		for run := range shape.eachRun() {
			writer.add(values[run.Entry], int(run.Rows))
		}
	})
}

func bit(set bool) int32 {
	if set {
		return 1
	}
	return 0
}

// appendSized appends what write gives, values of one bit, after its size in bytes.
func appendSized(page []byte, write func(*repeats)) []byte {
	writer := repeats{page: append(page, 0, 0, 0, 0), width: 1}
	write(&writer)
	sized := writer.flush()
	binary.LittleEndian.PutUint32(sized[len(page):], uint32(len(sized)-len(page)-4))
	return sized
}
