package stages

import (
	"sort"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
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
// is not known. It holds run-time addresses, which are translated once for each distinct key.
type branchKey struct {
	start, from, to uint64
	series, space   uint32
	hour            int64
}

type branchCount struct {
	aggregate.Counts
	first int64
}

// countBranches counts each taken branch of a sample, and the code that ran between each two.
func (ws *workspace) countBranches(sample *batch.Sample) {
	if len(sample.Branches) == 0 {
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
		place, isNew := ws.branches.Place(dense.Mix(key.from+shared, key.to+key.start<<32), key)
		count := &ws.branches.Values[place]
		if isNew || sample.Time < count.first {
			count.first = sample.Time
		}
		count.Add(aggregate.Counts{Samples: sample.Count, Value: sample.Value})
	}
}

func (ws *workspace) branchRows() []aggregate.CodeRow {
	rows := ws.codeRows[:0]
	for i, key := range ws.branches.Keys {
		count := ws.branches.Values[i]
		add := func(kind aggregate.CodeKind, binary *openBinary, address uint64, target place) {
			rows = append(rows, aggregate.CodeRow{
				FirstSeen: count.first, Series: ws.series[key.series], Binary: binary.Path, BuildID: binary.BuildId, Kind: kind,
				Address: address, Target: target.address, FileOffset: target.fileOffset, Samples: count.Samples, Value: count.Value,
			})
		}
		source, from := ws.codeAt(key, key.from)
		if binary, start := ws.codeAt(key, key.start); binary != nil && binary == source && start.fileOffset == from.fileOffset {
			add(aggregate.CodeRange, binary, start.address, from)
		}
		if binary, to := ws.codeAt(key, key.to); binary != nil {
			if binary != source || from.fileOffset != to.fileOffset {
				from.address = 0
			}
			add(aggregate.CodeBranch, binary, from.address, to)
		}
	}
	ws.codeRows = rows
	return rows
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
	if binary.BuildId == "" || binary.Origin == batch.Origin_ORIGIN_KERNEL {
		return nil, place{}
	}
	if binary.build != nil {
		if linked, mapped := binary.build.module.Address(symbolize.FileOffset(offset)); mapped {
			return binary, place{address: uint64(linked)}
		}
	}
	return binary, place{offset, true}
}
