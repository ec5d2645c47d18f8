package counts

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// A Sorted row has the rank of its item in its high half, and its place in the low one.
type Sorted uint64

// Place returns where the row is in its table. The mask clears the register's high half, as in package dense.
func (r Sorted) Place() int32 { return int32(r & math.MaxInt32) }

// Rank returns the rank of the row's item.
func (r Sorted) Rank() int32 { return int32(r >> 32) }

// Order sorts rows by section, then by item, and then by origin.
type Order struct {
	// Origins holds, in order, the origins whose rows are wanted. All origins are below OriginCount.
	Origins     []int32
	OriginCount int
	// SameSection reports whether two origins have one service and event.
	SameSection func(a, b int32) bool
}

// Sections yields the rows of each section. Every table gives the same number of them, and some may be empty.
func (o Order) Sections(table *Table, itemRanks []int32) iter.Seq[[]Sorted] {
	return func(yield func([]Sorted) bool) {
		rows, ends := o.byOrigin(table, itemRanks)
		var spare []Sorted
		start := int32(0)
		for i, origin := range o.Origins {
			if i+1 < len(o.Origins) && o.SameSection(origin, o.Origins[i+1]) {
				continue
			}
			section := rows[start:ends[origin]]
			start, spare = ends[origin], SortByRank(section, len(itemRanks), spare)
			if !yield(section) {
				return
			}
		}
	}
}

// byOrigin is a counting sort. It also returns where the rows of each origin end.
func (o Order) byOrigin(table *Table, itemRanks []int32) (rows []Sorted, ends []int32) {
	const unwanted = -1
	counts, next := make([]int32, o.OriginCount), slices.Repeat([]int32{unwanted}, o.OriginCount)
	for place := range table.count {
		counts[table.At(place).Origin]++
	}
	total := int32(0)
	for _, origin := range o.Origins {
		next[origin], total = total, total+counts[origin]
	}
	rows = make([]Sorted, total)
	for place := range table.count {
		if row := table.At(place); next[row.Origin] != unwanted {
			rows[next[row.Origin]] = Sorted(itemRanks[row.Item])<<32 | Sorted(place)
			next[row.Origin]++
		}
	}
	return rows, next
}

// SortByRank is a stable radix sort of ranks below limit. It returns its spare room, for the next call.
func SortByRank(rows []Sorted, limit int, spare []Sorted) []Sorted {
	const digitBits, digits = 11, 1 << 11
	if len(rows) < digits/16 {
		slices.SortStableFunc(rows, func(a, b Sorted) int { return cmp.Compare(a.Rank(), b.Rank()) })
		return spare
	}
	from, to := rows, slices.Grow(spare[:0], len(rows))[:len(rows)]
	spare = to
	for shift := 0; (limit-1)>>shift > 0; shift += digitBits {
		var next [digits]int32
		for _, row := range from {
			next[row>>(32+shift)%digits]++
		}
		total := int32(0)
		for digit, count := range next {
			next[digit], total = total, total+count
		}
		for _, row := range from {
			digit := row >> (32 + shift) % digits
			to[next[digit]] = row
			next[digit]++
		}
		from, to = to, from
	}
	copy(rows, from)
	return spare
}
