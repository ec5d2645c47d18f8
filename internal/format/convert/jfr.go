package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/jfr"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// chunkMemoryPerByte relates the memory for one chunk to the limit on an input's size.
	chunkMemoryPerByte = 4
	// chunkMemoryStep is how much is charged at a time.
	chunkMemoryStep = 256 << 10
	jfrRowMemory    = 256
)

// JFRUpload is what Pyroscope's Java SDK says beside a recording. A file has the zero value.
type JFRUpload struct {
	// Start, if set, is when the recording began, whatever its own clock says.
	Start time.Time
	// Period is the nanoseconds between samples, for a recording that does not state them.
	Period int64
	// Labels is the SDK's table of the labels that its events refer to.
	Labels []byte
}

// jfrReader converts one recording, a chunk at a time.
type jfrReader struct {
	*Target
	upload   JFRUpload
	contexts jfrContexts
	settings jfrSettings
	// shift is added to the recording's times.
	shift                   time.Duration
	stackless, cutOff, lost int64
	guessedPeriod           bool

	jfrChunk
}

// jfrChunk is what is let go after each chunk.
type jfrChunk struct {
	chunk           *jfr.Chunk
	used, charged   int64
	traces          jfrStacks
	hasCPUTimeEvent bool
	series          map[jfrSeriesKey]*batch.Series
	rowIndexes      map[jfrRowKey]int
	rows            []batch.Entry
}

type jfrSeriesKey struct {
	jfrMeasure
	context, spanName int64
}

// jfrRowKey is what the events of one entry share. The store keeps times by the minute.
type jfrRowKey struct {
	series *batch.Series
	stack  int
	minute int64
}

// IsJFR reports whether a file begins as a recording does.
func IsJFR(head []byte) bool { return bytes.HasPrefix(head, []byte(jfr.Magic)) }

// JFR converts a recording of Java Flight Recorder or async-profiler.
func (t *Target) JFR(data []byte, upload JFRUpload) error {
	if !IsJFR(data) {
		return errors.New("this is no Java Flight Recorder file; send one, or name its real format")
	}
	r := &jfrReader{Target: t, upload: upload}
	if err := r.read(data); err != nil {
		return t.settle(err)
	}
	if r.stackless > 0 {
		t.warn("%d of its events have no stack, and count as [unknown]", r.stackless)
	}
	if r.cutOff > 0 {
		t.warn("the JVM cut the stacks of %d events, which lack their outermost frames; raise -XX:FlightRecorderOptions:stackdepth", r.cutOff)
	}
	if r.lost > 0 {
		t.warn("the JVM lost %d samples of CPU time; lengthen the throttle of jdk.CPUTimeSample", r.lost)
	}
	return t.flush()
}

func (r *jfrReader) read(data []byte) error {
	if err := r.charge(buildingMemory(data) + jfrLabelMemory*int64(len(r.upload.Labels))); err != nil {
		return err
	}
	if err := r.contexts.read(r.upload.Labels); err != nil {
		return err
	}
	for first := true; len(data) > 0; first = false {
		r.jfrChunk = jfrChunk{series: map[jfrSeriesKey]*batch.Series{}, rowIndexes: map[jfrRowKey]int{}, traces: newJFRStacks(r.reserve)}
		chunk, rest, err := jfr.Open(data, r.reserve)
		if errors.Is(err, jfr.ErrCutEarly) && !first {
			r.warn("the recording is cut short, and its last chunk was passed over")
			return nil
		} else if err != nil {
			return err
		}
		if chunk.CutShort {
			r.warn("the recording is cut short; its whole events were read")
		}
		if r.upload.Start.IsZero() {
			r.shift = r.Believable(chunk.Start, r.Time).Sub(chunk.Start)
		} else if first {
			r.shift = r.upload.Start.Sub(chunk.Start)
		}
		r.chunk = chunk
		if err := r.convertChunk(); err != nil {
			return err
		}
		budget.Refund(r.context(), r.charged)
		if data = jfr.Next(rest); len(data) < len(rest) {
			r.warn("it has bytes outside its chunks, as a JVM that was killed leaves them; they were passed over")
		}
	}
	return nil
}

// reserve asks for memory that is held until the chunk is done.
func (r *jfrReader) reserve(bytes int64) error {
	if r.used += bytes; r.used <= r.charged {
		return nil
	}
	if limit := chunkMemoryPerByte * max(r.MaxBytes, leastMaxBytes); r.used > limit {
		return fmt.Errorf("%w: one of its chunks takes over %d MiB to read; record with a smaller maxchunksize", ErrTooLarge, limit>>20)
	}
	more := r.used - r.charged + chunkMemoryStep
	r.charged += more
	return cmp.Or(r.charge(more), context.Cause(r.context()))
}

func (r *jfrReader) convertChunk() error {
	if err := r.survey(); err != nil {
		return err
	}
	if err := r.chunk.Events(r.convertEvent); err != nil {
		return err
	}
	// A batch lies within one day, so rows out of order around midnight would make many.
	slices.SortStableFunc(r.rows, func(a, b batch.Entry) int { return a.Time.Compare(b.Time) })
	marked := snapshots{}
	for _, row := range r.rows {
		row.Snapshot = row.Series.Kind == batch.Kind_KIND_GAUGE && marked.first(row.Series)
		if err := r.add(row); err != nil {
			return err
		}
	}
	return nil
}

// count adds an event to its row. It stands for so many samples, whose total is value.
func (r *jfrReader) count(event jfr.Value, m jfrMeasure, samples, value int64) error {
	series, err := r.seriesOf(jfrSeriesKey{m, event.Field("contextId").Int(), event.Field("spanName").Int()})
	if err != nil {
		return err
	}
	trace := event.Field("stackTrace")
	stack, err := r.traces.of(trace)
	if err != nil {
		return err
	}
	// A wait may have begun long before the chunk, so it counts when it ends.
	when := r.chunk.Time(event.Field("startTime").Int() + event.Field("duration").Int()).Add(r.shift)
	if m.kind == batch.Kind_KIND_GAUGE { // One snapshot has one time.
		when = r.chunk.Start.Add(r.shift)
	}
	key := jfrRowKey{series, trace.Place(), when.Unix() / 60}
	index, known := r.rowIndexes[key]
	if !known {
		if err := cmp.Or(r.reserve(jfrRowMemory), r.expand(int64(len(stack.frames)))); err != nil {
			return err
		}
		index, r.rowIndexes[key] = len(r.rows), len(r.rows)
		r.rows = append(r.rows, batch.Entry{Series: series, Time: when, Stack: stack.frames})
	}
	row := &r.rows[index]
	row.Count, row.Value = saturate.Add(row.Count, samples), saturate.Add(row.Value, max(value, 0))
	return nil
}

func (r *jfrReader) seriesOf(key jfrSeriesKey) (*batch.Series, error) {
	if series := r.series[key]; series != nil {
		return series, nil
	}
	labels, size := r.contexts.labels(key.context, key.spanName)
	if err := cmp.Or(r.reserve(seriesMemory+size+seriesPerLabel*int64(len(r.Labels))), r.expand(formatWeight*size)); err != nil {
		return nil, err
	}
	if key.contention != "" {
		labels["profile"] = key.contention
	}
	series := &batch.Series{Process: "java", Event: key.event, Unit: key.unit, Kind: key.kind}
	if key.period > 0 {
		series.Period, series.PeriodType, series.PeriodUnit = key.period, key.event, key.unit
	}
	r.label(series, labels)
	r.markSampleLabels(series, labels)
	r.series[key] = series
	return series, nil
}
