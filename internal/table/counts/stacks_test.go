package counts_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/internal/table/counts"
)

func TestStacksAreRankedByNamesAndThenByFrames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, names := range [][]int32{{0, 0, 0}, {1, 0, 1}, {7, 3, 3}, {1 << 16, 0, 0}, {math.MaxInt32, math.MaxInt32, 0}} {
		for _, count := range []int{0, 1, 2, 256, 3000} {
			stacks := make([][]int32, count)
			for i := range stacks {
				for range random.IntN(4) * random.IntN(6) {
					stacks[i] = append(stacks[i], random.Int32N(int32(len(names))))
				}
				if i > 0 && random.IntN(2) == 0 {
					stacks[i] = append(stacks[i], stacks[random.IntN(i)]...)
				}
			}
			// spelled has a stack's names from the root on, a mark below all names, and then its frames.
			spelled := make([][]int32, count)
			for place, rank := range (counts.StackOrder{Stack: func(place int32) []int32 { return stacks[place] }, Names: names, Compare: cmp.Compare[int32]}).Ranks(count) {
				frames := slices.Clone(stacks[place])
				slices.Reverse(frames)
				for _, frame := range frames {
					spelled[rank] = append(spelled[rank], names[frame])
				}
				spelled[rank] = slices.Concat(spelled[rank], []int32{-1}, frames)
			}
			if !slices.IsSortedFunc(spelled, slices.Compare) || count > 0 && spelled[0] == nil {
				t.Errorf("%d stacks of the names %v are out of order", count, names)
			}
		}
	}
}
