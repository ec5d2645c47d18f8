package ledger

import (
	"testing"

	"pgregory.net/rapid"
)

// Whatever is sent, resent or given back, no ordinal is taken twice, and a batch that was given back is taken again whole.
func TestMarkTakesEachOrdinalOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var mark Mark
		counted := map[uint64]bool{}
		for range rapid.IntRange(1, 40).Draw(t, "batches") {
			first, count := rapid.Uint64Range(0, 80).Draw(t, "first"), rapid.IntRange(1, 12).Draw(t, "count")
			end, next := first+uint64(count), mark.Next
			skip := mark.Take(first, count)
			if end > next && first+uint64(skip) != max(first, next) {
				t.Fatalf("skipped %d of [%d, %d) with the mark at %d", skip, first, end, next)
			}
			if skip < count && rapid.Bool().Draw(t, "poison") {
				mark.Reopen(Range{first + uint64(skip), end})
				if again := mark.Take(first, count); again > skip {
					t.Fatalf("a replay skips %d, the first try %d", again, skip)
				} else {
					skip = again
				}
			}
			for ordinal := first + uint64(skip); ordinal < end; ordinal++ {
				if counted[ordinal] {
					t.Fatalf("ordinal %d was taken twice", ordinal)
				}
				counted[ordinal] = true
			}
		}
	})
}

func TestUnreadBatchesFillTheirHoleInAnyOrder(t *testing.T) {
	var mark Mark
	for _, first := range []uint64{0, 40, 20, 30, 10} {
		if skip := mark.Take(first, 10); skip != 0 {
			t.Errorf("skipped %d at %d", skip, first)
		}
	}
	if len(mark.Holes) != 0 || mark.Take(20, 10) != 10 {
		t.Errorf("%+v", mark)
	}
}
