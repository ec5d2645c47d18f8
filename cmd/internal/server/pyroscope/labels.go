package pyroscope

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"connectrpc.com/connect"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
)

// maxSelectors bounds the scans of one request.
const maxSelectors = 16

func (q *querier) GetProfileStats(ctx context.Context, _ *connect.Request[typesv1.GetProfileStatsRequest]) (*connect.Response[typesv1.GetProfileStatsResponse], error) {
	first, end, err := q.engine.Span(ctx, query.Selection{})
	stats := new(typesv1.GetProfileStatsResponse)
	if !first.IsZero() {
		stats.DataIngested, stats.OldestProfileTime, stats.NewestProfileTime = true, first.UnixMilli(), end.UnixMilli()
	}
	return connect.NewResponse(stats), err
}

func (q *querier) ProfileTypes(ctx context.Context, request *connect.Request[querierv1.ProfileTypesRequest]) (*connect.Response[querierv1.ProfileTypesResponse], error) {
	of, err := parseRange(request.Msg)
	if err != nil {
		return nil, err
	}
	types, err := q.typesIn(ctx, atLeastAMinute(of))
	response := new(querierv1.ProfileTypesResponse)
	for _, t := range types {
		response.ProfileTypes = append(response.ProfileTypes, t.message())
	}
	return connect.NewResponse(response), err
}

func (q *querier) LabelNames(ctx context.Context, request *connect.Request[typesv1.LabelNamesRequest]) (*connect.Response[typesv1.LabelNamesResponse], error) {
	selections, err := q.matching(ctx, request.Msg)
	if err != nil {
		return nil, err
	}
	names, err := q.namesIn(ctx, selections, request.Header())
	return connect.NewResponse(&typesv1.LabelNamesResponse{Names: names}), err
}

func (q *querier) LabelValues(ctx context.Context, request *connect.Request[typesv1.LabelValuesRequest]) (*connect.Response[typesv1.LabelValuesResponse], error) {
	if request.Msg.Name == "" {
		return nil, invalid("give the name of a label")
	}
	selections, err := q.matching(ctx, request.Msg)
	if err != nil {
		return nil, err
	}
	sets, err := q.labelSetsIn(ctx, selections, labelNames{request.Msg.Name})
	response := new(typesv1.LabelValuesResponse)
	for _, set := range sets {
		response.Names = append(response.Names, set.Labels[0].Value)
	}
	return connect.NewResponse(response), err
}

func (q *querier) Series(ctx context.Context, request *connect.Request[querierv1.SeriesRequest]) (*connect.Response[querierv1.SeriesResponse], error) {
	names, err := parseLabelNames(request.Msg.LabelNames)
	if err != nil {
		return nil, err
	}
	selections, err := q.matching(ctx, request.Msg)
	if err == nil && len(names) == 0 {
		names, err = q.namesIn(ctx, selections, request.Header())
	}
	if err != nil {
		return nil, err
	}
	sets, err := q.labelSetsIn(ctx, selections, names)
	return connect.NewResponse(&querierv1.SeriesResponse{LabelsSet: sets}), err
}

// labelRequest is what every request about labels has.
type labelRequest interface {
	timeRange
	GetMatchers() []string
}

// matching returns selections that together hold the rows that meet any of a request's selectors. They may overlap.
func (q *querier) matching(ctx context.Context, request labelRequest) (selections []query.Selection, _ error) {
	of, err := parseRange(request)
	if err != nil {
		return nil, err
	}
	of = atLeastAMinute(of)
	texts := request.GetMatchers()
	if len(texts) == 0 {
		return []query.Selection{of}, nil
	}
	if len(texts) > maxSelectors {
		return nil, invalid("the request has %d matchers, limit %d", len(texts), maxSelectors)
	}
	for _, text := range texts {
		var ofType selector.Selector
		if of.Select, ofType, err = parseSelector(text); err != nil {
			return nil, err
		}
		if len(ofType) == 0 {
			selections = append(selections, of)
			continue
		}
		types, err := q.typesMeeting(ctx, of, ofType)
		if err != nil {
			return nil, err
		}
		for _, t := range types {
			narrowed := of
			narrowed.Select = of.Select.And(selector.Equal("event", t.event())).And(t.conditions()...)
			selections = append(selections, narrowed)
		}
	}
	return selections, nil
}

// typesMeeting needs no scan if the conditions name the type, as Grafana's do.
func (q *querier) typesMeeting(ctx context.Context, of query.Selection, conditions selector.Selector) (types []profileType, err error) {
	if i := slices.IndexFunc(conditions, func(m selector.Matcher) bool { return m.Name == typeLabel && m.Operator == "=" }); i < 0 {
		types, err = q.typesIn(ctx, of)
	} else if named, fault := parseType(conditions[i].Value); fault == nil {
		types = []profileType{named}
	}
	return slices.DeleteFunc(types, func(t profileType) bool { return !t.meets(conditions) }), err
}

func (q *querier) typesIn(ctx context.Context, of query.Selection) (types []profileType, _ error) {
	sets, err := q.engine.LabelSets(ctx, of, []string{contentionLabel})
	for _, set := range sets {
		types = append(types, typeOf(set.Event, set.Values[0]))
	}
	slices.SortFunc(types, func(a, b profileType) int { return strings.Compare(a.id(), b.id()) })
	return slices.Compact(types), err
}

// plainName matches the names that a selector need not quote. Only a client that says so is shown others.
var plainName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (q *querier) namesIn(ctx context.Context, selections []query.Selection, header http.Header) (labelNames, error) {
	quotes := strings.Contains(strings.Join(header.Values("Accept"), ","), "allow-utf8-labelnames=true")
	var names []string
	for _, of := range selections {
		catalog, err := q.engine.Catalog(ctx, of)
		if err != nil {
			return nil, err
		}
		if len(catalog.Events) > 0 {
			names = slices.AppendSeq(append(names, serviceLabels...), maps.Keys(typeLabels))
		}
		for name, values := range catalog.Labels {
			// A label that is named like one of the other columns cannot be selected.
			hidden := archive.IsSampleColumn(name) && !slices.Contains([]string{"host", "process", "arch"}, name)
			if len(values) > 0 && !hidden && (quotes || plainName.MatchString(name)) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// labelSetsIn returns, in order, each combination of values that the labels take. None is empty.
func (q *querier) labelSetsIn(ctx context.Context, selections []query.Selection, names labelNames) (all []*typesv1.Labels, _ error) {
	for _, of := range selections {
		sets, err := q.engine.LabelSets(ctx, of, append([]string{contentionLabel}, names.stored()...))
		if err != nil {
			return nil, err
		}
		for _, set := range sets {
			if pairs := names.pairs(typeOf(set.Event, set.Values[0]), set.Values[1:]); len(pairs) > 0 {
				all = append(all, &typesv1.Labels{Labels: pairs})
			}
		}
		slices.SortFunc(all, compareLabels)
		all = slices.CompactFunc(all, func(a, b *typesv1.Labels) bool { return compareLabels(a, b) == 0 })
	}
	return all, nil
}

func compareLabels(a, b *typesv1.Labels) int {
	return slices.CompareFunc(a.Labels, b.Labels, func(a, b *typesv1.LabelPair) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Value, b.Value))
	})
}
