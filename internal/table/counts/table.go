// Package counts owns the rows that tallies and roll-ups add up, and their order.
package counts

import (
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// bytesPerRow is the 32 bytes of a row, about 8 in the index, and up to 16 while it is sorted.
const bytesPerRow = 56

const maxQueued = 64

// rowsPerPage is how many rows a [Table] allocates at once.
const rowsPerPage = 1 << 12

// A Key names a row. Item is the place of a stack, or of an edge of the code table, and Origin that of all else.
type Key struct{ Origin, Item int32 }

func (k Key) hash() uint64 {
	return dense.Mix(dense.Mix(uint64(k.Origin), uint64(k.Item)), 0)
}

// Sums is what a row has counted, and the time of its first sample.
type Sums struct{ Samples, Value, First int64 }

// Add adds other to s. A sum that does not fit stays at the largest or smallest number.
func (s *Sums) Add(other *Sums) {
	s.Samples, s.Value, s.First = saturate.Add(s.Samples, other.Samples), saturate.Add(s.Value, other.Value), min(s.First, other.First)
}

// A Row is what has been counted for one key.
type Row struct {
	Key
	Sums
}

// Table holds rows, and its zero value none. They are most of a worker's memory, and each commit that memory
// forces writes the stacks again. So unlike a [dense.Table] it has no spare rows, and slots of four bytes.
type Table struct {
	pages [][]Row
	count int32
	// slots is an open-addressing index, at most three quarters full. The bits of a slot that
	// could number the slots hold a row's place plus 1, and the others a part of its hash.
	slots []uint32
	// snapshots reaches to the last row that has any. Only gauges do.
	snapshots []int64
	// queued holds rows that are yet to be added. fetched is written only so that their places are read.
	queued  []Row
	fetched int32
}

// Len returns the number of rows. Their places are below it.
func (t *Table) Len() int32 { return t.count }

// At returns the row at a place.
func (t *Table) At(place int32) *Row {
	return &t.pages[uint32(place)/rowsPerPage][uint32(place)%rowsPerPage]
}

// Fetch copies the first of some rows. In a loop of their own, reads from all over the table overlap.
func (t *Table) Fetch(into []Row, rows []Sorted) {
	for i := range min(len(into), len(rows)) {
		into[i] = *t.At(rows[i].Place())
	}
}

// Add counts into the row of a key, and returns its place.
func (t *Table) Add(key Key, counted Sums) int32 {
	if 4*int(t.count) >= 3*len(t.slots) {
		t.grow()
	}
	hash, mask := key.hash(), uint32(len(t.slots)-1)
	tag := uint32(hash>>32) &^ mask
	for i := uint32(hash) & mask; ; i = (i + 1) & mask {
		slot := t.slots[i]
		if slot == 0 {
			t.Push(Row{key, counted})
			t.slots[i] = tag | uint32(t.count)
			return t.count - 1
		}
		if place := int32(slot&mask) - 1; slot&^mask == tag && t.At(place).Key == key {
			t.At(place).Add(&counted)
			return place
		}
	}
}

// Queue is Add for a row that may wait until [Table.AddQueued].
func (t *Table) Queue(key Key, counted Sums) {
	if last := len(t.queued) - 1; last >= 0 && t.queued[last].Key == key {
		t.queued[last].Add(&counted)
	} else if t.queued = append(t.queued, Row{key, counted}); len(t.queued) == maxQueued {
		t.AddQueued()
	}
}

// AddQueued first reads the slot of each row, and then the row that it leads to. Those reads miss the cache, and here the processor can overlap them.
func (t *Table) AddQueued() {
	if t.count > 0 {
		var slots [maxQueued]uint32
		mask := uint32(len(t.slots) - 1)
		for i := range t.queued {
			slots[i] = t.slots[uint32(t.queued[i].hash())&mask]
		}
		var fetched int32
		for _, slot := range slots[:len(t.queued)] {
			fetched |= t.At(max(int32(slot&mask)-1, 0)).Origin
		}
		t.fetched = fetched
	}
	for i := range t.queued {
		t.Add(t.queued[i].Key, t.queued[i].Sums)
	}
	t.queued = t.queued[:0]
}

// Push appends a row that Add will not find.
func (t *Table) Push(row Row) {
	if t.count%rowsPerPage == 0 {
		// The first page starts empty, since many tallies stay small.
		t.pages = append(t.pages, make([]Row, 0, min(t.count, rowsPerPage)))
	}
	page := &t.pages[len(t.pages)-1]
	*page = append(*page, row)
	t.count++
}

func (t *Table) grow() {
	t.slots = make([]uint32, grownSlots(len(t.slots)))
	mask := uint32(len(t.slots) - 1)
	for place := range t.count {
		hash := t.At(place).hash()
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

// AddSnapshots adds to what the value of a gauge is divided by.
func (t *Table) AddSnapshots(place int32, snapshots int64) {
	if missing := int(place) + 1 - len(t.snapshots); missing > 0 {
		t.snapshots = append(t.snapshots, make([]int64, missing)...)
	}
	t.snapshots[place] = saturate.Add(t.snapshots[place], snapshots)
}

// SnapshotsAt returns a row's snapshots.
func (t *Table) SnapshotsAt(place int32) int64 {
	if int(place) < len(t.snapshots) {
		return t.snapshots[place]
	}
	return 0
}

// Bytes estimates the memory that the rows take, sorting included.
func (t *Table) Bytes() int64 { return bytesPerRow*int64(t.count) + 8*int64(cap(t.snapshots)) }
