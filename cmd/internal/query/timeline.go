package query

import (
	"context"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
)

const (
	gaugeKind = "gauge"
	maxSteps  = 200
)

// Timeline is the total of a selection, or of the part of it in focus, in each step of time. For a gauge it is the average level.
type Timeline struct {
	Totals
	Start       time.Time `json:"start,omitzero"`
	StepSeconds int64     `json:"step_seconds"`
	Values      []int64   `json:"values"`
}

// Timeline covers a query's range. Where that is open, it covers the rows.
func (e *Engine) Timeline(ctx context.Context, q Query) (*Timeline, error) {
	q.Base = nil
	result := &Timeline{StepSeconds: 60, Values: []int64{}}
	s, err := e.withEvent(ctx, &q, func(s *scope) error {
		from, to, err := e.bounds(ctx, e.request(s.narrow(q.Selection), archive.TotalsOnly))
		if err != nil || !from.Before(to) {
			return err
		}
		step := stepFor(to.Sub(from))
		hourly, err := e.fillTimeline(ctx, s, &q, result, from, to, step)
		if err == nil && hourly && step < time.Hour {
			_, err = e.fillTimeline(ctx, s, &q, result, from, to, time.Hour)
		}
		return err
	})
	result.Event, result.Unit = s.Name, s.Unit
	return result, result.explain(err)
}

// bounds closes an open range at the first and last row.
func (e *Engine) bounds(ctx context.Context, request archive.Request) (from, to time.Time, err error) {
	if !request.From.IsZero() && !request.To.IsZero() {
		return request.From, request.To, nil
	}
	var rows extent
	err = archive.ScanGroups(ctx, e.Store, request, rows.add)
	// A short capture that has been rolled up would look an hour long.
	if short := rows.End.Sub(rows.First) <= 3*time.Hour; err == nil && short && !rows.First.IsZero() {
		request.ByMinute, rows = true, extent{}
		err = archive.ScanGroups(ctx, e.Store, request, rows.add)
	}
	if rows.First.IsZero() {
		return from, to, err
	}
	if from, to = request.From, request.To; from.IsZero() {
		from = rows.First
	}
	if to.IsZero() {
		to = rows.End
	}
	return from, to, err
}

// stepFor returns a round step. From two days on it is whole hours, which roll-ups can serve.
func stepFor(span time.Duration) time.Duration {
	for _, minutes := range []time.Duration{1, 2, 5, 10, 15, 60, 120, 180, 360, 720} {
		if span <= maxSteps*minutes*time.Minute {
			return minutes * time.Minute
		}
	}
	return (span/maxSteps/day + 1) * day
}

// fillTimeline reports whether it met rows that span an hour.
func (e *Engine) fillTimeline(ctx context.Context, s *scope, q *Query, t *Timeline, from, to time.Time, step time.Duration) (hourly bool, _ error) {
	t.Start, t.StepSeconds = from.Truncate(min(step, day)), int64(step/time.Second)
	start, width := t.Start.UnixMicro(), step.Microseconds()
	sums := make([]aggregate.Counts, (to.UnixMicro()-start+width-1)/width)
	c, focus := newCollector(nil, !q.focuses()), nodesInFocus{query: q}
	merge := archive.Merge{Request: e.request(s.narrow(q.Selection), c.detail()), MaxBytes: e.maxBytes(), Held: c.bytes, Start: t.Start, Step: step}
	merge.From, merge.To, merge.ByMinute = from, to, step < time.Hour
	err := merge.Run(ctx, e.Store, func(rows archive.Rows) error {
		read, err := rows.Columns("time", "value")
		if err != nil {
			return err
		}
		if err := s.admit(0, q.Selection, rows); err != nil {
			return err
		}
		hourly = hourly || rows.Hourly()
		times := read[0].Leaves[0].Int64s
		return c.eachRun(rows, func(stack *collectedStack, first, end int) {
			if !c.stackless && !focus.holds(c.tree, stack.node) {
				return
			}
			for row := first; row < end; row++ {
				sums[(times[row]-start)/width].Add(aggregate.Counts{Value: read[1].Int64(row)})
			}
		})
	})
	if err == nil && s.found[0] && q.focuses() && !slices.Contains(focus.names, true) {
		return hourly, explainFocus(q, c.tree.names)
	}
	t.Values = make([]int64, len(sums))
	for i, sum := range sums {
		t.Values[i] = sum.Value
	}
	return hourly, err
}

// nodesInFocus is [tree.holding] for a tree that is still growing.
type nodesInFocus struct {
	query        *Query
	names, nodes []bool
}

func (f *nodesInFocus) holds(t *tree, node int32) bool {
	for _, name := range t.names[len(f.names):] {
		f.names = append(f.names, f.query.inFocus(name))
	}
	for id := len(f.nodes); id < len(t.nodes); id++ {
		f.nodes = append(f.nodes, id > 0 && (f.nodes[t.nodes[id].parent] || f.names[t.nodes[id].name]))
	}
	return f.nodes[node]
}
