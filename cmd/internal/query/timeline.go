package query

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

const (
	gaugeKind = "gauge"
	maxSteps  = 200
)

// Timeline is the total of a selection, or of the part of it in focus, in each step of time. For a gauge it is the average level.
type Timeline struct {
	Totals
	// From and To are the query's bounds, which may lie inside the first and the last step.
	From        time.Time `json:"from,omitzero"`
	To          time.Time `json:"to,omitzero"`
	Start       time.Time `json:"start,omitzero"`
	StepSeconds int64     `json:"step_seconds"`
	Values      []int64   `json:"values"`
}

// Timeline covers a query's range. Where that is open, it covers the rows.
func (e *Engine) Timeline(ctx context.Context, q Query) (*Timeline, error) {
	q.Base, q.GroupBy = nil, nil
	result := &Timeline{From: q.From, To: q.To, StepSeconds: 60, Values: []int64{}}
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
	rows, err := e.extentOf(ctx, request)
	// A short capture that has been rolled up would look an hour long.
	if short := rows.End.Sub(rows.First) <= 3*time.Hour; err == nil && short && !rows.First.IsZero() {
		request.ByMinute = true
		rows, err = e.extentOf(ctx, request)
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

func (e *Engine) extentOf(ctx context.Context, request archive.Request) (all extent, _ error) {
	err := eachPartial(ctx, e, request, "extent", func(scan scanFunc) (x extent, _ error) {
		err := scan(x.add)
		return x, err
	}, func(x extent) error {
		all.merge(x)
		return nil
	})
	return all, err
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
	request := e.request(s.narrow(q.Selection), archive.TotalsOnly)
	request.ByMinute = step < time.Hour
	var focus *stacksInFocus
	kind, anyInFocus := "timeline "+q.focusKey(), false
	if q.focuses() {
		stacks, err := e.readStacks(ctx, q)
		if err != nil {
			return false, err
		}
		defer stacks.close()
		request.Detail, focus = stacks.detail, &stacksInFocus{query: q, stacks: stacks}
		kind += stacks.naming()
	}
	use := func(partial *timeSums) error {
		hourly, anyInFocus = hourly || partial.hourly, anyInFocus || len(partial.values) > 0
		for at, value := range partial.values {
			if i := (at - start) / width; at >= start && i < int64(len(t.Values)) { // Rows may have come since the range was closed.
				t.Values[i] = saturate.Add(t.Values[i], value)
			}
		}
		return s.admit(0, &partial.rowFacts)
	}
	err := s.averagingIfNeeded(func(averaged bool) error {
		t.Values = make([]int64, (to.UnixMicro()-start+width-1)/width)
		if !averaged {
			return eachPartial(ctx, e, request, kind, func(scan scanFunc) (*timeSums, error) {
				partial := &timeSums{values: map[int64]int64{}}
				return partial, scan(func(group *archive.Group) error {
					return cmp.Or(partial.add(ctx, q, focus, group), e.allow(focus.held()))
				})
			}, use)
		}
		if focus != nil {
			request.Detail = archive.WholeRows
		}
		merge, err := e.pin(ctx, request)
		if err != nil {
			return err
		}
		merge.Start, merge.Step = t.Start, step
		partial, err := cached(ctx, e.Cache, joinKeys(kind, fmt.Sprint(start%width, width), merge.key), func() (*timeSums, error) {
			partial := &timeSums{rowFacts{averaged: true}, map[int64]int64{}}
			return partial, merge.run(ctx, e, focus.held, func(rows archive.Rows) error { return partial.add(ctx, q, focus, rows) })
		})
		if err != nil {
			return err
		}
		return use(partial)
	})
	if err == nil && s.found[0] && !anyInFocus {
		t.Values = []int64{}
		var c *collector
		if c, _, err = e.collect(ctx, q, false); err == nil {
			c.buildTree()
			err = explainFocus(q, c.tree.names)
		}
	}
	return hourly, err
}

// timeSums is the part of a timeline that comes from one source, or from all sources of a gauge.
type timeSums struct {
	rowFacts
	// values is keyed by microseconds since 1970. It has the time of each row in focus.
	values map[int64]int64
}

func (p *timeSums) bytes() int64 {
	const bytesPerTime = 40
	return p.rowFacts.bytes() + bytesPerTime*int64(len(p.values))
}

func (p *timeSums) add(ctx context.Context, q *Query, focus *stacksInFocus, rows archive.Rows) error {
	if err := p.rowFacts.add(q.Selection, rows); err != nil {
		return err
	}
	read, err := rows.Columns("time", "value")
	var inFocus []bool
	if err == nil && focus != nil {
		inFocus, err = focus.of(ctx, rows)
	}
	if err != nil {
		return err
	}
	for row, at := range read[0].Leaves[0].Int64s {
		if inFocus == nil || inFocus[row] {
			p.values[at] = saturate.Add(p.values[at], read[1].Int64(row))
		}
	}
	return nil
}

// stacksInFocus is [tree.holding] for a table that is still growing. It is safe for concurrent use.
type stacksInFocus struct {
	query        *Query
	stacks       *stackReader
	mutex        sync.Mutex
	names, nodes []bool
}

func (f *stacksInFocus) held() int64 {
	if f == nil {
		return 0
	}
	return f.stacks.added.Load()
}

// of tells for each row whether it is in focus.
func (f *stacksInFocus) of(ctx context.Context, rows archive.Rows) ([]bool, error) {
	numbers, err := f.stacks.numbersOf(ctx, rows)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	t, stacks := f.stacks.snapshot()
	for _, name := range t.names[len(f.names):] {
		f.names = append(f.names, f.query.inFocus(name))
	}
	for id := len(f.nodes); id < len(t.nodes); id++ {
		f.nodes = append(f.nodes, id > 0 && (f.nodes[t.nodes[id].parent] || f.names[t.nodes[id].name]))
	}
	inFocus := make([]bool, len(numbers))
	for row, number := range numbers {
		inFocus[row] = f.nodes[stacks[number].node]
	}
	return inFocus, err
}
