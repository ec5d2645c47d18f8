package query

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// longRange is the range past which steps of an hour or more are served by roll-ups.
const longRange = 7 * day

// SeriesSet is the course over time of each group of a query.
type SeriesSet struct {
	Event Event
	Notes []string
	// Series has the largest total first.
	Series []Series
}

// Series is the course of one group.
type Series struct {
	// Values has the group's value of each label.
	Values []string
	// Points is in order, and leaves out the steps without rows.
	Points []Point
}

// Point is the total in the step that ends at a time, in milliseconds since 1970. For a gauge it is the average level.
type Point struct{ Time, Value int64 }

// Series returns points at From + n*step, up to and including To, for the first Limit groups of a query with both bounds.
// Each covers (time-step, time], so the first lies before the range. The step is whole milliseconds.
func (e *Engine) Series(ctx context.Context, q Query, step time.Duration) (*SeriesSet, error) {
	steps := grid{first: q.From.UnixMilli(), step: step.Milliseconds()}
	steps.count = (q.To.UnixMilli()-steps.first)/steps.step + 1
	byMinute := step < time.Hour || q.To.Sub(q.From) <= longRange
	q.From, q.To = time.UnixMilli(steps.time(-1)+1).UTC(), time.UnixMilli(steps.time(steps.count-1)+1).UTC()
	var table *seriesTable
	s, err := e.withEvent(ctx, &q, func(s *scope) error {
		request := e.request(s.narrow(q.Selection), archive.DetailFor(q.GroupBy...))
		request.ByMinute = byMinute
		return s.averagingIfNeeded(func(averaged bool) error {
			table = &seriesTable{grid: steps, groups: grouper{labels: q.GroupBy}, courses: map[int32]*course{}}
			return e.readGroupTimes(ctx, &q, request, step, averaged, func(partial *groupTimes) error {
				if err := s.admit(0, &partial.rowFacts); err != nil {
					return err
				}
				return table.add(partial, e.allow)
			})
		})
	})
	if err != nil {
		return nil, err
	}
	series, err := table.largest(q.Limit, e.allow)
	return &SeriesSet{s.Event, s.notes(), series}, err
}

func (e *Engine) readGroupTimes(ctx context.Context, q *Query, request archive.Request, step time.Duration, averaged bool, use func(*groupTimes) error) error {
	kind := fmt.Sprintf("series %q", q.GroupBy)
	newPartial := func() *groupTimes {
		return &groupTimes{rowFacts{averaged: averaged}, grouper{labels: q.GroupBy}, map[groupTime]int64{}}
	}
	if !averaged {
		request.From = request.From.Truncate(time.Minute) // The end of that minute may belong to the first step.
		return eachPartial(ctx, e, request, kind, func(scan scanFunc) (*groupTimes, error) {
			partial := newPartial()
			return partial, scan(func(group *archive.Group) error {
				return cmp.Or(partial.add(q.Selection, group), e.allow(partial.bytes()))
			})
		}, use)
	}
	if request.Detail == archive.NamesOnly { // Gauges are averaged as whole rows.
		request.Detail = archive.WholeRows
	}
	merge, err := e.pin(ctx, request)
	if err != nil {
		return err
	}
	merge.Start, merge.Step = request.From, step
	phase := fmt.Sprint(request.From.UnixMilli()%step.Milliseconds(), step)
	partial, err := cached(ctx, e.Cache, joinKeys(kind, phase, merge.key), func() (*groupTimes, error) {
		partial := newPartial()
		return partial, merge.run(ctx, e, partial.bytes, func(rows archive.Rows) error { return partial.add(q.Selection, rows) })
	})
	if err != nil {
		return err
	}
	return use(partial)
}

// groupTimes is the part of a [SeriesSet] that comes from one source, or from all sources of a gauge.
type groupTimes struct {
	rowFacts
	grouper grouper
	values  map[groupTime]int64
}

// groupTime is a group's rows of one time, in milliseconds since 1970.
type groupTime struct {
	time   int64
	group  int32
	hourly bool
}

