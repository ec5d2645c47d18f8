package receive

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// defaultPeriod is that of Pyroscope's default rate, 100 samples a second.
const defaultPeriod = 1e7

// timedEvents gives the event of each of Pyroscope's types whose samples stand for time.
var timedEvents = map[string]string{"cpu": "cpu", "itimer": "cpu", "samples": "cpu", "wall": "wall"}

// kindByUnits returns the type of an upload whose name has none, or "" if its units do not tell.
func (q *pyroscopeQuery) kindByUnits() string {
	heap := "alloc_"
	if q.average {
		heap = "inuse_"
	}
	if convert.NanosPer(q.units) != 0 {
		return "cpu"
	}
	return map[string]string{
		"samples": "cpu", "count": "cpu", "bytes": heap + "space", "objects": heap + "objects", "goroutines": "goroutines",
		"exceptions": "exceptions", "lock_samples": "lock_count", "lock_nanoseconds": "lock_duration",
	}[q.units]
}

// textMeasure says what the counts of a text mean, since it does not describe itself.
func (q *pyroscopeQuery) textMeasure() (convert.Measure, error) {
	kind := cmp.Or(q.kind, q.kindByUnits())
	m := convert.Measure{Event: cmp.Or(timedEvents[kind], kind), Unit: "count", Kind: batch.Kind_KIND_TOTAL, Scale: 1}
	nanos := convert.NanosPer(strings.TrimPrefix(q.units, "lock_"))
	switch timed := timedEvents[kind] != ""; {
	case kind == "":
		return m, fmt.Errorf("the units %.30q do not say what was measured; give samples, a unit of time, bytes or objects, or end the name in a type such as .alloc_space", q.units)
	case timed && nanos != 0:
		m.Unit, m.Scale = "nanoseconds", nanos
		return m, nil
	case timed && q.units != "samples" && q.units != "count":
		return m, fmt.Errorf("the name ends in .%s, which is time, but the units are %.30q; correct one of them", kind, q.units)
	case timed:
		m.Unit, m.Kind, m.Scale = "nanoseconds", batch.Kind_KIND_SAMPLED, cmp.Or(q.period, defaultPeriod)
		return m, nil
	case q.units == "bytes", strings.HasSuffix(kind, "_space"), strings.HasSuffix(kind, "_bytes"):
		m.Unit = "bytes"
	case nanos != 0, strings.HasSuffix(kind, "_duration"):
		m.Unit, m.Scale = "nanoseconds", max(nanos, 1)
	}
	if q.average || convert.IsGauge(kind) {
		m.Kind = batch.Kind_KIND_GAUGE
	}
	return m, nil
}

// weighSamples adds the time to a pprof that only counts samples, as older SDKs send it.
// kind is Pyroscope's type, and period comes from the upload's rate, or is 0.
func weighSamples(samples *convert.Profile, kind string, period int64) {
	p := samples.Header
	if timedEvents[kind] == "" || len(p.SampleType) != 1 || !convert.CountsSamples(p.SampleType[0].Type, p.SampleType[0].Unit) {
		return
	}
	own := cmp.Or(p.PeriodType, new(profile.ValueType))
	ownPeriod := convert.Scaled(max(p.Period, 0), convert.NanosPer(own.Unit))
	switch own.Type {
	case "cpu", "wall":
		kind, period = own.Type, cmp.Or(ownPeriod, period, defaultPeriod)
	case "", "samples", "itimer":
		// These SDKs round their period down to whole milliseconds, so the rate is the better witness.
		period = cmp.Or(period, ownPeriod, defaultPeriod)
	default:
		return
	}
	p.PeriodType, p.Period = &profile.ValueType{Type: timedEvents[kind], Unit: "nanoseconds"}, period
	samples.AddScaledType(p.PeriodType, period)
}
