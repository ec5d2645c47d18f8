package stages

import (
	"cmp"
	"math"
	"sort"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// maxRangeBytes is more straight-line code than any program has. A longer range means a lost branch.
	maxRangeBytes = 1 << 20
	// maxLoopBytes is the longest loop for which a repeated newest branch is believed.
	// Some processors record the branch at the time of the interrupt twice.
	maxLoopBytes = 4 << 10
)

// branchKey is a taken branch, with the start of the code that ran straight up to it, or 0 if that
// is not known. Or it is one of a sample's edges. It holds run-time addresses, which are translated once for each distinct key.
type branchKey struct {
	start, from, to uint64
	series, space   uint32
	hour            int64
	edge            batch.EdgeKind
}

type branchCount struct {
	aggregate.Counts
	first int64
}

// countBranches counts each taken branch of a sample, and the code that ran between each two.
func (ws *workspace) countBranches(sample *batch.Sample) {
	if len(sample.Branches)+len(sample.Edges) == 0 {
		return
	}
	key := branchKey{series: sample.Series, space: sample.Space, hour: sample.Time / time.Hour.Microseconds()}
	shared := dense.Mix(uint64(key.series)<<32|uint64(key.space), uint64(key.hour))
	for rest := sample.Branches; len(rest) > 0; rest = rest[2:] {
		key.start, key.from, key.to = 0, rest[0], rest[1]
		if older := rest[2:]; len(older) > 0 && key.from-older[1] <= maxRangeBytes {
			recordedTwice := len(rest) == len(sample.Branches) && older[0] == key.from && older[1] == key.to && key.from-key.to > maxLoopBytes
			if !recordedTwice {
				key.start = older[1]
			}
		}
		ws.countBranch(shared, key, sample.Time, aggregate.Counts{Samples: sample.Count, Value: sample.Value})
	}
	for rest := sample.Edges; len(rest) > 0; rest = rest[4:] {
		if rest[0] > math.MaxInt32 || edgeKinds[batch.EdgeKind(rest[0])] == "" {
			continue
		}
		key.edge, key.start, key.from, key.to = batch.EdgeKind(rest[0]), 0, rest[1], rest[2]
		times := int64(min(rest[3], math.MaxInt64))
		ws.countBranch(shared+rest[0], key, sample.Time, aggregate.Counts{Samples: times, Value: saturate.Multiply(times, max(ws.series[sample.Series].Period, 1))})
	}
}

var edgeKinds = map[batch.EdgeKind]aggregate.CodeKind{
	batch.EdgeKind_EDGE_KIND_TAKEN:     aggregate.CodeBranch,
	batch.EdgeKind_EDGE_KIND_NOT_TAKEN: aggregate.CodeNotTaken,
	batch.EdgeKind_EDGE_KIND_RANGE:     aggregate.CodeRange,
}

// countBranch adds to a key. seed is a hash of all but its addresses.
func (ws *workspace) countBranch(seed uint64, key branchKey, time int64, counts aggregate.Counts) {
	place, isNew := ws.branches.Place(dense.Mix(key.from+seed, key.to+key.start<<32), key)
	count := &ws.branches.Values[place]
	if isNew || time < count.first {
		count.first = time
	}
	count.Add(counts)
}

// branchRows returns the rows of the code table that the tally cannot derive from stacks.
func (ws *workspace) branchRows() []aggregate.CodeRow {
	rows := ws.codeRows[:0]
	for i, key := range ws.branches.Keys {
		count := ws.branches.Values[i]
		add := func(kind aggregate.CodeKind, binary *openBinary, address uint64, target place) {
			rows = append(rows, aggregate.CodeRow{
				FirstSeen: count.first, Series: ws.series[key.series], Binary: binary.codePath(), BuildID: binary.BuildId, Kind: kind,
				Address: address, Target: target.address, FileOffset: target.fileOffset, Samples: count.Samples, Value: count.Value,
			})
		}
		source, from := ws.codeAt(key, key.from)
		if binary, start := ws.codeAt(key, key.start); binary != nil && binary == source && start.fileOffset == from.fileOffset {
			add(aggregate.CodeRange, binary, start.address, from)
		}
		binary, to := ws.codeAt(key, key.to)
		switch kind := cmp.Or(edgeKinds[key.edge], aggregate.CodeBranch); {
		case binary != nil && binary == source && from.fileOffset == to.fileOffset:
			add(kind, binary, from.address, to)
		case binary != nil && kind == aggregate.CodeBranch:
			add(kind, binary, 0, to)
		case source != nil && key.to == 0 && key.edge == batch.EdgeKind_EDGE_KIND_TAKEN:
			add(kind, source, from.address, place{fileOffset: from.fileOffset})
		}
	}
	ws.codeRows = ws.appendKernelRows(rows)
	return ws.codeRows
}

// codeAt returns the place of a run-time address, or a nil binary if the code table does not cover it.
func (ws *workspace) codeAt(key branchKey, address uint64) (*openBinary, place) {
	if arch := machine.Of(ws.series[key.series].Arch); arch != nil {
		address &^= arch.ThumbBit
	}
	mappings := ws.batch.Spaces[key.space].Mappings
	i := sort.Search(len(mappings), func(i int) bool { return mappings[i].Limit > address })
	if address == 0 || i == len(mappings) || mappings[i].Start > address {
		return nil, place{}
	}
	binary, offset := &ws.binaries[mappings[i].Binary], address-mappings[i].Start+mappings[i].Offset
	if binary.BuildId == "" || binary.Origin == batch.Origin_ORIGIN_KERNEL && !ws.wantsKernel[key.series] {
		return nil, place{}
	}
	if binary.build != nil {
		if linked, mapped := binary.build.module.Address(symbolize.FileOffset(offset)); mapped {
			return binary, place{address: uint64(linked)}
		}
	}
	return binary, place{offset, true}
}
