package archive

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store"
)

// usualUnits are those in which profilers agree.
var usualUnits = map[string]string{
	"cpu": "nanoseconds", "off-cpu": "nanoseconds", "delay": "nanoseconds", "alloc_space": "bytes", "inuse_space": "bytes",
	"alloc_objects": "count", "inuse_objects": "count", "contentions": "count", "goroutine": "count", "samples": "count",
}

// unitUse is how widely one unit of an event is used.
type unitUse struct {
	// sources holds pairs of service and host.
	sources     map[[2]string]struct{}
	first, last int64
	aggregate.Counts
}

// Units returns the units of the requested samples, which are all of one event, the main one first.
//
// That is the event's usual unit, or else the one from the most services and hosts, and then over the
// longest time. Size counts last, so that one large upload does not displace a fleet.
func Units(ctx context.Context, bucket store.Bucket, request Request, event string) ([]string, error) {
	request.Table, request.Detail = Samples, TotalsOnly
	request.Columns = []string{"unit", "service", "host", "time", "samples"}
	uses := map[string]*unitUse{}
	err := ScanGroups(ctx, bucket, request, func(group *Group) error {
		read, err := group.Columns(request.Columns...)
		if err != nil {
			return err
		}
		units, services, hosts, times, samples := &read[0], &read[1], &read[2], &read[3], &read[4]
		var use *unitUse
		for row := range group.Len() {
			at := times.Int64(row)
			if row == 0 || units.Int32(row) != units.Int32(row-1) || services.Int32(row) != services.Int32(row-1) || hosts.Int32(row) != hosts.Int32(row-1) {
				if use = uses[units.Text(row)]; use == nil {
					use = &unitUse{sources: map[[2]string]struct{}{}, first: at, last: at}
					uses[strings.Clone(units.Text(row))] = use
				}
				if _, known := use.sources[[2]string{services.Text(row), hosts.Text(row)}]; !known {
					use.sources[[2]string{strings.Clone(services.Text(row)), strings.Clone(hosts.Text(row))}] = struct{}{}
				}
			}
			use.first, use.last = min(use.first, at), max(use.last, at)
			use.Add(aggregate.Counts{Samples: samples.Int64(row)})
		}
		return nil
	})
	rank := func(unit string) []int64 {
		use, usual := uses[unit], int64(0)
		if known, ok := usualUnits[event]; ok && unit == known {
			usual = 1
		}
		return []int64{usual, int64(len(use.sources)), use.last - use.first, use.Samples}
	}
	return slices.SortedFunc(maps.Keys(uses), func(a, b string) int { return cmp.Or(slices.Compare(rank(b), rank(a)), strings.Compare(a, b)) }), err
}
