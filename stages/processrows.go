package stages

import (
	"cmp"
	"context"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/naming"
	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/internal/limit/pattern"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// recentLocationBits sizes a lane's cache of locations, to hold the return addresses of a large program.
const recentLocationBits = 15

// recentLocation remembers the location at a file offset, for one state of knowledge about a binary.
type recentLocation struct {
	edition, offset uint64
	location        *aggregate.Location
}

// unmapped is the one location of all addresses outside any mapping, which say nothing on another host.
var unmapped = aggregate.NewLocation(aggregate.Location{FileOffset: true})

// rows names the distinct stacks. The result is valid until the lane finishes.
func (l *lane) rows(ctx context.Context, stats *Stats) ([]aggregate.Row, error) {
	pruners, err := l.pruners(ctx)
	if err != nil {
		return nil, blameBatch(ctx, err)
	}
	var total expansion.Total
	for i := range l.stacks.Values {
		raw := &l.stacks.Values[i]
		stack, err := l.name(ctx, raw, &total)
		if err == nil {
			stack, err = pruners[raw.series].Prune(stack), ctx.Err()
		}
		if err = cmp.Or(err, pruners[raw.series].Err()); err != nil {
			return nil, blameBatch(ctx, err)
		}
		l.aggregateRows = append(l.aggregateRows, aggregate.Row{
			Time: raw.time, Series: l.series[raw.series], Unwind: raw.reason, Counts: raw.Counts, Stack: aggregate.NewStack(stack),
		})
	}
	stats.observe(l.aggregateRows, l.binaries)
	return l.aggregateRows, nil
}

// name returns the locations of a stack, and adds its row to total.
func (l *lane) name(ctx context.Context, raw *rawStack, total *expansion.Total) ([]*aggregate.Location, error) {
	start, series := len(l.namedStacks), l.series[raw.series]
	var size expansion.Stack
	for _, frame := range l.frames[raw.start:raw.end] {
		before := l.namedBytes
		location := l.location(raw.space, frame)
		if l.namedBytes != before {
			if err := l.checkNamed(ctx); err != nil {
				return nil, err
			}
		}
		size.Add(expansion.Stack{Frames: int64(len(location.Frames)), TextBytes: location.FoldedBytes()})
		l.namedStacks = append(l.namedStacks, location)
	}
	if raw.start == raw.end {
		l.namedStacks = append(l.namedStacks, unmapped)
	}
	return l.namedStacks[start:], total.AddRow(size, len(series.Labels)+len(series.NumericLabels)+len(series.Comments))
}

// pruners returns the pruner of each series, or nil for one that drops no frames.
func (l *lane) pruners(ctx context.Context) (_ []*naming.Pruner, err error) {
	pruners := make([]*naming.Pruner, len(l.series))
	compiled, meter := map[[2]string]*naming.Pruner{}, pattern.NewMeter(ctx, pattern.BatchSteps)
	for i, series := range l.series {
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

func (l *lane) location(space uint32, frame unwind.Frame) *aggregate.Location {
	switch {
	case frame.Mapping == producerLocation:
		if l.given[frame.Address] == nil {
			l.given[frame.Address] = l.noteNamed(l.fromProducer(l.batch.Locations[frame.Address]))
		}
		return l.given[frame.Address]
	case frame.Mapping < 0:
		return unmapped
	}
	mapping := l.batch.Spaces[space].Mappings[frame.Mapping]
	binary, offset := &l.binaries[mapping.Binary], frame.Address-mapping.Start+mapping.Offset
	recent := &l.recent[dense.Mix(binary.edition, offset)%uint64(len(l.recent))]
	if recent.edition != binary.edition || recent.offset != offset {
		*recent = recentLocation{binary.edition, offset, l.noteNamed(binary.location(place{offset, true}, l.style))}
	}
	return recent.location
}

// fromProducer keeps the names that a producer gave, and looks up a location that has none.
func (l *lane) fromProducer(given *batch.Location) *aggregate.Location {
	at := place{given.Address, !given.ElfAddress}
	location := aggregate.Location{Address: at.address, FileOffset: at.fileOffset}
	if given.Binary != nil {
		binary := &l.binaries[*given.Binary]
		if len(given.Lines) == 0 {
			return binary.location(at, l.style)
		}
		location = binary.blankLocation(at)
	}
	for _, line := range given.Lines {
		location.Frames = append(location.Frames, aggregate.Frame{
			Function: line.GetFunction(), SystemName: line.GetSystemName(), File: line.GetFile(), Line: line.GetLine(), StartLine: line.GetStartLine(),
		})
	}
	return l.style.Finish(location)
}
