package query

import (
	"context"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// Span returns when the first row of a selection begins and the last ends, to the minute wherever the store still has minutes.
// Both are zero if there is no row.
func (e *Engine) Span(ctx context.Context, of Selection) (first, end time.Time, _ error) {
	request := e.request(of, archive.TotalsOnly)
	rough, err := e.extentOf(ctx, request)
	if err != nil || rough.First.IsZero() {
		return first, end, err
	}
	// Roll-ups have found the outermost hours cheaply.
	var exact extent
	for _, from := range []time.Time{rough.First, rough.Last} {
		request.ByMinute, request.From, request.To = true, from, from.Add(time.Hour)
		if !of.To.IsZero() && of.To.Before(request.To) {
			request.To = of.To
		}
		edge, err := e.extentOf(ctx, request)
		if err != nil {
			return first, end, err
		}
		exact.merge(edge)
	}
	return exact.First, exact.End, nil
}
