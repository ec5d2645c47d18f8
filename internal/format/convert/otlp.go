package convert

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	otlp "go.opentelemetry.io/proto/slim/otlp/profiles/v1development"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxOTLPNesting bounds attribute values inside attribute values.
const maxOTLPNesting = 64

// OTLP converts an export request, or the ProfilesData of a file, which has the same form.
// As JSON there may be several, one after the other, as the Collector's file exporter writes them.
func (t *Target) OTLP(data []byte, isJSON bool) error {
	if err := t.chargeOTLP(data, isJSON); err != nil {
		return err
	}
	messages, err := t.parseOTLP(data, isJSON)
	if errors.Is(err, ErrTooLarge) {
		return err
	} else if err != nil {
		return fmt.Errorf("OTLP profiles that are damaged, or older than version 1.10: %w", err)
	}
	for _, message := range messages {
		if err := t.chargeOTLPTexts(message); err != nil {
			return t.settle(err)
		}
		d := t.newDictionary(message.Dictionary)
		for _, resource := range message.ResourceProfiles {
			own := d.keyValues(resource.GetResource().GetAttributes())
			for _, scope := range resource.ScopeProfiles {
				if err := t.otlpScope(d, own, scope); err != nil {
					return err
				}
			}
		}
	}
	return t.flush()
}

func (t *Target) parseOTLP(data []byte, isJSON bool) (messages []*otlp.ProfilesData, err error) {
	if !isJSON {
		message := new(otlp.ProfilesData)
		if err := t.checkEntries(protoscan.Entries(data, message.ProtoReflect().Descriptor())); err != nil {
			return nil, err
		}
		if err := (proto.UnmarshalOptions{RecursionLimit: maxOTLPNesting}).Unmarshal(data, message); err != nil {
			return nil, err
		}
		return []*otlp.ProfilesData{message}, checkOTLP(message)
	}
	if err := t.checkEntries(bytes.Count(data, []byte("{"))); err != nil {
		return nil, err
	}
	for values := json.NewDecoder(Text(bytes.NewReader(data))); ; {
		var text json.RawMessage
		if err := values.Decode(&text); errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return nil, err
		}
		message := new(otlp.ProfilesData)
		if err := (protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxOTLPNesting}).Unmarshal(text, message); err != nil {
			return nil, err
		}
		if err := checkOTLP(message); err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
}

// otlpProfile is one profile, which has one sample type, on its way.
type otlpProfile struct {
	*otlp.Profile
	valueType
	how     sampling
	measure Measure
	// counts, if set, has the same samples, and says how many each stands for.
	counts *otlp.Profile
	// resource and notes are the attributes of the resource, and of the scope and the profile.
	resource, notes attributes
}

// otlpScope converts the profiles of a scope. Those that came from one pprof stand side by side there.
func (t *Target) otlpScope(d *dictionary, resource attributes, scope *otlp.ScopeProfiles) error {
	type moment struct {
		time    uint64
		samples int
	}
	counters, weighed := map[moment]*otlp.Profile{}, map[moment]bool{}
	profiles := make([]otlpProfile, len(scope.Profiles))
	for i, p := range scope.Profiles {
		o := otlpProfile{Profile: p, valueType: d.valueType(p.SampleType), how: sampling{d.valueType(p.PeriodType), p.Period}, resource: resource}
		if at := (moment{p.TimeUnixNano, len(p.Samples)}); o.countsSamples() {
			counters[at] = p
		} else if o.how.weighs(o.valueType) {
			weighed[at] = true
		}
		profiles[i] = o
	}
	d.fromEBPF = d.fromEBPF || strings.Contains(scope.GetScope().GetName(), "ebpf-profiler")
	notes := d.keyValues(scope.GetScope().GetAttributes())
	for _, p := range profiles {
		at := moment{p.TimeUnixNano, len(p.Samples)}
		if p.countsSamples() && weighed[at] {
			continue
		}
		if p.how.weighs(p.valueType) {
			p.counts = counters[at]
		}
		p.measure, p.notes = p.how.measure(p.valueType, p.counts != nil), slices.Concat(notes, d.attributes(p.AttributeIndices))
		if p.measure.Kind == batch.Kind_KIND_GAUGE && slices.ContainsFunc(p.Samples, hasNegativeValue) {
			t.asDifference(&p.measure)
		}
		if err := t.otlpSamples(d, &p); err != nil {
			return err
		}
	}
	return nil
}

