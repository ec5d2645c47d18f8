package aggregate

import (
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// rowsPerPage is how many rows a [countTable] allocates at once.
const rowsPerPage = 1 << 12

// A rowKey names a row of a tally. item is the place of a stack, or of an edge of the code table.
type rowKey struct{ origin, item int32 }

func (k rowKey) hash() uint64 {
	return dense.Mix(dense.Mix(uint64(k.origin), uint64(k.item)), 0)
}

// sums is what a row has counted, and the time of its first sample.
type sums struct{ samples, value, first int64 }

func (s *sums) add(other *sums) {
	s.samples, s.value, s.first = saturate.Add(s.samples, other.samples), saturate.Add(s.value, other.value), min(s.first, other.first)
}

type countedRow struct {
	rowKey
	sums
}

// countTable holds the rows of a tally. They are most of a worker's memory, and each commit that memory
// forces writes the stacks again. So unlike a [dense.Table] it has no spare rows, and slots of four bytes.
type countTable struct {
	pages [][]countedRow
	count int32
	// slots is an open-addressing index, at most three quarters full. The bits of a slot that
	// could number the slots hold a row's place plus 1, and the others a part of its hash.
	slots []uint32
	// snapshots reaches to the last row that has any. Only gauges do.
	snapshots []int64
	// queued holds rows that are yet to be added. fetched is written only so that their slots are read.
	queued  []countedRow
	fetched uint32
}

func (t *countTable) at(place int32) *countedRow {
	return &t.pages[uint32(place)/rowsPerPage][uint32(place)%rowsPerPage]
}

// fetch copies the first of some rows. In a loop of their own, reads from all over the table overlap.
func (t *countTable) fetch(into []countedRow, rows []sortedRow) {
	for i := range min(len(into), len(rows)) {
		into[i] = *t.at(rows[i].place())
	}
}

// add counts into the row of a key, and returns its place.
func (t *countTable) add(key rowKey, counted sums) int32 {
	if 4*int(t.count) >= 3*len(t.slots) {
		t.grow()
	}
	hash, mask := key.hash(), uint32(len(t.slots)-1)
	tag := uint32(hash>>32) &^ mask
	for i := uint32(hash) & mask; ; i = (i + 1) & mask {
		slot := t.slots[i]
		if slot == 0 {
			t.push(countedRow{key, counted})
			t.slots[i] = tag | uint32(t.count)
			return t.count - 1
		}
		if place := int32(slot&mask) - 1; slot&^mask == tag && t.at(place).rowKey == key {
			t.at(place).add(&counted)
			return place
		}
	}
}

// queue is add for a row that may wait until [countTable.addQueued].
func (t *countTable) queue(key rowKey, counted sums) {
	const maxQueued = 64
	if t.queued = append(t.queued, countedRow{key, counted}); len(t.queued) == maxQueued {
		t.addQueued()
	}
}

// addQueued first reads the slot of each row. Those reads miss the cache, and here the processor can overlap them.
func (t *countTable) addQueued() {
	if slots := t.slots; len(slots) > 0 {
		var fetched uint32
		for i := range t.queued {
			fetched |= slots[uint32(t.queued[i].hash())&uint32(len(slots)-1)]
		}
		t.fetched = fetched
	}
	for i := range t.queued {
		t.add(t.queued[i].rowKey, t.queued[i].sums)
	}
	t.queued = t.queued[:0]
}

func (t *countTable) push(row countedRow) {
	if t.count%rowsPerPage == 0 {
		// The first page starts empty, since many tallies stay small.
		t.pages = append(t.pages, make([]countedRow, 0, min(t.count, rowsPerPage)))
	}
	page := &t.pages[len(t.pages)-1]
	*page = append(*page, row)
	t.count++
}

func (t *countTable) grow() {
	t.slots = make([]uint32, grownSlots(len(t.slots)))
	mask := uint32(len(t.slots) - 1)
	for place := range t.count {
		hash := t.at(place).hash()
		i := uint32(hash) & mask
		for t.slots[i] != 0 {
			i = (i + 1) & mask
		}
		t.slots[i] = uint32(hash>>32)&^mask | uint32(place+1)
	}
}

// grownSlots grows faster while that costs little memory, since growing hashes every row again.
func grownSlots(slots int) int {
	if slots < 1<<20 {
		return max(4*slots, 64)
	}
	return 2 * slots
}

func (t *countTable) addSnapshots(place int32, snapshots int64) {
	if missing := int(place) + 1 - len(t.snapshots); missing > 0 {
		t.snapshots = append(t.snapshots, make([]int64, missing)...)
	}
	t.snapshots[place] = saturate.Add(t.snapshots[place], snapshots)
}

func (t *countTable) snapshotsAt(place int32) int64 {
	if int(place) < len(t.snapshots) {
		return t.snapshots[place]
	}
	return 0
}

func (t *countTable) bytes() int64 { return bytesPerRow*int64(t.count) + 8*int64(cap(t.snapshots)) }
