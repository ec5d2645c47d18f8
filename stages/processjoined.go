package stages

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// joinedLabel says how a stack was continued beyond its copy. It is no column, since
// DuckDB's SELECT * fails on a glob whose first file has a column that a later one lacks.
const joinedLabel = "joined"

// A join is how a stack was continued beyond its copy.
type join uint8

const (
	notJoined join = iota
	joinedByFramePointers
	joinedByEarlierSamples
)

// String returns the value of the label.
func (j join) String() string { return [...]string{"", "frame pointers", "earlier samples"}[j] }

// joinChain continues the walk of ws.state along the sample's frame-pointer chain.
func (ws *workspace) joinChain(sample *batch.Sample, space *unwind.Space, stop unwind.Stop) unwind.Stop {
	walked := len(ws.frames)
	if ws.frames, stop = ws.walker.FollowChain(ws.frames, stop, space, &ws.state, sample.UserChain); len(ws.frames) > walked {
		ws.joined = joinedByFramePointers
	}
	return stop
}

// joinEarlier walks a cut stack again, over ws.state and the words from earlier samples. Only a walk that agrees
// with the frames from start on, and reaches the outermost frame, replaces them. It returns why the frames end.
func (ws *workspace) joinEarlier(sample *batch.Sample, space *unwind.Space, start int, stop unwind.Stop) unwind.Stop {
	if stop == unwind.Complete || len(sample.EarlierWords) == 0 || ws.state.Extend(sample.EarlierWords) != nil {
		return stop
	}
	cutEnd := len(ws.frames)
	frames, joinedStop := ws.walker.Walk(ws.frames, space, &ws.state)
	cut, joined := frames[start:cutEnd], frames[cutEnd:]
	if joinedStop != unwind.Complete || len(joined) < len(cut) || !slices.Equal(joined[:len(cut)], cut) {
		ws.frames = frames[:cutEnd]
		return stop
	}
	ws.frames, ws.joined = append(frames[:start], joined...), joinedByEarlierSamples
	return unwind.Complete
}

type joinedSeriesKey struct {
	series      uint32
	joined      join
	ranOutBytes uint32
	lostRuntime bool
}

// rowSeries returns the series of a stack's row: that of its samples, with labels if the stack was joined, ran out of its copy or lost its runtime frames.
func (ws *workspace) rowSeries(raw *rawStack) *aggregate.Series {
	if raw.joined == notJoined && raw.recording.ranOutBytes == 0 && !raw.lostRuntime {
		return ws.series[raw.series]
	}
	key := joinedSeriesKey{raw.series, raw.joined, raw.recording.ranOutBytes, raw.lostRuntime}
	if ws.joinedSeries[key] == nil {
		series := proto.CloneOf(ws.batch.Series[raw.series])
		if series.Labels == nil {
			series.Labels = map[string]string{}
		}
		if key.joined != notJoined {
			series.Labels[joinedLabel] = key.joined.String()
		}
		if key.lostRuntime {
			series.Labels[language.ErrorLabel] = advice.RuntimeTooLarge
		}
		if key.ranOutBytes > 0 {
			series.NumericLabels = append(series.NumericLabels, &batch.NumericLabel{Key: advice.CopyLabel, Value: int64(key.ranOutBytes), Unit: "bytes"})
		}
		ws.joinedSeries[key] = aggregate.NewSeries(series)
	}
	return ws.joinedSeries[key]
}