func hasNegativeValue(sample *otlp.Sample) bool {
	return len(sample.Values) > 0 && slices.Min(sample.Values) < 0
}

func (t *Target) otlpSamples(d *dictionary, p *otlpProfile) error {
	when, isGauge := t.timeOf(int64(p.TimeUnixNano), t.Time), p.measure.Kind == batch.Kind_KIND_GAUGE
	if isGauge && len(p.Samples) == 0 {
		return t.addEmptySnapshot(t.otlpSeries(d, p, nil), when)
	}
	known, marks := map[string]*batch.Series{}, snapshots{}
	var key []byte
	var stack []*batch.Frame
	for i, sample := range p.Samples {
		key = fmt.Append(key[:0], sample.AttributeIndices)
		series, ok := known[string(key)]
		if !ok {
			series = t.otlpSeries(d, p, d.attributes(sample.AttributeIndices))
			known[string(key)] = series
		}
		stack = d.appendStack(stack[:0], sample.StackIndex)
		// Without values, each timestamp counts 1.
		for n := range cmp.Or(len(sample.Values), len(sample.TimestampsUnixNano)) {
			number := valueAt(sample, n)
			e := batch.Entry{
				Series: series, Time: when, Stack: stack, Value: Scaled(number, p.measure.Scale),
				Count: p.how.count(p.valueType, number), Snapshot: isGauge && marks.first(series),
			}
			if !isGauge || p.TimeUnixNano == 0 { // A snapshot stays in one minute, whenever its objects were made.
				e.Time = t.timeOf(int64(entry(sample.TimestampsUnixNano, n)), when)
			}
			if p.counts != nil && p.counts.Samples[i].StackIndex == sample.StackIndex {
				e.Count = max(valueAt(p.counts.Samples[i], n), 0)
			}
			if e.Value == 0 && e.Count == 0 && !e.Snapshot {
				continue
			}
			if err := t.add(e); err != nil {
				return err
			}
		}
	}
	return nil
}

func valueAt(sample *otlp.Sample, n int) int64 {
	if len(sample.Values) == 0 {
		return 1
	}
	return entry(sample.Values, n)
}

// entry returns an entry of a table, or the zero value past its end.
func entry[T any, I int | int32](table []T, i I) (value T) {
	if i >= 0 && int(i) < len(table) {
		return table[i]
	}
	return value
}

func (t *Target) otlpSeries(d *dictionary, p *otlpProfile, sample attributes) *batch.Series {
	s, labels, ofSample := p.how.series(p.measure), map[string]string{}, map[string]string{}
	for _, a := range p.resource {
		labels[a.key] = a.text
	}
	for _, a := range sample {
		if a.numeric {
			s.NumericLabels = append(s.NumericLabels, &batch.NumericLabel{Key: safetext.Text(a.key), Value: a.number, Unit: safetext.Text(a.unit)})
		} else {
			labels[a.key], ofSample[a.key] = a.text, a.text
		}
	}
	take := func(key string) string {
		defer delete(labels, key)
		return labels[key]
	}
	s.Process, s.Arch = take("process.executable.name"), cmp.Or(otlpArchs[strings.ToLower(labels["host.arch"])], d.arch)
	// SDKs make up a name that begins so when none is set.
	if service := take("service.name"); !strings.HasPrefix(service, "unknown_service") {
		labels["service"] = cmp.Or(service, labels["service"])
	} else if _, process, ok := strings.Cut(service, ":"); ok {
		s.Process = cmp.Or(s.Process, process)
	}
	labels["host"] = t.otlpHost(d, labels)
	delete(labels, "host.name")
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	s.DropFrames, s.KeepFrames = safetext.Name(p.notes.text("pprof.profile.drop_frames")), safetext.Name(p.notes.text("pprof.profile.keep_frames"))
	s.DefaultSampleType = safetext.Text(p.notes.text("pprof.scope.default_sample_type"))
	if comment := p.notes.text("pprof.profile.comment"); comment != "" {
		s.Comments = comments([]string{comment})
	}
	t.label(s, labels)
	t.markSampleLabels(s, ofSample)
	return s
}
