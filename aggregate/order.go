package aggregate

import (
	"cmp"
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
func (t *Tally) rankStacks() []int32 {
	locations := t.locations.Values
	type names struct{ outermost, all uint64 }
	var distinct dense.Table[names, struct{}]
	places := each(locations, func(l *Location) int32 {
		var hashed names
		for _, frame := range l.Frames {
			hashed.outermost = xxh3.HashString(frame.Function)
			hashed.all = 31*hashed.all + hashed.outermost
		}
		place, _ := distinct.Place(hashed.all, hashed)
		return place
	})
	nameRanks := dense.Ranks(len(distinct.Keys), func(a, b int32) int {
		x, y := distinct.Keys[a], distinct.Keys[b]
		return cmp.Or(cmp.Compare(x.outermost, y.outermost), cmp.Compare(x.all, y.all))
	})
	return counts.StackOrder{
		Stack: t.stack, Names: each(places, func(place int32) int32 { return nameRanks[place] }),
		Compare: func(a, b int32) int {
			x, y := locations[a], locations[b]
			return cmp.Or(cmp.Compare(x.Address, y.Address), cmp.Compare(x.id, y.id))
		},
	}.Ranks(len(t.stacks.Keys))
}
