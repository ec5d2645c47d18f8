package pyroscope

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
)

const (
	// unknownService stands for rows without a service, since Profiles Drilldown finds everything by its service.
	unknownService = "unknown_service"
	// endOfTime is the year 2200 in milliseconds. Later times are taken as this, so that no sum of times overflows.
	endOfTime = 7258118400000
	// maxLabels bounds the labels that one request names.
	maxLabels = 100
)

// serviceLabels are Pyroscope's names for the column service.
var serviceLabels = []string{"service_name", "__service_name__"}

// timeRange is what every request with times has. They are in milliseconds since 1970, and 0 is no bound.
type timeRange interface {
	GetStart() int64
	GetEnd() int64
}

func parseRange(request timeRange) (s query.Selection, _ error) {
	start, end := request.GetStart(), request.GetEnd()
	if start < 0 || end < 0 || end != 0 && end < start {
		return s, invalid("start %d and end %d are no range; give milliseconds since 1970, the earlier first", start, end)
	}
	if start > 0 {
		s.From = time.UnixMilli(min(start, endOfTime)).UTC()
	}
	if end > 0 {
		s.To = time.UnixMilli(min(end, endOfTime)).UTC()
	}
	return s, nil
}

// atLeastAMinute widens a range in which no minute begins to the one that holds it. Zooming in would otherwise find no rows.
func atLeastAMinute(s query.Selection) query.Selection {
	if minute := s.From.Truncate(time.Minute); !s.To.IsZero() && !s.To.After(minute.Add(time.Minute)) {
		s.From, s.To = minute, minute.Add(time.Minute)
	}
	return s
}

// parseSelector parts the conditions on rows from those on the profile type.
func parseSelector(text string) (ofRows, ofType selector.Selector, _ error) {
	conditions, err := selector.Parse(text)
	if err != nil {
		return nil, nil, invalid("%w", err)
	}
	for _, m := range conditions {
		switch {
		case isTypeLabel(m.Name):
			ofType = append(ofType, m)
		case slices.Contains(serviceLabels, m.Name):
			ofRows = append(ofRows, onService(m)...)
		default:
			ofRows = append(ofRows, m)
		}
	}
	return ofRows, ofType, nil
}

// onService moves a condition to the column service, where [unknownService] is empty.
func onService(m selector.Matcher) selector.Selector {
	m.Name = "service"
	switch wanted := m.Matches(unknownService); {
	case wanted == m.Matches(""):
	case !wanted:
		return selector.Selector{m, {Name: m.Name, Operator: "!=", Value: ""}}
	case m.Operator == "!=":
		return nil
	case m.Operator == "=":
		m.Value = regexp.QuoteMeta(m.Value)
		fallthrough
	case m.Operator == "=~":
		if orEmpty, err := selector.Pattern(m.Name, "|"+m.Value); err == nil {
			m = orEmpty
		}
	}
	return selector.Selector{m}
}

// profileRequest is what every request for the samples of one type has.
type profileRequest interface {
	timeRange
	GetProfileTypeID() string
	GetLabelSelector() string
}

// selection is the rows of one profile type.
type selection struct {
	query.Selection
	profileType profileType
}

func parseSelection(request profileRequest) (s selection, err error) {
	if s.profileType, err = parseType(request.GetProfileTypeID()); err != nil {
		return s, err
	}
	if s.Selection, err = parseRange(request); err != nil {
		return s, err
	}
	ofRows, ofType, err := parseSelector(request.GetLabelSelector())
	if s.Select = ofRows.And(s.profileType.conditions()...); !s.profileType.meets(ofType) {
		s.Select = s.Select.And(selector.Equal("event", "")) // No row has both that and the type's event.
	}
	return s, err
}

func (s selection) profileQuery() *query.Query {
	return query.Exactly(s.profileType.event(), atLeastAMinute(s.Selection))
}

// labelNames is some of Pyroscope's labels, in order.
type labelNames []string

func parseLabelNames(names []string) (labelNames, error) {
	if len(names) > maxLabels {
		return nil, invalid("the request names %d labels, limit %d", len(names), maxLabels)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// stored returns the columns and labels that the values come from. Those of the type need none.
func (names labelNames) stored() (stored []string) {
	for _, name := range names {
		if slices.Contains(serviceLabels, name) {
			stored = append(stored, "service")
		} else if !isTypeLabel(name) {
			stored = append(stored, name)
		}
	}
	return stored
}

// pairs takes the values of [labelNames.stored], and leaves out the labels that are absent.
func (names labelNames) pairs(t profileType, values []string) (pairs []*typesv1.LabelPair) {
	derived := t.labels()
	for _, name := range names {
		value, ofType := derived[name]
		if !ofType {
			value, values = values[0], values[1:]
		}
		if slices.Contains(serviceLabels, name) {
			value = cmp.Or(value, unknownService)
		}
		if value != "" {
			pairs = append(pairs, &typesv1.LabelPair{Name: name, Value: value})
		}
	}
	return pairs
}
