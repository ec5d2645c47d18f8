//go:build unix

package tables

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// sampleIDs is what the tally looks up for one row. As there, the IDs are hashes of the content.
type sampleIDs struct {
	series, stack uint64
	locations     []uint64
}

type rowKey struct {
	time                  int64
	series, stack, unwind int32
}

// rowCounts has the size of the tally's own.
type rowCounts struct {
	samples int64
	_       [2]int64
}

// tallied is what both ways of counting must agree on.
type tallied struct {
	stackLocations []int32
	rows           []rowCounts
}

// BenchmarkDense makes the look-ups of [aggregate.Tally.Add] in dense tables and in Go maps, from empty:
// a series, a stack and a row for each sample, and every location of a stack that is new.
func BenchmarkDense(b *testing.B) {
	stacks := compilerRows(b)
	for _, load := range []struct {
		name           string
		hosts, repeats int
	}{{"new-stacks", 1, 1}, {"new-rows", 20, 1}, {"repeated-rows", 1, 20}} {
		b.Run(load.name, func(b *testing.B) {
			samples := shuffledIDs(slices.Repeat(onHosts(stacks, load.hosts), load.repeats))
			var inDense, inMaps tallied
			times := medianCPU(b, func() { inDense = tallyInDense(samples) }, func() { inMaps = tallyInMaps(samples) })
			if !slices.Equal(inDense.rows, inMaps.rows) || !slices.Equal(inDense.stackLocations, inMaps.stackLocations) {
				b.Fatal("the two tallies differ")
			}
			b.ReportMetric(float64(times[0])/float64(len(samples)), "dense-ns/sample")
			b.ReportMetric(float64(times[1])/float64(times[0]), "map-cpu/dense")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func shuffledIDs(rows []aggregate.Row) []sampleIDs {
	random := rand.New(rand.NewPCG(1, 2))
	ids := map[any]uint64{}
	idOf := func(pointer any) uint64 {
		if ids[pointer] == 0 {
			ids[pointer] = random.Uint64()
		}
		return ids[pointer]
	}
	samples, locations := make([]sampleIDs, len(rows)), map[uint64][]uint64{}
	for i, row := range rows {
		stack := row.Stack.ID
		if locations[stack] == nil {
			for _, location := range row.Stack.Locations {
				locations[stack] = append(locations[stack], idOf(location))
			}
		}
		samples[i] = sampleIDs{idOf(row.Series), stack, locations[stack]}
	}
	random.Shuffle(len(samples), func(i, j int) { samples[i], samples[j] = samples[j], samples[i] })
	return samples
}

func tallyInDense(samples []sampleIDs) (result tallied) {
	var series, stacks, locations dense.Table[uint64, struct{}]
	var rows dense.Table[rowKey, rowCounts]
	for _, sample := range samples {
		var key rowKey
		var isNew bool
		key.series, _ = series.Place(sample.series, sample.series)
		if key.stack, isNew = stacks.Place(sample.stack, sample.stack); isNew {
			for _, id := range sample.locations {
				index, _ := locations.Place(id, id)
				result.stackLocations = append(result.stackLocations, index)
			}
		}
		hash := dense.Mix(uint64(key.time)+uint64(key.unwind), uint64(key.series)<<32|uint64(key.stack))
		index, _ := rows.Place(hash, key)
		rows.Values[index].samples++
	}
	result.rows = rows.Values
	return result
}

// tallyInMaps keeps the counts in a slice, so that a known row costs one look-up and no assignment to the map.
func tallyInMaps(samples []sampleIDs) (result tallied) {
	series, stacks, locations, rows := map[uint64]int32{}, map[uint64]int32{}, map[uint64]int32{}, map[rowKey]int32{}
	for _, sample := range samples {
		var key rowKey
		var isNew bool
		key.series, _ = indexIn(series, sample.series)
		if key.stack, isNew = indexIn(stacks, sample.stack); isNew {
			for _, id := range sample.locations {
				index, _ := indexIn(locations, id)
				result.stackLocations = append(result.stackLocations, index)
			}
		}
		index, isNew := indexIn(rows, key)
		if isNew {
			if len(result.rows) == cap(result.rows) { // It doubles, as a dense table does.
				result.rows = slices.Grow(result.rows, len(result.rows))
			}
			result.rows = append(result.rows, rowCounts{})
		}
		result.rows[index].samples++
	}
	return result
}

func indexIn[K comparable](indexes map[K]int32, key K) (index int32, isNew bool) {
	index, found := indexes[key]
	if !found {
		index = int32(len(indexes))
		indexes[key] = index
	}
	return index, !found
}
