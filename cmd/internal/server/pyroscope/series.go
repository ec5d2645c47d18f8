package pyroscope

import (
	"context"
	"math"
	"time"

	"connectrpc.com/connect"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

// maxSteps is more than a year in steps of a minute.
const maxSteps = 1_000_000

func (q *querier) SelectSeries(ctx context.Context, request *connect.Request[querierv1.SelectSeriesRequest]) (*connect.Response[querierv1.SelectSeriesResponse], error) {
	asked := request.Msg
	if asked.StackTraceSelector.SizeVT() > 0 {
		return nil, unsupported("a series cannot be narrowed by stack_trace_selector; leave it out")
	}
	of, err := parseSelection(asked)
	if err != nil {
		return nil, err
	}
	step, err := parseStep(asked.Step, of.Selection)
	if err != nil {
		return nil, err
	}
	names, err := parseLabelNames(asked.GroupBy)
	if err != nil {
		return nil, err
	}
	grouped := query.Exactly(of.profileType.event(), of.Selection)
	grouped.GroupBy, grouped.Limit = names.stored(), int(min(asked.GetLimit(), math.MaxInt32))
	response := connect.NewResponse(new(querierv1.SelectSeriesResponse))
	found, err := q.engine.Series(ctx, *grouped, step)
	switch {
	case isEmpty(err):
		return response, nil
	case err != nil:
		return nil, err
	case asked.GetAggregation() != typesv1.TimeSeriesAggregationType_TIME_SERIES_AGGREGATION_TYPE_SUM && !found.Event.IsGauge():
		return nil, unsupported("%.200q can only be added up, since the store does not keep uploads apart; leave aggregation out", found.Event.Name)
	}
	for _, series := range found.Series {
		points := make([]*typesv1.Point, len(series.Points))
		for i, point := range series.Points {
			points[i] = &typesv1.Point{Timestamp: point.Time, Value: float64(point.Value)}
		}
		response.Msg.Series = append(response.Msg.Series, &typesv1.Series{Labels: names.pairs(of.profileType, series.Values), Points: points})
	}
	return response, nil
}

func parseStep(seconds float64, of query.Selection) (time.Duration, error) {
	if of.From.IsZero() || of.To.IsZero() {
		return 0, invalid("a series needs start and end, in milliseconds since 1970")
	}
	milliseconds := math.Round(seconds * 1000)
	if math.IsNaN(milliseconds) || milliseconds < 1 || milliseconds > endOfTime {
		return 0, invalid("the step %g is not a number of seconds, from 0.001 up", seconds)
	}
	step := time.Duration(milliseconds) * time.Millisecond
	if steps := of.To.Sub(of.From) / step; steps > maxSteps {
		return 0, invalid("the range has %d steps, limit %d; choose a longer step", int64(steps), maxSteps)
	}
	return step, nil
}
