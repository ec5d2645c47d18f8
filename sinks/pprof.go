package sinks

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Event names what a profile measures.
type Event struct{ Name, Unit string }

// PprofColumns names the columns that [Pprof] needs. If records also have
// service, host, process or arch, those become labels of the samples.
func PprofColumns() []string {
	return append(aggregate.StackColumns(), "time", "labels", "event", "unit", "samples", "value", "kind",
		"numeric_labels", "period", "period_type", "period_unit", "comments", "default_sample_type")
}

// Pprof merges records of the samples table into one profile for each event.
// Values are added up, so average gauges first. The zero value is ready to use.
type Pprof struct {
	decoder aggregate.Decoder
	events  map[Event]*mergedEvent
	series  map[*aggregate.Series]*labelSet
	samples int64
	err     error
}

type mergedEvent struct {
	// merged holds the profile's own fields, gathered from all its series.
	merged    batch.Series
	labelSets map[string]*labelSet
	// samples is in the order of arrival, in which neighbours share their callers.
	samples     dense.Table[sampleKey, mergedStack]
	first, last int64
	trimmed     bool
}

// labelSet is the labels that some samples of one event have.
type labelSet struct {
	event  *mergedEvent
	labels profile.Sample
	// key spells the labels, and hash is that of key.
	key  string
	hash uint64
}

type sampleKey struct {
	set     *labelSet
	stackID uint64
}

type mergedStack struct {
	aggregate.Stack
	aggregate.Counts
	// cut says that the stack ends in the frame [trimmed].
	cut bool
}

// Err says why a record could not be read, or is nil. The profiles then lack its rows.
func (p *Pprof) Err() error { return cmp.Or(p.err, p.decoder.Err()) }

// Add merges the rows of a record. Check [Pprof.Err] after the last.
func (p *Pprof) Add(record arrow.Record) {
	if err := columns.Require(record, "stack"); err != nil && !record.Schema().HasField("stack_id") {
		p.err = cmp.Or(p.err, err)
		return
	}
	// The rows of a stack lie together, and mostly differ only in what a profile merges.
	var series *aggregate.Series
	var set, lastSet *labelSet
	var last *mergedStack
	for row := range p.decoder.Samples(record) {
		if row.Series != series {
			if series, set = row.Series, p.series[row.Series]; set == nil {
				set = p.addSeries(row)
			}
		}
		set.event.first, set.event.last = min(set.event.first, row.Time), max(set.event.last, row.Time)
		if set != lastSet || row.Stack.ID != last.ID {
			before := len(set.event.samples.Keys)
			lastSet, last = set, set.sample(row.Stack)
			p.samples += int64(len(set.event.samples.Keys) - before)
		}
		last.Add(row.Counts)
	}
}

// sample returns the sample of a stack, adding it if it is new. The pointer lasts until the next call.
func (s *labelSet) sample(stack aggregate.Stack) *mergedStack {
	samples := &s.event.samples
	place, isNew := samples.Place(dense.Mix(s.hash, stack.ID), sampleKey{s, stack.ID})
	if isNew {
		samples.Values[place].Stack = stack
	}
	return &samples.Values[place]
}

// Knows reports whether a stack has been added. A record of known stacks needs no list column but the labels.
func (p *Pprof) Knows(stackID uint64) bool { return p.decoder.Knows(stackID) }

// Bytes estimates the memory that the profiles take while they are written.
func (p *Pprof) Bytes() int64 {
	const bytesPerSample = 512
	return 2*p.decoder.Bytes() + bytesPerSample*p.samples
}

func (p *Pprof) addSeries(row *aggregate.Row) *labelSet {
	if p.events == nil {
		p.events, p.series = map[Event]*mergedEvent{}, map[*aggregate.Series]*labelSet{}
	}
	name := Event{row.Series.Event, row.Series.Unit}
	event := p.events[name]
	if event == nil {
		event = &mergedEvent{labelSets: map[string]*labelSet{}, first: row.Time, last: row.Time}
		event.merged.Kind, p.events[name] = row.Series.Kind, event
	}
	event.mergeFields(row.Series.Series)
	p.series[row.Series] = event.labelSet(sampleLabels(row.Series.Series))
	return p.series[row.Series]
}

// maxComments bounds the comments of a merged profile, since each upload may bring its own.
const maxComments = 100

func (e *mergedEvent) mergeFields(s *batch.Series) {
	m := &e.merged
	if s.Kind == batch.Kind_KIND_SAMPLED {
		m.Kind = s.Kind
	}
	if s.Period > m.Period || m.Period == 0 {
		m.Period = s.Period
		if s.PeriodType != "" {
			m.PeriodType, m.PeriodUnit = s.PeriodType, s.PeriodUnit
		}
	}
	if s.DefaultSampleType == s.Event {
		m.DefaultSampleType = s.Event
	}
	for _, comment := range s.Comments {
		if len(m.Comments) < maxComments && !slices.Contains(m.Comments, comment) {
			m.Comments = append(m.Comments, comment)
		}
	}
}

