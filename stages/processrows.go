package stages

import (
	"cmp"
	"context"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/limit/pattern"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// recentLocationBits sizes a workspace's cache of locations, to hold the return addresses of a large program.
const recentLocationBits = 15

// recentLocation remembers the location at a file offset, for one generation of a binary's symbols.
type recentLocation struct {
	generation, offset uint64
	location           *aggregate.Location
}

// namedStack is frames with their locations, before any pruning.
type namedStack struct {
	space     uint32
	frames    []unwind.Frame
	locations []*aggregate.Location
}

// sharedCallers returns the locations of the outer frames that another stack has too. Samples in a row share most.
func (s *namedStack) sharedCallers(space uint32, frames []unwind.Frame) []*aggregate.Location {
	if space != s.space {
		return nil
	}
	return s.locations[len(s.frames)-columns.SharedCallers(s.frames, frames):]
}

// unmapped is the one location of all addresses outside any mapping, which say nothing on another host.
var unmapped = aggregate.NewLocation(aggregate.Location{FileOffset: true})

// rows names the distinct stacks. The result is valid until the workspace finishes.
func (ws *workspace) rows(ctx context.Context, stats *Stats) ([]aggregate.Row, error) {
	pruners, err := ws.pruners(ctx)
	if err != nil {
		return nil, asPoison(ctx, err)
	}
	var total expansion.Total
	for i := range ws.stacks.Values {
		raw := &ws.stacks.Values[i]
		pruned := func(frames []unwind.Frame) ([]*aggregate.Location, error) {
			stack, err := ws.name(ctx, raw, frames, &total)
			if err == nil {
				stack, err = pruners[raw.series].Prune(stack), ctx.Err()
			}
			return stack, cmp.Or(err, pruners[raw.series].Err())
		}
		var native []*aggregate.Location
		stack, err := pruned(ws.frames[raw.start:raw.end])
		if err == nil && raw.native < raw.start {
			native, err = pruned(ws.frames[raw.native:raw.start])
		}
		if err != nil {
			return nil, asPoison(ctx, err)
		}
		ws.aggregateRows = append(ws.aggregateRows, aggregate.Row{
			Time: raw.time, Series: ws.rowSeries(raw), Unwind: raw.reason, Counts: raw.Counts, Stack: aggregate.NewStack(stack), Native: native,
		})
	}
	stats.observe(ws.aggregateRows, ws.binaries)
	return ws.aggregateRows, nil
}

// name returns the locations of a stack, and adds its row to total.
func (ws *workspace) name(ctx context.Context, raw *rawStack, frames []unwind.Frame, total *expansion.Total) ([]*aggregate.Location, error) {
	start, series := len(ws.namedStacks), ws.series[raw.series]
	var size expansion.Stack
	shared := ws.lastNamed.sharedCallers(raw.space, frames)
	for _, frame := range frames[:len(frames)-len(shared)] {
		if frame.Mapping == unwind.GivenLocation && ws.given[frame.Address].used { // As most frames of an upload are.
			given := &ws.given[frame.Address]
			size.Add(given.size)
			ws.namedStacks = append(ws.namedStacks, given.location)
			continue
		}
		before := ws.namedBytes
		location := ws.location(raw.space, frame)
		if ws.namedBytes != before {
			if err := ws.checkNamed(ctx); err != nil {
				return nil, err
			}
		}
		size.Add(sizeOf(location))
		ws.namedStacks = append(ws.namedStacks, location)
	}
	for _, location := range shared {
		size.Add(sizeOf(location))
	}
	ws.namedStacks = append(ws.namedStacks, shared...)
	ws.lastNamed = namedStack{raw.space, frames, append(ws.lastNamed.locations[:0], ws.namedStacks[start:]...)}
	if len(frames) == 0 {
		ws.namedStacks = append(ws.namedStacks, unmapped)
	}
	return ws.namedStacks[start:], total.AddRow(size, len(series.Labels)+len(series.NumericLabels)+len(series.Comments))
}

func sizeOf(location *aggregate.Location) expansion.Stack {
	return expansion.Stack{Frames: int64(len(location.Frames)), TextBytes: location.FoldedBytes()}
}

// pruners returns the pruner of each series, or nil for one that drops no frames.
func (ws *workspace) pruners(ctx context.Context) (_ []*naming.Pruner, err error) {
	pruners := make([]*naming.Pruner, len(ws.series))
	compiled, meter := map[[2]string]*naming.Pruner{}, pattern.NewMeter(ctx, pattern.BatchSteps)
	for i, series := range ws.series {
		patterns := [2]string{series.DropFrames, series.KeepFrames}
		if pruners[i] = compiled[patterns]; pruners[i] == nil {
			if pruners[i], err = naming.NewMeteredPruner(meter, series.DropFrames, series.KeepFrames); err != nil {
				return nil, err
			}
			compiled[patterns] = pruners[i]
		}
	}
	return pruners, nil
}

func (ws *workspace) location(space uint32, frame unwind.Frame) *aggregate.Location {
	switch {
	case frame.Mapping == unwind.GivenLocation:
		given := &ws.given[frame.Address]
		if !given.used {
			if given.location == nil {
				location := ws.fromProducer(ws.batch.Locations[frame.Address])
				given.namedLocation, given.size, given.made = namedLocation{location, nameBytes(location)}, sizeOf(location), true
			}
			given.used, ws.namedBytes = true, ws.namedBytes+given.nameBytes
		}
		return given.location
	case frame.Mapping < 0:
		return unmapped
	}
	mapping := ws.batch.Spaces[space].Mappings[frame.Mapping]
	binary, offset := &ws.binaries[mapping.Binary], frame.Address-mapping.Start+mapping.Offset
	recent := &ws.recent[dense.Mix(binary.generation, offset)%uint64(len(ws.recent))]
	if recent.generation != binary.generation || recent.offset != offset {
		*recent = recentLocation{binary.generation, offset, ws.noteNamed(binary.location(place{offset, true}, ws.style))}
	}
	return recent.location
}

// fromProducer keeps the names that a producer gave, and looks up a location that has none.
func (ws *workspace) fromProducer(given *batch.Location) *aggregate.Location {
	at := place{given.Address, !given.ElfAddress}
	location := aggregate.Location{Address: at.address, FileOffset: at.fileOffset}
	if given.Binary != nil {
		binary := &ws.binaries[*given.Binary]
		if len(given.Lines) == 0 {
			return binary.location(at, ws.style)
		}
		location = binary.blankLocation(at)
	}
	location.Frames = make([]aggregate.Frame, 0, len(given.Lines))
	for _, line := range given.Lines {
		// Without the copies, one name would keep all the text of its batch in memory.
		location.Frames = append(location.Frames, aggregate.Frame{
			Function: strings.Clone(line.GetFunction()), SystemName: strings.Clone(line.GetSystemName()), File: strings.Clone(line.GetFile()),
			Line: line.GetLine(), StartLine: line.GetStartLine(),
		})
	}
	return ws.style.Finish(location)
}
