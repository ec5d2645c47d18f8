package aggregate

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// A sortedRow has the rank of a row's item in its high half, and the row's place in the low one.
type sortedRow uint64

func (r sortedRow) place() int32 { return int32(r) }
func (r sortedRow) rank() int32  { return int32(r >> 32) }

// rowOrder sorts the rows of a day by service and event, then by item, and then by series and time.
type rowOrder struct {
	tally *Tally
	// origins holds the places of the day's origins, in order.
	origins []int32
}

func newRowOrder(t *Tally, day int64) rowOrder {
	series := t.series.Values
	seriesRanks := ranks(len(series), func(a, b int32) int {
		x, y := series[a], series[b]
		return cmp.Or(strings.Compare(x.Service, y.Service), strings.Compare(x.Event, y.Event), strings.Compare(x.Host, y.Host), cmp.Compare(x.id, y.id))
	})
	order := rowOrder{tally: t}
	for place, origin := range t.origins.Keys {
		if floor(origin.time, dayMicros) == day {
			order.origins = append(order.origins, int32(place))
		}
	}
	slices.SortFunc(order.origins, func(a, b int32) int {
		x, y := &t.origins.Keys[a], &t.origins.Keys[b]
		if order := cmp.Or(cmp.Compare(seriesRanks[x.series], seriesRanks[y.series]), cmp.Compare(x.time, y.time)); order != 0 {
			return order
		}
		return strings.Compare(t.reasons.Text(x.unwind), t.reasons.Text(y.unwind))
	})
	return order
}

// sections yields the rows of each service and event. Every table gives the same number of them, and some may be empty.
func (o rowOrder) sections(table *countTable, itemRanks []int32) iter.Seq[[]sortedRow] {
	return func(yield func([]sortedRow) bool) {
		rows, ends := o.byOrigin(table, itemRanks)
		var spare []sortedRow
		start := int32(0)
		for i, origin := range o.origins {
			if i+1 < len(o.origins) && o.sameSection(origin, o.origins[i+1]) {
				continue
			}
			section := rows[start:ends[origin]]
			start, spare = ends[origin], sortByRank(section, len(itemRanks), spare)
			if !yield(section) {
				return
			}
		}
	}
}

func (o rowOrder) sameSection(a, b int32) bool {
	x, y := o.tally.seriesOf(a), o.tally.seriesOf(b)
	return x.Service == y.Service && x.Event == y.Event
}

// byOrigin is a counting sort. It also returns where the rows of each origin end.
func (o rowOrder) byOrigin(table *countTable, itemRanks []int32) (rows []sortedRow, ends []int32) {
	const otherDay = -1
	counts, next := make([]int32, len(o.tally.origins.Keys)), slices.Repeat([]int32{otherDay}, len(o.tally.origins.Keys))
	for place := range table.count {
		counts[table.at(place).origin]++
	}
	total := int32(0)
	for _, origin := range o.origins {
		next[origin], total = total, total+counts[origin]
	}
	rows = make([]sortedRow, total)
	for place := range table.count {
		if row := table.at(place); next[row.origin] != otherDay {
			rows[next[row.origin]] = sortedRow(itemRanks[row.item])<<32 | sortedRow(place)
			next[row.origin]++
		}
	}
	return rows, next
}

// sortByRank is a stable radix sort of ranks below limit. It returns its spare room, for the next call.
func sortByRank(rows []sortedRow, limit int, spare []sortedRow) []sortedRow {
	const digitBits, digits = 11, 1 << 11
	if len(rows) < digits/16 {
		slices.SortStableFunc(rows, func(a, b sortedRow) int { return cmp.Compare(a.rank(), b.rank()) })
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

// rankStacks orders stacks by their functions from the root on, and then by their addresses.
// Neighbours then share their callers, and often every column but the lines and addresses.
func (t *Tally) rankStacks() []int32 {
	locations := t.locations.Values
	type names struct{ outermost, all uint64 }
	hashes := each(locations, func(l *Location) (hashed names) {
		for _, frame := range l.Frames {
			hashed.outermost = xxh3.HashString(frame.Function)
			hashed.all = 31*hashed.all + hashed.outermost
		}
		return hashed
	})
	nameRanks := sharedRanks(len(hashes), func(a, b int32) int {
		return cmp.Or(cmp.Compare(hashes[a].outermost, hashes[b].outermost), cmp.Compare(hashes[a].all, hashes[b].all))
	})
	// As big-endian ranks, whole stacks compare as plain bytes.
	const rankBytes = 4
	texts := make([]byte, 0, rankBytes*len(t.stackLocations))
	for place := range int32(len(t.stacks.Keys)) {
		for _, location := range slices.Backward(t.stack(place)) {
			texts = binary.BigEndian.AppendUint32(texts, uint32(nameRanks[location]))
		}
	}
	spans := t.stacks.Values
	text := func(stack int32) []byte {
		return texts[rankBytes*int(spans[stack].start) : rankBytes*int(spans[stack].end)]
	}
	return ranks(len(spans), func(a, b int32) int {
		if order := bytes.Compare(text(a), text(b)); order != 0 {
			return order
		}
		others := t.stack(b)
		for i, place := range slices.Backward(t.stack(a)) {
			if x, y := locations[place], locations[others[i]]; x != y {
				return cmp.Or(cmp.Compare(x.Address, y.Address), cmp.Compare(x.id, y.id))
			}
		}
		return 0
	})
}