func (e *mergedEvent) labelSet(labels profile.Sample) *labelSet {
	key := fmt.Sprintf("%q%v%q", labels.Label, labels.NumLabel, labels.NumUnit)
	if e.labelSets[key] == nil {
		e.labelSets[key] = &labelSet{e, labels, key, xxh3.HashString(key)}
	}
	return e.labelSets[key]
}

func sampleLabels(s *batch.Series) profile.Sample {
	labels := profile.Sample{Label: map[string][]string{}, NumLabel: map[string][]int64{}, NumUnit: map[string][]string{}}
	for _, texts := range []map[string]string{s.Labels, {"service": s.Service, "host": s.Host, "process": s.Process, "arch": s.Arch.Name()}} {
		for key, value := range texts {
			if value != "" {
				labels.Label[key] = []string{value}
			}
		}
	}
	for _, label := range s.NumericLabels {
		labels.NumLabel[label.Key] = append(labels.NumLabel[label.Key], label.Value)
		labels.NumUnit[label.Key] = append(labels.NumUnit[label.Key], label.Unit)
	}
	return labels
}

// Events returns the events that have been added, in order.
func (p *Pprof) Events() []Event {
	return slices.SortedFunc(maps.Keys(p.events), func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Unit, b.Unit))
	})
}

// Profile returns the profile of an event. That of a sampled event has two
// sample types: samples/count, then its own. Equal rows give an equal profile, in whatever order they came.
func (p *Pprof) Profile(name Event) *profile.Profile {
	event := cmp.Or(p.events[name], new(mergedEvent))
	result := event.header(name)
	locations, order := newLocationTable(result, event.samples.Values), event.order()
	samples, values := make([]profile.Sample, len(order)), make([][2]int64, len(order))
	result.Sample = slices.Grow(result.Sample, len(order))
	for i, place := range order {
		merged := &event.samples.Values[place]
		samples[i], values[i] = event.samples.Keys[place].set.labels, [2]int64{merged.Samples, merged.Value}
		samples[i].Value, samples[i].Location = values[i][2-len(result.SampleType):], locations.stack(place, merged.Value)
		result.Sample = append(result.Sample, &samples[i])
	}
	locations.finish()
	return result
}

// order sorts the samples by their labels, and then by stack.
func (e *mergedEvent) order() []int32 {
	keys, setRanks, setBits := e.samples.Keys, map[*labelSet]uint64{}, bits.Len(uint(len(e.labelSets)))
	for rank, labels := range slices.Sorted(maps.Keys(e.labelSets)) {
		setRanks[e.labelSets[labels]] = uint64(rank)
	}
	key := func(place int32) uint64 {
		return setRanks[keys[place].set]<<(64-setBits) | keys[place].stackID>>setBits
	}
	return dense.OrderByKey(len(keys), key, func(a, b int32) int {
		return cmp.Or(cmp.Compare(setRanks[keys[a].set], setRanks[keys[b].set]), cmp.Compare(keys[a].stackID, keys[b].stackID))
	})
}

func (e *mergedEvent) header(name Event) *profile.Profile {
	m := &e.merged
	header := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: name.Name, Unit: name.Unit}},
		Period:     m.Period, PeriodType: &profile.ValueType{Type: name.Name, Unit: name.Unit},
		DefaultSampleType: m.DefaultSampleType, Comments: slices.Clone(m.Comments),
		TimeNanos: time.UnixMicro(e.first).UnixNano(),
		// Rows are stamped with the start of their minute.
		DurationNanos: (time.UnixMicro(e.last).Sub(time.UnixMicro(e.first)) + time.Minute).Nanoseconds(),
	}
	if m.PeriodType != "" {
		header.PeriodType = &profile.ValueType{Type: m.PeriodType, Unit: m.PeriodUnit}
	}
	if m.Kind == batch.Kind_KIND_SAMPLED && name.Name != "samples" {
		header.SampleType = slices.Insert(header.SampleType, 0, &profile.ValueType{Type: "samples", Unit: "count"})
	}
	if e.trimmed {
		header.Comments = append(header.Comments, trimmedComment)
	}
	return header
}

// WritePprof writes a profile as pprof's tools store it.
func WritePprof(w io.Writer, p *profile.Profile) error {
	// This gzip is faster than the one that profile.Write uses.
	compressed := gzip.NewWriter(w)
	if err := p.WriteUncompressed(compressed); err != nil {
		return err
	}
	return compressed.Close()
}
