package stages

import (
	"sort"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/dense"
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

// branchKey holds run-time addresses. They are translated once for each distinct key.
type branchKey struct {
	from, to      uint64
	series, space uint32
	hour          int32
	kind          int32
}

const (
	takenBranch = iota
	executedRange
)

type branchCount struct {
	aggregate.Counts
	first int64
}

// countBranches counts each taken branch of a sample, and the code that ran between each two.
func (l *lane) countBranches(sample *batch.Sample) {
	branches := sample.Branches
	for i := 0; i < len(branches); i += 2 {
		from, to := branches[i], branches[i+1]
		l.countBranch(sample, takenBranch, from, to)
		if i == 0 {
			continue
		}
		nextFrom, nextTo := branches[i-2], branches[i-1]
		recordedTwice := i == 2 && from == nextFrom && to == nextTo && from-to > maxLoopBytes
		if nextFrom-to <= maxRangeBytes && !recordedTwice {
			l.countBranch(sample, executedRange, to, nextFrom)
		}
	}
}

func (l *lane) countBranch(sample *batch.Sample, kind int32, from, to uint64) {
	key := branchKey{from, to, sample.Series, sample.Space, int32(sample.Time / time.Hour.Microseconds()), kind}
	place, isNew := l.branches.Place(dense.Mix(from+uint64(key.series)<<48, to+uint64(key.space)<<48)+uint64(key.hour), key)
	count := &l.branches.Values[place]
	if isNew || sample.Time < count.first {
		count.first = sample.Time
	}
	count.Add(aggregate.Counts{Samples: sample.Count, Value: sample.Value})
}

func (l *lane) branchRows() []aggregate.CodeRow {
	rows := make([]aggregate.CodeRow, 0, len(l.branches.Keys))
	for i, key := range l.branches.Keys {
		count := l.branches.Values[i]
		source, from := l.codeAt(key, key.from)
		binary, to := l.codeAt(key, key.to)
		sameBinary := source == binary && from.fileOffset == to.fileOffset
		if binary == nil || key.kind == executedRange && !sameBinary {
			continue
		}
		row := aggregate.CodeRow{
			FirstSeen: count.first, Series: l.series[key.series], Binary: binary.Path, BuildID: binary.BuildId,
			Kind: aggregate.CodeBranch, Target: to.address, FileOffset: to.fileOffset, Samples: count.Samples, Value: count.Value,
		}
		if sameBinary {
			row.Address = from.address
		}
		if key.kind == executedRange {
			row.Kind = aggregate.CodeRange
		}
		rows = append(rows, row)
	}
	return rows
}

// codeAt returns the place of a run-time address, or a nil binary if the code table does not cover it.
func (l *lane) codeAt(key branchKey, address uint64) (*openBinary, place) {
	if l.series[key.series].Arch == batch.Arch_ARCH_ARM {
		address &^= 1
	}
	mappings := l.batch.Spaces[key.space].Mappings
	i := sort.Search(len(mappings), func(i int) bool { return mappings[i].Limit > address })
	if i == len(mappings) || mappings[i].Start > address {
		return nil, place{}
	}
	binary, offset := &l.binaries[mappings[i].Binary], address-mappings[i].Start+mappings[i].Offset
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
