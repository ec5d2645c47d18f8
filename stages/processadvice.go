package stages

import (
	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// recording is how a sample's callers were recorded.
type recording struct {
	kind advice.Recording
	// ranOutBytes is the size of a copy that ran out, rounded up to a KiB so that few sizes occur.
	ranOutBytes uint32
}

// recordingOf describes the sample that was just walked.
func (ws *workspace) recordingOf(sample *batch.Sample, reason string) recording {
	const pageBytes = 4096
	switch {
	case ws.copyBytes == 0:
		return recording{kind: advice.ChainOnly}
	case reason != advice.CopyRanOut:
		return recording{kind: advice.StackCopy}
	case (ws.state.Values[ws.spaces[sample.Space].Arch.SP()]+uint64(ws.copyBytes))%pageBytes == 0 && ws.copyBytes%pageBytes != 0:
		return recording{advice.StackCopy, advice.CopyEndedEarly}
	default:
		return recording{advice.StackCopy, uint32(ws.copyBytes+1023) &^ 1023}
	}
}

// stopLocation returns the location at which the walk of a stack stopped.
func stopLocation(reason string, stack []*aggregate.Location) *aggregate.Location {
	if len(stack) == 0 {
		return unmapped
	}
	return stack[advice.StopFrame(reason, len(stack), func(depth int) string { return stack[depth].Binary })]
}

// describeStop gathers what advice depends on, for a walk that ended at last.
func (ws *workspace) describeStop(reason string, how recording, series *batch.Series, last *aggregate.Location) advice.Stop {
	language := func() string {
		for i := range ws.binaries {
			if binary := &ws.binaries[i]; binary.build != nil && binary.Path == last.Binary {
				return binary.build.language()
			}
		}
		return ""
	}
	return advice.Stop{
		Reason: reason, Code: advice.CodeOf(last.Binary, last.Frames[len(last.Frames)-1].File, language),
		Arch: series.Arch.Name(), Recording: how.kind, CopyBytes: int64(how.ranOutBytes),
	}
}

// describeStops notes in stats how the walks of the batch's rows ended.
func (ws *workspace) describeStops(rows []aggregate.Row, stats *Stats) {
	for i := range rows {
		if row := &rows[i]; row.Unwind != aggregate.Complete {
			last := stopLocation(row.Unwind, row.Stack.Locations)
			stop, how := Stop{row.Unwind, last.Binary}, ws.stacks.Values[i].recording
			if known, found := stats.CopyBytes[stop]; !found || int64(how.ranOutBytes) > known {
				stats.Advice[stop], stats.CopyBytes[stop] = ws.describeStop(row.Unwind, how, row.Series.Series, last).Advice(), int64(how.ranOutBytes)
			}
		}
	}
}
