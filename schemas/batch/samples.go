package batch

import "iter"

// Sample is one row of a batch's columns. [Samples] documents the fields.
// Its slices point into the batch.
type Sample struct {
	Series uint32
	Space  uint32
	// Time is in microseconds since 1970 UTC.
	Time      int64
	Value     int64
	Count     int64
	Snapshots uint32
	Lost      uint64
	LeafOnly  bool

	KernelChain []uint64
	UserChain   []uint64
	State       []byte
	// EarlierWords is the stack above the copy in State, as earlier samples saw it. [State.Extend] reads it.
	EarlierWords []byte
	// Branches holds (from, to) pairs, newest first.
	Branches  []uint64
	Locations []uint32
	// RuntimeSites and RuntimeAnchors have an entry for each runtime frame, leaf first.
	RuntimeSites, RuntimeAnchors []uint32
	// Edges holds four entries for each edge: its [EdgeKind], two addresses and a count.
	Edges []uint64
}

// Len returns the number of samples in b, which is the number of ordinals that it takes.
func (b *Batch) Len() int { return len(b.GetSamples().GetSeries()) }

// All yields each sample of a valid batch with its index. The Sample is reused.
func (b *Batch) All() iter.Seq2[int, *Sample] {
	return func(yield func(int, *Sample) bool) {
		s := b.Samples
		chains, states, branches, locations := s.Chains, s.States, s.Branches, s.Locations
		earlier, sites, anchors := s.EarlierWords, s.RuntimeSites, s.RuntimeAnchors
		edges := s.Edges
		sample := Sample{Count: 1}
		for i, series := range s.Series {
			sample.Series, sample.Space, sample.Value = series, entry(s.Spaces, i), s.Values[i]
			sample.Time += s.TimeDeltas[i]
			if len(s.Counts) > 0 {
				sample.Count = s.Counts[i]
			}
			sample.Snapshots, sample.Lost, sample.LeafOnly = entry(s.Snapshots, i), entry(s.Lost, i), entry(s.LeafOnly, i)
			sample.KernelChain = take(&chains, entry(s.KernelDepths, i))
			sample.UserChain = take(&chains, entry(s.UserDepths, i))
			sample.State = take(&states, entry(s.StateSizes, i))
			sample.EarlierWords = take(&earlier, entry(s.EarlierSizes, i))
			sample.Branches = take(&branches, 2*entry(s.BranchCounts, i))
			sample.Edges = take(&edges, 4*entry(s.EdgeCounts, i))
			sample.Locations = take(&locations, entry(s.LocationDepths, i))
			if len(s.RuntimeDepths) > 0 {
				sample.RuntimeSites, sample.RuntimeAnchors = take(&sites, s.RuntimeDepths[i]), take(&anchors, s.RuntimeDepths[i])
			}
			if !yield(i, &sample) {
				return
			}
		}
	}
}

// entry reads a column that may have been left empty.
func entry[T any](column []T, i int) (value T) {
	if i < len(column) {
		return column[i]
	}
	return value
}

func take[T any](rest *[]T, n uint32) []T {
	run := (*rest)[:n:n]
	*rest = (*rest)[n:]
	return run
}
