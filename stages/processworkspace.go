package stages

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// workspace is the working memory for one batch at a time. It is reused, so the path of a sample allocates nothing.
//
// Samples are first counted by their raw stacks. Only the distinct ones go on to be named.
type workspace struct {
	walker *unwind.Walker
	state  batch.State
	// joined says how the last walk went on beyond its copy.
	joined join
	// copyBytes is the length of the copy that it unwound, if any.
	copyBytes int
	// unplaced holds the runtime frames that it did not reach.
	unplaced []unwind.Frame

	batch    *batch.Batch
	binaries []openBinary
	style    naming.Style
	spaces   []unwind.Space
	// withoutRuntime says that the batch's runtime frames are left out.
	withoutRuntime bool

	key []byte
	// stacks is keyed by a hash of all that decides a sample's row.
	stacks dense.Table[uint64, rawStack]
	// frames holds the distinct stacks end to end.
	frames   []unwind.Frame
	branches dense.Table[branchKey, branchCount]

	// recent outlives the batch: the next one mostly runs the same code.
	recent        [1 << recentLocationBits]recentLocation
	given         []givenLocation
	lastNamed     namedStack
	namedStacks   []*aggregate.Location
	aggregateRows []aggregate.Row
	codeRows      []aggregate.CodeRow
	series        []*aggregate.Series
	joinedSeries  map[joinedSeriesKey]*aggregate.Series
	// wantsKernel says for each series whether the code table takes its kernel code.
	wantsKernel []bool
	// namedBytes is the size of the locations that were looked up for the batch.
	namedBytes int64
}

type rawStack struct {
	aggregate.Counts
	time          int64
	series, space uint32
	// The frames lie from start to end. With runtime frames, those of the walk without them lie from native to start.
	native, start, end int
	reason             string
	joined             join
	recording          recording
	lostRuntime        bool
}

func (ws *workspace) start(b *batch.Batch, binaries []openBinary, style naming.Style) {
	ws.batch, ws.binaries, ws.style, ws.withoutRuntime = b, binaries, style, false
	ws.spaces = make([]unwind.Space, len(b.Spaces))
	for i, space := range b.Spaces {
		ws.spaces[i].Mappings = make([]unwind.Mapping, len(space.Mappings))
		for j, m := range space.Mappings {
			mapped := &binaries[m.Binary]
			ws.spaces[i].Mappings[j] = unwind.Mapping{Start: m.Start, Limit: m.Limit, Offset: m.Offset, Origin: mapped.Origin, Table: mapped.unwindTable()}
		}
	}
	ws.given = slices.Grow(ws.given, len(b.Locations))[:len(b.Locations)]
	ws.keyLocations()
	ws.series, ws.joinedSeries = make([]*aggregate.Series, len(b.Series)), map[joinedSeriesKey]*aggregate.Series{}
	ws.wantsKernel = ws.wantsKernel[:0]
	for i, series := range b.Series {
		ws.series[i] = aggregate.NewSeries(series)
		ws.wantsKernel = append(ws.wantsKernel, kernel.Wanted(series.Labels))
	}
}

// finish drops all that belongs to the batch, and keeps the allocated memory.
func (ws *workspace) finish() {
	ws.dropCounts()
	clear(ws.given)
	ws.state = batch.State{}
	ws.batch, ws.binaries, ws.spaces, ws.series, ws.given = nil, nil, nil, nil, ws.given[:0]
}

// dropCounts forgets the samples that have been counted.
func (ws *workspace) dropCounts() {
	ws.stacks.Reset()
	ws.branches.Reset()
	clear(ws.joinedSeries)
	ws.lastNamed = namedStack{}
	clear(ws.namedStacks)
	clear(ws.aggregateRows)
	clear(ws.codeRows)
	ws.frames, ws.namedStacks, ws.aggregateRows, ws.namedBytes = ws.frames[:0], ws.namedStacks[:0], ws.aggregateRows[:0], 0
}

func (ws *workspace) count(ctx context.Context, skip int, stats *Stats) error {
	for i, sample := range ws.batch.All() {
		if i < skip {
			continue
		}
		if err := ws.checkCounted(ctx); err != nil {
			return err
		}
		stats.Lost = saturate.Add(stats.Lost, int64(min(sample.Lost, math.MaxInt64)))
		native := len(ws.frames)
		start, reason := native, ws.walk(sample)
		lostRuntime := hasRuntimeFrames(sample) && ws.withoutRuntime
		if hasRuntimeFrames(sample) && !lostRuntime {
			start = len(ws.frames)
			reason = ws.walkWithRuntime(sample)
		}
		id := ws.identify(sample, reason, ws.frames[native:])
		place, isNew := ws.stacks.Place(id, id)
		stack := &ws.stacks.Values[place]
		if isNew {
			*stack = rawStack{time: sample.Time, series: sample.Series, space: sample.Space, native: native, start: start, end: len(ws.frames), reason: reason, joined: ws.joined, recording: ws.recordingOf(sample, reason), lostRuntime: lostRuntime}
		} else {
			ws.frames = ws.frames[:native]
		}
		stack.time = min(stack.time, sample.Time)
		stack.Add(aggregate.Counts{Samples: sample.Count, Value: sample.Value, Snapshots: int64(sample.Snapshots)})
		ws.countBranches(sample)
	}
	return nil
}

