package stages

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// No clock that is merely in the wrong time zone is this far ahead.
	farFuture = 36 * time.Hour
	// No running producer holds samples back this long. A file may be of any age.
	farPast = 365 * 24 * time.Hour
	// maxHours bounds the files that one batch can cause.
	maxHours = 2000

	// clockLabel marks samples that were moved to their time of arrival.
	clockLabel = "clock"
)

// timing describes the times in a batch.
type timing struct {
	latest time.Time
	// hours holds each hour since 1970 that has a sample.
	hours map[int64]bool
	// stray is the first sample that had to be moved, if any.
	stray     *batch.Series
	strayTime time.Time
}

// dates returns each day since 1970 that has a sample.
func (t timing) dates() map[int64]bool {
	dates := map[int64]bool{}
	for hour := range t.hours {
		dates[hour/24] = true
	}
	return dates
}

// retime moves the samples of a wrong clock to the time of arrival. Otherwise no query
// would find them, and retention would delete them either at once or never.
func retime(b *batch.Batch, arrived time.Time) (found timing) {
	const hour = int64(time.Hour / time.Microsecond)
	earliest, limit := int64(0), arrived.Add(farFuture).UnixMicro()
	if !b.FromFile {
		earliest = arrived.Add(-farPast).UnixMicro()
	}
	labelled := map[uint32]uint32{}
	found.hours = map[int64]bool{}
	var stated, previous, latest int64
	samples := b.Samples
	for i, delta := range samples.TimeDeltas {
		stated += delta
		at := stated
		if at < earliest || at > limit {
			at = arrived.UnixMicro()
			series := samples.Series[i]
			if found.stray == nil {
				found.stray, found.strayTime = b.Series[series], time.UnixMicro(stated).UTC()
			}
			if labelled[series] == 0 {
				labelled[series] = uint32(len(b.Series))
				b.Series = append(b.Series, withClockLabel(b.Series[series]))
			}
			samples.Series[i] = labelled[series]
		}
		if i == 0 || at/hour != previous/hour {
			found.hours[at/hour] = true
		}
		samples.TimeDeltas[i], previous, latest = at-previous, at, max(latest, at)
	}
	found.latest = time.UnixMicro(latest).UTC()
	return found
}

func withClockLabel(series *batch.Series) *batch.Series {
	labelled := proto.CloneOf(series)
	labelled.Labels = map[string]string{clockLabel: "wrong"}
	maps.Copy(labelled.Labels, series.Labels)
	return labelled
}
