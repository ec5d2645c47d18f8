package dense

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPlacesAgreeWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table Table[uint64, int]
	// The second hash is so poor that only comparing keys tells them apart.
	for _, hash := range []func(uint64) uint64{func(key uint64) uint64 { return Mix(key, 0) }, func(key uint64) uint64 { return key % 50 }} {
		table.Reset()
		places, counts := map[uint64]int32{}, map[uint64]int{}
		for range 10_000 {
			key := random.Uint64N(2000)
			want, known := places[key]
			if !known {
				want = int32(len(places))
				places[key] = want
			}
			place, isNew := table.Place(hash(key), key)
			if place != want || isNew == known || table.Keys[place] != key || table.Values[place] != counts[key] {
				t.Fatalf("key %d is at %d (new: %v) with %d, want %d with %d", key, place, isNew, table.Values[place], want, counts[key])
			}
			table.Values[place]++
			counts[key]++
		}
	}
}

func TestKeysChangeNoOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{0, 1, 2, 64, 1000} {
		numbers := make([]uint64, n)
		for i := range numbers {
			numbers[i] = random.Uint64() >> random.IntN(64)
		}
		compare := func(a, b int32) int { return cmp.Or(cmp.Compare(numbers[a], numbers[b]), cmp.Compare(b, a)) }
		if got, want := OrderByKey(n, func(place int32) uint64 { return numbers[place] }, compare), Order(n, compare); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