// walk appends a sample's frames, leaf first, and returns why they end.
func (ws *workspace) walk(sample *batch.Sample) (reason string) {
	ws.joined, ws.copyBytes, ws.unplaced = notJoined, 0, ws.unplaced[:0]
	if len(sample.Locations) > 0 {
		for _, location := range sample.Locations {
			ws.frames = append(ws.frames, unwind.Frame{Address: uint64(location), Mapping: unwind.GivenLocation})
		}
		return reasonFor(sample, unwind.Complete)
	}
	if len(sample.KernelChain)+len(sample.UserChain)+len(sample.State) == 0 {
		return advice.NoStack
	}
	space := ws.spaceOf(sample)
	ws.frames = ws.walker.KernelChain(ws.frames, space, sample.KernelChain)
	userStart := len(ws.frames)
	var state *batch.State
	if len(sample.State) > 0 {
		if state = &ws.state; state.DecodeOnDemand(space.Arch, sample.State) != nil {
			return unwind.BadFrame.String()
		}
	}
	stop := unwind.Complete
	switch {
	case state != nil && hasOwnStack(sample, space.Arch, state):
		ws.copyBytes = state.StackBytes()
		ws.frames, stop = ws.walker.Walk(ws.frames, space, state)
		stop = ws.joinChain(sample, space, stop)
		ws.unplaced = ws.walker.Unplaced(ws.unplaced)
		stop = ws.joinEarlier(sample, space, userStart, stop)
	case len(sample.UserChain) > 0:
		ws.frames, stop = ws.walker.UserChain(ws.frames, space, sample.UserChain, state)
		ws.unplaced = ws.walker.Unplaced(ws.unplaced)
	case state != nil && space.Arch.PC() < 0: // The registers of an unknown architecture cannot be read.
		stop = unwind.NoRule
	}
	if stop != unwind.Complete {
		ws.frames = append(ws.frames, ws.unplaced...)
	}
	return reasonFor(sample, stop)
}

func hasRuntimeFrames(sample *batch.Sample) bool {
	return len(sample.RuntimeSites) > 0 && len(sample.Locations) == 0
}

// walkWithRuntime is like walk, and puts the sample's runtime frames in.
func (ws *workspace) walkWithRuntime(sample *batch.Sample) (reason string) {
	ws.walker.Offer(ws.batch.RuntimeSites, sample)
	defer ws.walker.Offer(nil, nil)
	return ws.walk(sample)
}

// hasOwnStack reports whether a sample's state is there to be unwound, and not only to mend a recorded chain.
func hasOwnStack(sample *batch.Sample, arch batch.Arch, state *batch.State) bool {
	return state.Has(arch.PC()) && (state.StackBytes() > 0 || len(sample.UserChain) == 0)
}

func (ws *workspace) spaceOf(sample *batch.Sample) *unwind.Space {
	space := &ws.spaces[sample.Space]
	space.Arch = ws.batch.Series[sample.Series].Arch
	return space
}

func reasonFor(sample *batch.Sample, stop unwind.Stop) string {
	if sample.LeafOnly {
		return advice.NoStack
	}
	return stop.String()
}

// identify hashes all that decides a sample's row.
func (ws *workspace) identify(sample *batch.Sample, reason string, frames []unwind.Frame) uint64 {
	minute := time.UnixMicro(sample.Time).Unix() / 60
	key := binary.LittleEndian.AppendUint64(ws.key[:0], uint64(minute))
	key = binary.LittleEndian.AppendUint64(key, uint64(sample.Series)<<32|uint64(sample.Space))
	for _, frame := range frames {
		key = binary.LittleEndian.AppendUint64(key, frame.Address)
	}
	key = binary.LittleEndian.AppendUint32(key, ws.recordingOf(sample, reason).ranOutBytes)
	ws.key = append(append(key, reason...), byte(min(len(sample.Locations), 1)), byte(ws.joined), byte(min(len(sample.RuntimeSites), 1)))
	return xxh3.Hash(ws.key)
}
