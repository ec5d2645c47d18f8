package pyroscope

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
)

// profileType is Pyroscope's name for an event. Grafana goes by it to choose a graph's unit, and whether to divide by the step.
type profileType struct{ name, sampleType, sampleUnit, periodType, periodUnit string }

// contentionLabel tells the waits for a mutex from the others, which have the same events.
const contentionLabel = "profile"

var (
	offCPU = profileType{"off_cpu", "off_cpu", "nanoseconds", "", ""}
	// wellKnown is keyed by an event and its unit.
	wellKnown = map[[2]string]profileType{
		{"cpu", "nanoseconds"}:     {"process_cpu", "cpu", "nanoseconds", "cpu", "nanoseconds"},
		{"wall", "nanoseconds"}:    {"wall", "wall", "nanoseconds", "wall", "nanoseconds"},
		{"off-cpu", "nanoseconds"}: offCPU,
		{"goroutine", "count"}:     {"goroutine", "goroutine", "count", "goroutine", "count"},
		{"inuse_space", "bytes"}:   {"memory", "inuse_space", "bytes", "space", "bytes"},
		{"inuse_objects", "count"}: {"memory", "inuse_objects", "count", "space", "bytes"},
	}
	contentionKinds = []string{"mutex", "block"}
	// gaugeUnits respells the units in which Grafana would divide a gauge that it does not know by the step.
	gaugeUnits = map[string]string{"bytes": "byte", "nanoseconds": "ns"}
)

const gaugeName = "gauge"

func isContention(event string) bool { return event == "contentions" || event == "delay" }

// typeOf takes an event, and its rows' value of [contentionLabel].
func typeOf(event query.Event, contention string) profileType {
	name, _ := eventname.Split(event.Name)
	known, isKnown := wellKnown[[2]string{name, event.Unit}]
	switch {
	case isKnown:
		return known
	case isContention(name) && slices.Contains(contentionKinds, contention):
		return profileType{contention, name, event.Unit, "contentions", "count"}
	case event.IsGauge():
		return profileType{gaugeName, name, cmp.Or(gaugeUnits[event.Unit], event.Unit), "", ""}
	case strings.HasPrefix(name, "alloc_"):
		return profileType{"memory", name, event.Unit, "space", "bytes"}
	default:
		return profileType{"perf", name, event.Unit, "", ""}
	}
}

// event is the inverse of [typeOf]. It heeds only the parts that it must, so that other SDKs' spellings of a type work too.
func (t profileType) event() string {
	if t == offCPU {
		return "off-cpu"
	}
	return t.sampleType
}

func (t profileType) storedUnit() string {
	for stored, respelled := range gaugeUnits {
		if t.name == gaugeName && t.sampleUnit == respelled {
			return stored
		}
	}
	return t.sampleUnit
}

// conditions returns what the type's rows have in common, apart from their event.
func (t profileType) conditions() selector.Selector {
	conditions := selector.Selector{selector.Equal("unit", t.storedUnit())}
	if !isContention(t.sampleType) {
		return conditions
	}
	if slices.Contains(contentionKinds, t.name) {
		return conditions.And(selector.Equal(contentionLabel, t.name))
	}
	for _, kind := range contentionKinds {
		conditions = conditions.And(selector.Matcher{Name: contentionLabel, Operator: "!=", Value: kind})
	}
	return conditions
}

// id escapes the parts, since clients split it at colons and put it before a selector, and an event may be sched:sched_switch.
func (t profileType) id() string {
	parts := []string{t.name, t.sampleType, t.sampleUnit, t.periodType, t.periodUnit}
	for i, part := range parts {
		parts[i] = url.QueryEscape(part)
	}
	return strings.Join(parts, ":")
}

func parseType(id string) (_ profileType, err error) {
	parts := strings.SplitN(id, ":", 6)
	for i := 0; i < len(parts) && err == nil; i++ {
		parts[i], err = url.QueryUnescape(parts[i])
	}
	if err != nil || len(parts) != 5 || parts[1] == "" {
		return profileType{}, invalid("the profile type %.200q is not like process_cpu:cpu:nanoseconds:cpu:nanoseconds; ProfileTypes lists them", id)
	}
	return profileType{parts[0], parts[1], parts[2], parts[3], parts[4]}, nil
}

const typeLabel = "__profile_type__"

// labels returns those that Pyroscope derives from a type.
func (t profileType) labels() map[string]string {
	return map[string]string{
		typeLabel: t.id(), "__name__": t.name, "__type__": t.sampleType, "__unit__": t.sampleUnit,
		"__period_type__": t.periodType, "__period_unit__": t.periodUnit,
	}
}

var typeLabels = profileType{}.labels()

func isTypeLabel(name string) bool {
	_, found := typeLabels[name]
	return found
}

func (t profileType) meets(conditions selector.Selector) bool {
	labels := t.labels()
	return conditions.Matches(func(name string) string { return labels[name] })
}

func (t profileType) message() *typesv1.ProfileType {
	return &typesv1.ProfileType{ID: t.id(), Name: t.name, SampleType: t.sampleType, SampleUnit: t.sampleUnit, PeriodType: t.periodType, PeriodUnit: t.periodUnit}
}
