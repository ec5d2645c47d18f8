package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Function is the neighbourhood of one function. A stack counts once for each entry, however often it recurses.
type Function struct {
	Totals
	Name    string      `json:"name"`
	Self    int64       `json:"self"`
	Callers []Neighbour `json:"callers"`
	Callees []Neighbour `json:"callees"`
	Places  []Place     `json:"places"`
}

// Neighbour is a direct caller or callee.
type Neighbour struct {
	Name  string `json:"name"`
	Value int64  `json:"value"`
}

// Place is a line of the function's source.
type Place struct {
	sourceLine
	Self  int64 `json:"self"`
	Total int64 `json:"total"`
}

type sourceLine struct {
	Binary    string `json:"binary"`
	File      string `json:"file"`
	Line      int32  `json:"line"`
	StartLine int32  `json:"start_line"`
}

// Function describes the named function within a query's selection and focus.
func (e *Engine) Function(ctx context.Context, q Query, name string) (*Function, error) {
	if name == "" {
		return nil, &ParameterError{"name", errors.New("give the name of a function")}
	}
	q.inspect(name)
	q.Base, q.GroupBy = nil, nil
	result := &Function{Name: name, Callers: []Neighbour{}, Callees: []Neighbour{}, Places: []Place{}}
	c, s, err := e.collect(ctx, &q, false)
	if err != nil {
		return result, result.explain(err)
	}
	m, err := c.merged(&q, s, e.maxBytes())
	if err != nil {
		return result, result.explain(err)
	}
	id := int32(slices.Index(m.names, name))
	result.Totals, result.Self = m.totals(s), m.functions()[id].self[0].Value
	result.Callers = m.neighbours(func(caller, callee int32) (int32, bool) { return caller, callee == id })
	result.Callees = m.neighbours(func(caller, callee int32) (int32, bool) { return callee, caller == id })

	finder := placeFinder{name: name, places: map[sourceLine]*function{}}
	if err := e.eachStackInFocus(ctx, &q, c, s, []string{"stack", "binaries", "files", "lines", "start_lines"}, finder.add); err != nil {
		return nil, err
	}
	result.Places = finder.sorted()
	return result, nil
}

// neighbours sums the calls that pick accepts, by the name that it returns.
func (m *merged) neighbours(pick func(caller, callee int32) (int32, bool)) []Neighbour {
	totals, open := map[int32]aggregate.Counts{}, map[int32]int{}
	type step struct{ name, neighbour int32 }
	var path []step
	for i := range m.nodes {
		n := &m.nodes[i]
		for _, left := range path[n.depth:] {
			if left.neighbour >= 0 {
				open[left.neighbour]--
			}
		}
		if path = append(path[:n.depth], step{n.name, -1}); n.depth == 0 {
			continue
		}
		if neighbour, picked := pick(path[n.depth-1].name, n.name); picked {
			path[n.depth].neighbour = neighbour
			if open[neighbour]++; open[neighbour] == 1 {
				total := totals[neighbour]
				total.Add(n.total[0])
				totals[neighbour] = total
			}
		}
	}
	neighbours := []Neighbour{}
	for name, total := range totals {
		neighbours = append(neighbours, Neighbour{m.names[name], total.Value})
	}
	slices.SortFunc(neighbours, func(a, b Neighbour) int { return cmp.Or(cmp.Compare(b.Value, a.Value), cmp.Compare(a.Name, b.Name)) })
	return neighbours
}

// placeFinder adds up the lines of a function.
type placeFinder struct {
	name   string
	places map[sourceLine]*function
}

func (f *placeFinder) add(lists []columns.Column, row int, counts aggregate.Counts) error {
	w := &weight{counts}
	var counted []*function
	leaf, end := lists[0].Span(row)
	for i := leaf; i < end; i++ {
		if lists[0].Text(i) != f.name {
			continue
		}
		line := sourceLine{lists[1].Text(i), lists[2].Text(i), lists[3].Int32(i), lists[4].Int32(i)}
		place := f.places[line]
		if place == nil {
			place, line.Binary, line.File = new(function), strings.Clone(line.Binary), strings.Clone(line.File)
			f.places[line] = place
		}
		if i == leaf {
			place.self.add(w)
		}
		if !slices.Contains(counted, place) {
			counted = append(counted, place)
			place.total.add(w)
		}
	}
	return nil
}

func (f *placeFinder) sorted() []Place {
	places := []Place{}
	for line, place := range f.places {
		places = append(places, Place{line, place.self[0].Value, place.total[0].Value})
	}
	slices.SortFunc(places, func(a, b Place) int {
		return cmp.Or(
			cmp.Compare(b.Total, a.Total),
			cmp.Compare(a.Binary, b.Binary), cmp.Compare(a.File, b.File),
			cmp.Compare(a.Line, b.Line), cmp.Compare(a.StartLine, b.StartLine),
		)
	})
	return places
}
