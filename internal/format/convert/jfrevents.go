package convert

import (
	"cmp"

	"github.com/fleetprof/fleetprof/internal/format/jfr"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// jfrMeasure is one of our events. The names are those that Pyroscope and Alloy give to the same data.
type jfrMeasure struct {
	event, unit string
	kind        batch.Kind
	period      int64
	// contention is the label "profile", which tells monitors from parked threads as it does Go's mutexes from its channels.
	contention string
}

// jfrAmount is a type of event that is both counted and added up.
type jfrAmount struct {
	counted, summed string
	// field holds bytes, or else the ticks of a contention.
	field, contention string
}

var jfrAmounts = map[string]jfrAmount{
	"jdk.ObjectAllocationSample":      {"alloc_sample_objects", "alloc_sample_bytes", "weight", ""},
	"jdk.ObjectAllocationInNewTLAB":   {"alloc_in_new_tlab_objects", "alloc_in_new_tlab_bytes", "tlabSize", ""},
	"jdk.ObjectAllocationOutsideTLAB": {"alloc_outside_tlab_objects", "alloc_outside_tlab_bytes", "allocationSize", ""},
	"profiler.Malloc":                 {"malloc_objects", "malloc_bytes", "size", ""},
	"jdk.JavaMonitorEnter":            {"contentions", "delay", "duration", "mutex"},
	"jdk.ThreadPark":                  {"contentions", "delay", "duration", "block"},
	"profiler.NativeLock":             {"contentions", "delay", "duration", "native"},
}

func (r *jfrReader) convertEvent(event jfr.Value) error {
	var err error
	switch event.Type() {
	case "jdk.ExecutionSample":
		err = r.executionSample(event)
	case "profiler.WallClockSample": // One event stands for all the samples of a thread that did not move.
		err = r.wallSample(event, max(event.Field("samples").Int(), 1))
	case "jdk.CPUTimeSample": // Its period includes the timer's overruns, so it differs from sample to sample.
		err = r.count(event, jfrMeasure{event: "cpu", unit: "nanoseconds"}, 1, int64(r.chunk.Span(event.Field("samplingPeriod").Int())))
	case "jdk.NativeMethodSample": // The thread may be running or waiting, and only one is sampled at a time: this is no time.
		err = r.count(event, jfrMeasure{event: "native_samples", unit: "count"}, 1, 1)
	case "profiler.LiveObject":
		err = r.count(event, jfrMeasure{event: "live", unit: "count", kind: batch.Kind_KIND_GAUGE}, 1, 1)
	case "jdk.CPUTimeSamplesLost":
		r.lost = saturate.Add(r.lost, max(event.Field("lostSamples").Int(), 0))
		return nil
	default:
		amount, known := jfrAmounts[event.Type()]
		if !known {
			return nil
		}
		err = r.amount(event, amount)
	}
	if err != nil {
		return err
	}
	stack, err := r.traces.of(event.Field("stackTrace"))
	if stack.missing {
		r.stackless++
	} else if stack.truncated {
		r.cutOff++
	}
	return err
}

func (r *jfrReader) amount(event jfr.Value, a jfrAmount) error {
	unit, value := "bytes", event.Field(a.field).Int()
	if a.contention != "" {
		unit, value = "nanoseconds", int64(r.chunk.Span(value))
	}
	if err := r.count(event, jfrMeasure{event: a.counted, unit: "count", kind: batch.Kind_KIND_TOTAL, contention: a.contention}, 1, 1); err != nil {
		return err
	}
	return r.count(event, jfrMeasure{event: a.summed, unit: unit, kind: batch.Kind_KIND_TOTAL, contention: a.contention}, 1, value)
}

// timed counts samples that each stand for a period.
func (r *jfrReader) timed(event jfr.Value, name string, samples, period int64) error {
	return r.count(event, jfrMeasure{event: name, unit: "nanoseconds", period: period}, samples, Scaled(samples, period))
}

// executionSample takes the one type in which the JDK writes its samples, and async-profiler those of any engine.
func (r *jfrReader) executionSample(event jfr.Value) error {
	s := &r.settings
	switch {
	case !s.async && r.hasCPUTimeEvent: // Both samplers ran, and CPU time must count once.
		return r.count(event, jfrMeasure{event: "java_samples", unit: "count"}, 1, 1)
	case !s.async:
		return r.timed(event, "cpu", 1, r.jdkPeriod(event.Field("startTime").Int()))
	case s.onlyWall(), s.hasWall && event.Field("state").Text() != "STATE_DEFAULT": // Only the wall clock's sampler looks at a thread's state.
		return r.wallSample(event, 1)
	case s.samplesCPU():
		return r.timed(event, "cpu", 1, cmp.Or(s.interval, asyncCPUPeriod))
	}
	return r.count(event, jfrMeasure{event: s.event, unit: "count", period: s.interval}, 1, max(s.interval, 1))
}

// wallSample counts wall time. Where nothing else measures CPU time, a running thread's is that too.
func (r *jfrReader) wallSample(event jfr.Value, samples int64) error {
	s := &r.settings
	period := s.wall
	if s.onlyWall() {
		period = cmp.Or(period, s.interval)
	}
	if !s.async {
		period = r.unstatedPeriod(asyncWallPeriod)
	}
	period = cmp.Or(period, asyncWallPeriod)
	if s.onlyWall() && event.Field("state").Text() == "STATE_RUNNABLE" {
		if err := r.timed(event, "cpu", samples, period); err != nil {
			return err
		}
	}
	return r.timed(event, "wall", samples, period)
}
