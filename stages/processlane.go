package stages

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// producerLocation stands in Frame.Mapping where Frame.Address is an index into the batch's locations.
const producerLocation = -2

// lane is the working memory for one batch at a time. It is reused, so the path of a sample allocates nothing.
//
// Samples are first counted by their raw stacks. Only the distinct ones go on to be named.
type lane struct {
	walker *unwind.Walker
	state  batch.State

	batch    *batch.Batch
	binaries []openBinary
	style    naming.Style
	spaces   []unwind.Space

	key []byte
	// stacks is keyed by a hash of all that decides a sample's row.
	stacks dense.Table[uint64, rawStack]
	// frames holds the distinct stacks end to end.
	frames   []unwind.Frame
	branches dense.Table[branchKey, branchCount]

	// recent outlives the batch: the next one mostly runs the same code.
	recent        [1 << recentLocationBits]recentLocation
	given         []*aggregate.Location
	namedStacks   []*aggregate.Location
	aggregateRows []aggregate.Row
	codeRows      []aggregate.CodeRow
	series        []*aggregate.Series
	// namedBytes is the size of the locations that were looked up for the batch.
	namedBytes int64
}

type rawStack struct {
	aggregate.Counts
	time          int64
	series, space uint32
	start, end    int
	reason        string
}

func (l *lane) start(b *batch.Batch, binaries []openBinary, style naming.Style) {
	l.batch, l.binaries, l.style, l.namedBytes = b, binaries, style, 0
	l.spaces = make([]unwind.Space, len(b.Spaces))
	for i, space := range b.Spaces {
		l.spaces[i].Mappings = make([]unwind.Mapping, len(space.Mappings))
		for j, m := range space.Mappings {
			mapped := &binaries[m.Binary]
			l.spaces[i].Mappings[j] = unwind.Mapping{Start: m.Start, Limit: m.Limit, Offset: m.Offset, Origin: mapped.Origin, Table: mapped.unwindTable()}
		}
	}
	l.given = make([]*aggregate.Location, len(b.Locations))
	l.series = make([]*aggregate.Series, len(b.Series))
	for i, series := range b.Series {
		l.series[i] = aggregate.NewSeries(series)
	}
}

// finish drops all that belongs to the batch, and keeps the room.
func (l *lane) finish() {
	l.stacks.Reset()
	l.branches.Reset()
	clear(l.namedStacks)
	clear(l.aggregateRows)
	clear(l.codeRows)
	l.frames, l.namedStacks, l.aggregateRows = l.frames[:0], l.namedStacks[:0], l.aggregateRows[:0]
	l.batch, l.binaries, l.spaces, l.series, l.given = nil, nil, nil, nil, nil
}

func (l *lane) count(ctx context.Context, skip int, stats *Stats) error {
	for i, sample := range l.batch.All() {
		if i < skip {
			continue
		}
		if err := l.checkCounted(ctx); err != nil {
			return err
		}
		stats.Lost = saturate.Add(stats.Lost, int64(min(sample.Lost, math.MaxInt64)))
		start := len(l.frames)
		reason := l.walk(sample)
		id := l.identify(sample, reason, l.frames[start:])
		place, isNew := l.stacks.Place(id, id)
		stack := &l.stacks.Values[place]
		if isNew {
			*stack = rawStack{time: sample.Time, series: sample.Series, space: sample.Space, start: start, end: len(l.frames), reason: reason}
		} else {
			l.frames = l.frames[:start]
		}
		stack.time = min(stack.time, sample.Time)
		stack.Add(aggregate.Counts{Samples: sample.Count, Value: sample.Value, Snapshots: int64(sample.Snapshots)})
		l.countBranches(sample)
	}
	return nil
}

// walk appends a sample's frames, leaf first, and returns why they end.
func (l *lane) walk(sample *batch.Sample) (reason string) {
	if len(sample.Locations) > 0 {
		for _, location := range sample.Locations {
			l.frames = append(l.frames, unwind.Frame{Address: uint64(location), Mapping: producerLocation})
		}
		return reasonFor(sample, unwind.Complete)
	}
	if len(sample.KernelChain)+len(sample.UserChain)+len(sample.State) == 0 {
		return advice.NoStack
	}
	space := l.spaceOf(sample)
	l.frames = l.walker.KernelChain(l.frames, space, sample.KernelChain)
	var state *batch.State
	if len(sample.State) > 0 {
		if state = &l.state; state.Decode(space.Arch, sample.State) != nil {
			return unwind.BadFrame.String()
		}
	}
	stop := unwind.Complete
	switch {
	case state != nil && hasOwnStack(sample, space.Arch, state):
		l.frames, stop = l.walker.Walk(l.frames, space, state)
	case len(sample.UserChain) > 0:
		l.frames, stop = l.walker.UserChain(l.frames, space, sample.UserChain, state)
	}
	return reasonFor(sample, stop)
}

// hasOwnStack reports whether a sample's state is there to be unwound, and not only to mend a recorded chain.
func hasOwnStack(sample *batch.Sample, arch batch.Arch, state *batch.State) bool {
	return state.Has(arch.PC()) && (state.StackBytes() > 0 || len(sample.UserChain) == 0)
}

func (l *lane) spaceOf(sample *batch.Sample) *unwind.Space {
	space := &l.spaces[sample.Space]
	space.Arch = l.batch.Series[sample.Series].Arch
	return space
}

func reasonFor(sample *batch.Sample, stop unwind.Stop) string {
	if sample.LeafOnly {
		return advice.NoStack
	}
	return stop.String()
}

// identify hashes all that decides a sample's row.
func (l *lane) identify(sample *batch.Sample, reason string, frames []unwind.Frame) uint64 {
	minute := time.UnixMicro(sample.Time).Unix() / 60
	key := binary.LittleEndian.AppendUint64(l.key[:0], uint64(minute))
	key = binary.LittleEndian.AppendUint64(key, uint64(sample.Series)<<32|uint64(sample.Space))
	for _, frame := range frames {
		key = binary.LittleEndian.AppendUint64(key, frame.Address)
	}
	l.key = append(append(key, reason...), byte(min(len(sample.Locations), 1)))
	return xxh3.Hash(l.key)
}
