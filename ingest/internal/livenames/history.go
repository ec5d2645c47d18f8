package livenames

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
)

// forkSlack allows for code that is described a little after it was made, and for the roughness of a map's times.
const forkSlack = int64(time.Second)

// History knows what a JIT put at its addresses as time passed.
type History interface {
	// Loads returns, oldest first, the loads at some rising addresses.
	// It may leave out those that had been replaced by the time from.
	Loads(addresses []uint64, from int64) []symtab.Load
}

// Writer is one process's part in the code of an address space.
type Writer struct {
	History
	// Until is the time of the fork that took the address space from it, or the greatest.
	Until int64
}

// Lineage is the history of an address space: of its own process first, and then of those that it was forked from.
type Lineage []Writer

// Loads implements [History].
func (l Lineage) Loads(addresses []uint64, from int64) (loads []symtab.Load) {
	for _, writer := range slices.Backward(l) {
		for _, load := range writer.Loads(addresses, min(from, writer.Until)) {
			if load.Since > writer.Until {
				if load.Since-writer.Until > forkSlack {
					continue
				}
				load.Since = math.MaxInt64 // It counts only where nothing else does.
			}
			loads = append(loads, load)
		}
	}
	return loads
}

// Recorded is a history that is all in memory, oldest first.
type Recorded []symtab.Load

// Loads implements [History].
func (r Recorded) Loads(addresses []uint64, from int64) (loads []symtab.Load) {
	open := unsettled(slices.Clone(addresses))
	for _, load := range slices.Backward(r) {
		if open.covered(load.Start, load.Limit) {
			open.settle(load, from)
			loads = append(loads, load)
		}
	}
	slices.Reverse(loads)
	return loads
}

// Timeless is the history of a map whose lines have no times.
type Timeless struct{ *symtab.Table }

// Loads implements [History].
func (t Timeless) Loads(addresses []uint64, _ int64) (loads []symtab.Load) {
	last := -1
	for _, address := range addresses {
		if i, found := t.Find(address); found && i != last {
			start, limit, name := t.Symbol(i)
			last, loads = i, append(loads, symtab.Load{Start: start, Limit: limit, Name: name})
		}
	}
	return loads
}

// unsettled holds the rising addresses for which a search from the newest load back must go on.
type unsettled []uint64

func within(addresses []uint64, start, limit uint64) (first, end int) {
	first, _ = slices.BinarySearch(addresses, start)
	for end = first; end < len(addresses) && addresses[end] < limit; {
		end++
	}
	return first, end
}

func (u unsettled) covered(start, limit uint64) bool {
	first, end := within(u, start, limit)
	return first < end
}

func (u *unsettled) settle(load symtab.Load, from int64) {
	if load.Since <= from {
		first, end := within(*u, load.Start, load.Limit)
		*u = slices.Delete(*u, first, end)
	}
}

// compareAt orders two loads, given by index, by their claim on an address at some time.
// The newest that was there by then is best. Failing that it is the next to come, since a JIT may describe code late.
func compareAt(loads []symtab.Load, at int64) func(i, j int) int {
	return func(i, j int) int {
		return cmp.Or(cmp.Compare(max(loads[j].Since, at), max(loads[i].Since, at)), cmp.Compare(i, j))
	}
}
