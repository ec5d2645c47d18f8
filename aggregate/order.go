package aggregate

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// newRowOrder sorts the rows of a day by service and event, then by item, and then by series and time.
func newRowOrder(t *Tally, day int64) counts.Order {
	series := t.series.Values
	seriesRanks := dense.Ranks(len(series), func(a, b int32) int {
		x, y := series[a], series[b]
		return cmp.Or(strings.Compare(x.Service, y.Service), strings.Compare(x.Event, y.Event), strings.Compare(x.Host, y.Host), cmp.Compare(x.id, y.id))
	})
	order := counts.Order{OriginCount: len(t.origins.Keys), SameSection: func(a, b int32) bool {
		x, y := t.seriesOf(a), t.seriesOf(b)
		return x.Service == y.Service && x.Event == y.Event
	}}
	for place, origin := range t.origins.Keys {
		if floor(origin.time, dayMicros) == day {
			order.Origins = append(order.Origins, int32(place))
		}
	}
	slices.SortFunc(order.Origins, func(a, b int32) int {
		x, y := &t.origins.Keys[a], &t.origins.Keys[b]
		if order := cmp.Or(cmp.Compare(seriesRanks[x.series], seriesRanks[y.series]), cmp.Compare(x.time, y.time)); order != 0 {
			return order
		}
		return strings.Compare(t.reasons.Text(x.unwind), t.reasons.Text(y.unwind))
	})
	return order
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
	return dense.Ranks(len(spans), func(a, b int32) int {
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
