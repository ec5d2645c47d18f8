// Package dense owns the hash table in which samples, stacks and addresses are counted.
//
// It differs from a Go map in what those loops need: keys are numbered in the
// order of their arrival, keys and values lie in plain slices, and the caller
// brings the hash, which it mostly has already. docs/performance.md measures the difference.
package dense

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
)

const initialSlots = 64

// seed is a random odd multiplier. Producers do not know it, so they cannot choose keys that collide.
var seed = rand.Uint64() | 1

// Table maps keys to values. The zero value is empty.
type Table[K comparable, V any] struct {
	// Keys and Values are in the order of arrival. A key's index in them is called its place.
	Keys   []K
	Values []V
	// slots is an open-addressing index with linear probing, and is at most half full. An empty slot is 0.
	// Any other has a tag from the key's hash in its high 32 bits, and the key's place plus 1 in the low ones.
	slots []uint64
}

// Place returns where a key is, adding it with a zero value if it is new. Equal keys must have equal hashes.
func (t *Table[K, V]) Place(hash uint64, key K) (place int32, isNew bool) {
	if 2*len(t.Keys) >= len(t.slots) {
		t.grow()
	}
	tag, mask := hash*seed>>32, uint64(len(t.slots)-1)
	for i := t.home(tag); ; i = (i + 1) & mask {
		switch slot := t.slots[i]; {
		case slot == 0:
			var zero V
			t.Keys, t.Values = append(t.Keys, key), append(t.Values, zero)
			t.slots[i] = tag<<32 | uint64(len(t.Keys))
			return int32(len(t.Keys) - 1), true
		case slot>>32 == tag && t.Keys[placeIn(slot)] == key:
			return placeIn(slot), false
		}
	}
}

// Find is [Table.Place] that adds nothing.
func (t *Table[K, V]) Find(hash uint64, key K) (place int32, found bool) {
	if len(t.slots) == 0 {
		return 0, false
	}
	tag, mask := hash*seed>>32, uint64(len(t.slots)-1)
	for i := t.home(tag); t.slots[i] != 0; i = (i + 1) & mask {
		if slot := t.slots[i]; slot>>32 == tag && t.Keys[placeIn(slot)] == key {
			return placeIn(slot), true
		}
	}
	return 0, false
}

// placeIn returns the place that a slot holds. A conversion alone would leave the tag in the register's
// high half, and Go 1.26 for arm64 may not extend an int32 that it has reloaded on another branch.
func placeIn(slot uint64) int32 { return int32(slot&math.MaxInt32) - 1 }

// home is the first slot to try. It takes a tag's high bits, so that growing moves slots in order.
func (t *Table[K, V]) home(tag uint64) uint64 { return tag * uint64(len(t.slots)) >> 32 }

func (t *Table[K, V]) grow() {
	old := t.slots
	t.slots = make([]uint64, max(2*len(old), initialSlots))
	// Room for all that the new slots take, which append would reach by many smaller copies.
	t.Keys = append(make([]K, 0, len(t.slots)/2), t.Keys...)
	t.Values = append(make([]V, 0, len(t.slots)/2), t.Values...)
	for _, slot := range old {
		if slot != 0 {
			i := t.home(slot >> 32)
			for t.slots[i] != 0 {
				i = (i + 1) & uint64(len(t.slots)-1)
			}
			t.slots[i] = slot
		}
	}
}

// Reset empties the table and keeps its capacity.
func (t *Table[K, V]) Reset() {
	if len(t.Keys) > 0 {
		clear(t.slots)
		clear(t.Values)
		t.Keys, t.Values = t.Keys[:0], t.Values[:0]
	}
}

// Order returns the places below n, sorted.
func Order(n int, compare func(a, b int32) int) []int32 {
	items := make([]int32, n)
	for i := range items {
		items[i] = int32(i)
	}
	slices.SortFunc(items, compare)
	return items
}

// OrderByKey is [Order] that compares only those places whose keys agree in their high bits.
// Numbers sort several times as fast. A place with a smaller key must compare as smaller.
func OrderByKey(n int, key func(int32) uint64, compare func(a, b int32) int) []int32 {
	keys, placeMask := make([]uint64, n), uint64(1)<<bits.Len(uint(n))-1
	for place := range keys {
		keys[place] = key(int32(place))&^placeMask | uint64(place)
	}
	slices.Sort(keys)
	items, start := make([]int32, n), 0
	for i, key := range keys {
		if items[i] = int32(key & placeMask); i+1 == n || keys[i+1]^key > placeMask {
			slices.SortFunc(items[start:i+1], compare)
			start = i + 1
		}
	}
	return items
}

// Ranks returns the position that each number below n has in their [Order].
func Ranks(n int, compare func(a, b int32) int) []int32 { return Inverse(Order(n, compare)) }

// Inverse turns an order into ranks, or ranks into an order.
func Inverse(order []int32) []int32 {
	positions := make([]int32, len(order))
	for position, item := range order {
		positions[item] = int32(position)
	}
	return positions
}

// Mix hashes two numbers into one. Chain it for more.
func Mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^seed, b^bits.RotateLeft64(seed, 29))
	return high ^ low
}
