package chunk

import (
	"encoding/binary"
	"slices"
)

// Each list is encoded once for its run of rows, and copied. Its end is mostly that of
// the list before, since stacks are in order and leaf first, and is not looked up again.

// minMeanListRun is the mean length from which repeated runs do better than packed values.
const minMeanListRun = 8

// appendLists appends the indexes of every row's list. The width must be whole bytes.
func (e *encoder) appendLists(page []byte, indexes []int32, shape *Shape, width int) []byte {
	writer := repeats{page: page, width: width}
	if writeListsAsRepeats(&writer, indexes, shape, shape.listValues/minMeanListRun) {
		return writer.flush()
	}
	page = appendPackedHeader(slices.Grow(page, (shape.values+8)*width/8+binary.MaxVarintLen64), shape.values)
	for _, list := range shape.lists {
		start := len(page)
		e.picked = e.picked[:0]
		for _, pick := range shape.listPicks[list.start : list.end-list.shared] {
			e.picked = append(e.picked, indexes[pick])
		}
		page = appendPacked(page, e.picked, width)
		page = repeatLast(append(page, page[start-int(list.shared)*width/8:start]...), start, int(list.rows))
	}
	return appendPadding(page, shape.values, width)
}

// A stretch is some equal values of a list. Its reach counts them and all that follow them.
type stretch struct{ value, reach int32 }

// writeListsAsRepeats is for lists that have few values, such as the binaries of a stack. It gives up past a number of changes.
func writeListsAsRepeats(writer *repeats, indexes []int32, shape *Shape, maxChanges int) (done bool) {
	// The first is a stand-in that ends every search. The others run from the list's end to its start.
	stretches := []stretch{{value: -1}}
	previous := indexes[shape.listPicks[shape.lists[0].start]]
	for _, list := range shape.lists {
		last := len(stretches) - 1
		for last > 0 && stretches[last-1].reach >= list.shared {
			last--
		}
		stretches = stretches[:last+1]
		current := stretch{stretches[last].value, list.shared}
		for _, pick := range slices.Backward(shape.listPicks[list.start : list.end-list.shared]) {
			if value := indexes[pick]; value != current.value {
				stretches[len(stretches)-1] = current
				stretches, current.value = append(stretches, current), value
			}
			current.reach++
		}
		stretches[len(stretches)-1] = current
		if maxChanges -= len(stretches) - 2 + int(bit(current.value != previous)); maxChanges < 0 {
			return false
		}
		if previous = stretches[1].value; len(stretches) == 2 {
			writer.add(current.value, int(current.reach)*int(list.rows))
			continue
		}
		page := writer.flush()
		start := len(page)
		for i := len(stretches) - 1; i > 0; i-- {
			page = appendRepeated(page, int(stretches[i].reach-stretches[i-1].reach), stretches[i].value, writer.width)
		}
		writer.page = repeatLast(page, start, int(list.rows))
	}
	return true
}
