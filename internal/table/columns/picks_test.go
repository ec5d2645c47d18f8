package columns_test

import (
	"math/rand/v2"
	"testing"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

func TestAPickerKeepsEveryValueAndEachFrameOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		const lists = 5
		frames := make([][lists]int32, random.IntN(3)*random.IntN(200))
		picker := columns.NewPicker(len(frames))
		for list := range lists {
			limit, indexes := 1+random.IntN(2)*random.IntN(12), make([]int32, len(frames))
			for i := range frames {
				indexes[i] = random.Int32N(int32(limit))
				frames[i][list] = indexes[i]
			}
			picker.Add(indexes, limit)
		}
		distinct := map[[lists]int32]bool{}
		for i, want := range frames {
			var got [lists]int32
			for list, field := range picker.Fields {
				got[list] = field[picker.Picks[i]]
			}
			if distinct[want] = true; got != want {
				t.Fatalf("frame %d is %v, want %v", i, got, want)
			}
		}
		for _, field := range picker.Fields {
			if len(field) != len(distinct) {
				t.Fatalf("a field has %d values for %d distinct frames", len(field), len(distinct))
			}
		}
	}
}
