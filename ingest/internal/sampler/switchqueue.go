package sampler

import (
	"slices"
	"sort"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// switchQueue puts context switches in time order. They outnumber all other records by far, and
// each ring gives them in order, so merging those runs costs a fraction of what [perfevent.Queue] would.
type switchQueue struct {
	waiting, spare []perfevent.Switch
	popped         int
}

func (q *switchQueue) push(switches []perfevent.Switch) {
	q.waiting, q.popped = append(slices.Delete(q.waiting, 0, q.popped), switches...), 0
	for runLength(q.waiting) < len(q.waiting) {
		merged := slices.Grow(q.spare[:0], len(q.waiting))
		for rest := q.waiting; len(rest) > 0; {
			first := runLength(rest)
			second := first + runLength(rest[first:])
			merged, rest = appendMerged(merged, rest[:first], rest[first:second]), rest[second:]
		}
		q.waiting, q.spare = merged, q.waiting
	}
}

// runLength returns how many switches at the start are in order.
func runLength(switches []perfevent.Switch) int {
	for i := 1; i < len(switches); i++ {
		if switches[i].Time < switches[i-1].Time {
			return i
		}
	}
	return len(switches)
}

func appendMerged(merged, a, b []perfevent.Switch) []perfevent.Switch {
	for len(a) > 0 && len(b) > 0 {
		if b[0].Time < a[0].Time {
			merged, b = append(merged, b[0]), b[1:]
		} else {
			merged, a = append(merged, a[0]), a[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// popBefore removes the switches before a time. They are valid until the next push.
func (q *switchQueue) popBefore(time uint64) []perfevent.Switch {
	rest := q.waiting[q.popped:]
	n := sort.Search(len(rest), func(i int) bool { return rest[i].Time >= time })
	q.popped += n
	return rest[:n]
}
