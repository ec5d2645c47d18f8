package aggregate

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Series is what many rows share. Make it with [NewSeries].
type Series struct {
	*batch.Series
	id    uint64
	bytes int
}

// NewSeries wraps a series, which must not change afterwards.
func NewSeries(s *batch.Series) *Series {
	key := appendTexts(make([]byte, 0, 512), s.Service, s.Host, s.Process, s.Arch.Name(), s.Event, s.Unit)
	for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
		key = appendTexts(key, name, s.Labels[name])
	}
	key = binary.AppendVarint(key, int64(len(s.Labels)))
	key = appendTexts(key, kindNames[s.Kind], s.PeriodType, s.PeriodUnit, s.DefaultSampleType, s.DropFrames, s.KeepFrames)
	key = binary.AppendVarint(binary.AppendVarint(key, s.Period), int64(len(s.Comments)))
	key = appendTexts(key, s.Comments...)
	for _, label := range s.NumericLabels {
		key = binary.AppendVarint(appendTexts(key, label.Key, label.Unit), label.Value)
	}
	return &Series{s, xxh3.Hash(key), len(key)}
}

// entries counts what each of the series' rows repeats in its lists.
func (s *Series) entries() int { return len(s.Labels) + len(s.NumericLabels) + len(s.Comments) }

// kindNames spells each kind of event as the samples table does.
var kindNames = map[batch.Kind]string{
	batch.Kind_KIND_SAMPLED: "sampled",
	batch.Kind_KIND_TOTAL:   "total",
	batch.Kind_KIND_GAUGE:   "gauge",
}

// Counts is what adds up when rows merge.
type Counts struct {
	Samples int64
	// Value is the samples' total, in the unit of their series.
	Value int64
	// Snapshots is what the values of a gauge are divided by.
	Snapshots int64
}

// Add adds other to c. A sum that does not fit stays at the largest or smallest number.
func (c *Counts) Add(other Counts) {
	c.Samples = saturate.Add(c.Samples, other.Samples)
	c.Value = saturate.Add(c.Value, other.Value)
	c.Snapshots = saturate.Add(c.Snapshots, other.Snapshots)
}

// Row is a row of the samples table.
type Row struct {
	// Time is that of the first sample, in microseconds since 1970 UTC. Records hold it rounded down.
	Time   int64
	Series *Series
	Stack  Stack
	// Unwind is "complete", or why the walk stopped.
	Unwind string
	Counts
	// Native, unless nil, is the stack as it is without a runtime's frames, leaf first. The code table counts it in place of Stack.
	Native []*Location
}

// Complete is the value of [Row.Unwind] for a whole stack.
const Complete = "complete"

// CodeKind says what a row of the code table counts.
type CodeKind string

// The kinds of code row.
const (
	// CodeSample counts the samples taken at Address.
	CodeSample CodeKind = "sample"
	// CodeCall counts the stacks in which the call instruction that holds Address
	// leads to the function that starts at Target. Where that start was not
	// known, Target is another address inside the function.
	CodeCall CodeKind = "call"
	// CodeRange counts the times that branch stacks show the code from Address to Target, inclusive, run once.
	CodeRange CodeKind = "range"
	// CodeBranch counts the taken branches from Address to Target. Address is 0 for a branch from another binary.
	// Target is 0 where a trace says only that the branch left the binary.
	CodeBranch CodeKind = "branch"
	// CodeNotTaken counts the times that the conditional branch at Address was sampled as it fell through to Target.
	CodeNotTaken CodeKind = "not_taken"
)

// CodeRow is a row of the code table.
type CodeRow struct {
	// FirstSeen is the time of the first sample, in microseconds since 1970 UTC.
	FirstSeen int64
	Series    *Series
	Binary    string
	BuildID   string
	Kind      CodeKind
	// Address and Target are ELF addresses, unless FileOffset is set.
	Address    uint64
	Target     uint64
	FileOffset bool
	Samples    int64
	Value      int64
}
