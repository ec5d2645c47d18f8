package expansion

import "hash/maphash"

// These are the parts of a batch that its rows' size depends on. Package batch imports this one, so its types cannot be named.
type (
	samples interface {
		GetSeries() []uint32
		GetTimeDeltas() []int64
		GetLocationDepths() []uint32
		GetLocations() []uint32
	}
	series[NumericLabel any] interface {
		GetLabels() map[string]string
		GetNumericLabels() []NumericLabel
		GetComments() []string
	}
)

// OfBatch estimates the size of the rows that a valid batch becomes, before compression and from
// the names that it brings itself. locations holds the frames of each location. It fails past the limits on a stack or a batch.
func OfBatch[S series[N], N any](columns samples, allSeries []S, locations []Stack) (int64, error) {
	frames, depths, timeDeltas := columns.GetLocations(), columns.GetLocationDepths(), columns.GetTimeDeltas()
	if len(frames) == 0 {
		return 0, nil
	}
	entries := make([]int, len(allSeries))
	for i, series := range allSeries {
		entries[i] = Entries(series)
	}
	var total Total
	var micros int64
	seed, seen := maphash.MakeSeed(), make(map[uint64]struct{}, len(depths))
	for i, series := range columns.GetSeries() {
		const minuteMicros, spread = 60e6, 0x9e3779b97f4a7c15
		var stack Stack
		micros += timeDeltas[i]
		row := maphash.Comparable(seed, [2]int64{int64(series), micros / minuteMicros})
		for _, location := range frames[:depths[i]] {
			size := locations[location]
			stack.Add(Stack{max(size.Frames, 1), size.TextBytes}) // A location without names gets a frame too.
			row = (row ^ row>>29 + uint64(location) + 1) * spread
		}
		frames = frames[depths[i]:]
		if _, repeated := seen[row]; repeated {
			continue
		}
		seen[row] = struct{}{}
		if err := total.AddRow(stack, entries[series]); err != nil {
			return 0, err
		}
	}
	return int64(total), nil
}

// AddFrame adds a frame, which goes by its linkage name if it has no other.
func (s *Stack) AddFrame(function, systemName string) {
	if function == "" {
		function = systemName
	}
	s.Add(Stack{1, NameBytes(function)})
}

// Entries counts the labels and comments of a series.
func Entries[S series[N], N any](s S) int {
	return len(s.GetLabels()) + len(s.GetNumericLabels()) + len(s.GetComments())
}