func (p *groupTimes) bytes() int64 {
	const bytesPerTime = 48
	return p.rowFacts.bytes() + p.grouper.bytes + bytesPerTime*int64(len(p.values))
}

func (p *groupTimes) add(of Selection, rows archive.Rows) error {
	if err := p.rowFacts.add(of, rows); err != nil {
		return err
	}
	read, err := rows.Columns("time", "value")
	if err != nil {
		return err
	}
	groups, err := p.grouper.of(rows)
	if err != nil {
		return err
	}
	key := groupTime{hourly: rows.Hourly()}
	for row, micros := range read[0].Leaves[0].Int64s {
		if key.time = micros / 1000; groups != nil {
			key.group = groups[row]
		}
		p.values[key] = saturate.Add(p.values[key], read[1].Int64(row))
	}
	return nil
}

// grid is count points, a step apart. All is in milliseconds.
type grid struct{ first, step, count int64 }

func (g grid) time(point int64) int64 { return g.first + point*g.step }

// spread yields the points that a row falls on, each with its share of the value.
//
// Grafana divides a point by the step. If rows went whole to points 15 seconds apart, one busy core would read as four, and at
// 90 seconds as a sawtooth. So a row is cut into equal parts, the longest that fit evenly into both a step and a minute.
func (g grid) spread(at int64, length time.Duration, value int64) iter.Seq2[int64, int64] {
	part := greatestCommonDivisor(g.step, time.Minute.Milliseconds())
	parts := max(length.Milliseconds()/part, 1)
	firstParts := func(n int64) int64 { return value/parts*n + value%parts*n/parts }
	partsUpTo := func(point int64) int64 { return min(max(g.time(point)-at+part, 0)/part, parts) }
	return func(yield func(int64, int64) bool) {
		for point := max(at-g.first+g.step-1, 0) / g.step; point < g.count; point++ {
			before := partsUpTo(point - 1)
			if before == parts || !yield(point, firstParts(partsUpTo(point))-firstParts(before)) {
				return
			}
		}
	}
}

func greatestCommonDivisor(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// seriesTable adds up the points of each group.
type seriesTable struct {
	grid
	groups  grouper
	courses map[int32]*course
}

type course struct {
	group  int32
	values []int64
	filled []bool
	total  int64
}

func (t *seriesTable) bytes() int64 {
	const bytesPerStep = 9
	return t.groups.bytes + bytesPerStep*t.count*int64(len(t.courses))
}

func (t *seriesTable) add(partial *groupTimes, allow func(held int64) error) error {
	groups := t.groups.adopt(partial.grouper.groups)
	for key, value := range partial.values {
		length := time.Minute
		if partial.averaged { // A level is not divided.
			length = 0
		} else if key.hourly {
			length = time.Hour
		}
		group := groups[key.group]
		c := t.courses[group]
		for point, share := range t.spread(key.time, length, value) {
			if c == nil {
				c = &course{group: group, values: make([]int64, t.count), filled: make([]bool, t.count)}
				t.courses[group] = c
				if err := allow(t.bytes()); err != nil {
					return err
				}
			}
			c.values[point], c.filled[point], c.total = saturate.Add(c.values[point], share), true, saturate.Add(c.total, share)
		}
	}
	return nil
}

func (t *seriesTable) largest(limit int, allow func(held int64) error) (series []Series, _ error) {
	const bytesPerPoint = 192 // With the message that a server makes of it.
	var courses []*course
	labels := map[int32][]string{}
	for group, c := range t.courses {
		courses, labels[group] = append(courses, c), t.groups.values(group)
	}
	slices.SortFunc(courses, func(a, b *course) int {
		return cmp.Or(cmp.Compare(b.total, a.total), slices.Compare(labels[a.group], labels[b.group]))
	})
	held := t.bytes()
	for _, c := range limited(courses, limit) {
		var points []Point
		for point, value := range c.values {
			if c.filled[point] {
				points = append(points, Point{t.time(int64(point)), value})
			}
		}
		held += bytesPerPoint * int64(len(points))
		if err := allow(held); err != nil {
			return nil, err
		}
		series = append(series, Series{labels[c.group], points})
	}
	return series, nil
}
