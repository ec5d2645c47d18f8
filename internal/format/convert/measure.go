package convert

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Measure says what a profile's numbers mean.
type Measure struct {
	Event, Unit string
	Kind        batch.Kind
	// Scale turns one of the profile's numbers into Unit.
	Scale int64
}

// valueType is a type and its unit, as pprof and OTLP name them.
type valueType struct{ name, unit string }

var nanosPer = map[string]int64{
	"nanoseconds": 1, "nanosecond": 1, "ns": 1, "microseconds": 1e3, "microsecond": 1e3, "us": 1e3,
	"milliseconds": 1e6, "millisecond": 1e6, "ms": 1e6, "seconds": 1e9, "second": 1e9, "s": 1e9,
}

// NanosPer returns the nanoseconds in a unit of time, and 0 for any other unit.
func NanosPer(unit string) int64 { return nanosPer[strings.ToLower(unit)] }

// cpuNanos returns the nanoseconds in one unit if v is CPU time, and else 0.
func (v valueType) cpuNanos() int64 {
	switch strings.ToLower(v.name) {
	case "cpu", "cpu-time", "cpu_time", "cputime":
		return NanosPer(v.unit)
	}
	return 0
}

// CountsSamples reports whether a sample type is the number of samples.
func CountsSamples(name, unit string) bool { return valueType{name, unit}.countsSamples() }

// countsSamples reports whether v is the number of samples.
func (v valueType) countsSamples() bool {
	return slices.Contains([]string{"samples", "sample", "cpu-samples", "cpu"}, v.name) && (v.unit == "count" || v.unit == "samples" || v.unit == "")
}

// countsStacks reports whether v is a number of goroutines or threads, each of which is one sample.
func (v valueType) countsStacks() bool {
	return v.unit == "count" && (strings.HasPrefix(v.name, "goroutine") || v.name == "thread" || v.name == "threadcreate")
}

// sampling is how a profile was taken.
type sampling struct {
	valueType
	period int64
}

// weighs reports whether v is the quantity that was sampled, such as CPU time.
// A count of samples beside it is then no event of its own.
func (s sampling) weighs(v valueType) bool {
	return v.cpuNanos() != 0 || v == s.valueType && !v.countsSamples()
}

// measure returns the meaning of a sample type. counted says that a count of samples stands beside it.
func (s sampling) measure(v valueType, counted bool) Measure {
	m := Measure{Event: cmp.Or(safetext.Text(v.name), "samples"), Unit: cmp.Or(safetext.Text(v.unit), "count"), Kind: batch.Kind_KIND_TOTAL, Scale: 1}
	switch {
	case v.cpuNanos() != 0:
		return Measure{"cpu", "nanoseconds", batch.Kind_KIND_SAMPLED, v.cpuNanos()}
	case v.countsSamples() && s.cpuNanos() != 0 && s.period > 0:
		return Measure{"cpu", "nanoseconds", batch.Kind_KIND_SAMPLED, Scaled(s.period, s.cpuNanos())}
	case counted, v.countsSamples():
		m.Kind = batch.Kind_KIND_SAMPLED
	case IsGauge(v.name), s.name == "space" && (v.name == "space" || v.name == "objects"): // A heap profile of C++ or Java.
		m.Kind = batch.Kind_KIND_GAUGE
	}
	return m
}

// count returns how many samples a number of type v stands for, where the profile does not say.
func (s sampling) count(v valueType, number int64) int64 {
	switch {
	case number == 0:
		return 0
	case v.countsSamples(), v.countsStacks():
		return max(number, 0)
	case v.cpuNanos() != 0 && v == s.valueType && s.period > 1:
		return max(number/s.period, 1)
	}
	return 1
}

// series returns a series of that measure, without labels.
func (s sampling) series(m Measure) *batch.Series {
	series := &batch.Series{Event: m.Event, Unit: m.Unit, Kind: m.Kind, Period: s.period, PeriodType: safetext.Text(s.name), PeriodUnit: safetext.Text(s.unit)}
	if nanos := s.cpuNanos(); nanos != 0 {
		series.Period, series.PeriodType, series.PeriodUnit = Scaled(s.period, nanos), "cpu", "nanoseconds"
	}
	return series
}

// Scaled returns number times scale, which is not negative, or the nearest that fits.
func Scaled(number, scale int64) int64 {
	if number < 0 {
		return -Scaled(-max(number, -math.MaxInt64), scale)
	}
	high, low := bits.Mul64(uint64(number), uint64(scale))
	if high != 0 || low > math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(low)
}
