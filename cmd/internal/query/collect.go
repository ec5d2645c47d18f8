package query

import (
	"context"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// collector adds up rows by stack, and by group if the query has any.
//
// It knows stacks by their stack_id, so it reads their text only from the row
// groups that bring a new one, and never reads a list.
type collector struct {
	tree   *tree
	places map[int64]int32
	stacks []collectedStack
	groups grouper
	// grouped is used instead of the stacks' own weights if there are labels to group by.
	grouped map[groupedNode]*weight
	// stackless puts all rows on one stack, for those who want only the groups' totals.
	stackless bool
}

type collectedStack struct {
	node   int32
	weight weight
}

type groupedNode struct{ group, node int32 }

func newCollector(groupBy []string, stackless bool) *collector {
	return &collector{tree: newTree(), places: map[int64]int32{}, groups: grouper{labels: groupBy}, grouped: map[groupedNode]*weight{}, stackless: stackless}
}

func (e *Engine) collect(ctx context.Context, q *Query, stackless bool) (*collector, *scope, error) {
	var c *collector
	s, err := e.withEvent(ctx, q, func(s *scope) error {
		c = newCollector(q.GroupBy, stackless)
		return e.merge(ctx, q, s, c.detail(), c.bytes, c.add)
	})
	if err == nil {
		err = e.needBase(ctx, q, s)
	}
	if err == nil {
		err = e.checkGroups(ctx, q, s, c.groups.met)
	}
	return c, s, err
}

func (c *collector) detail() archive.Detail {
	if c.stackless {
		return archive.DetailFor(c.groups.labels...)
	}
	return archive.NamesOnly
}

func (c *collector) bytes() int64 {
	const bytesPerStack, bytesPerGrouped = 160, 128
	return c.tree.bytes() + c.groups.bytes + bytesPerStack*int64(len(c.stacks)) + bytesPerGrouped*int64(len(c.grouped))
}

func (c *collector) add(side int, rows archive.Rows) error {
	read, err := rows.Columns("samples", "value")
	if err != nil {
		return err
	}
	samples, values := read[0].Leaves[0].Int64s, read[1].Leaves[0].Int64s
	groups, err := c.groups.of(rows)
	if err != nil {
		return err
	}
	return c.eachRun(rows, func(stack *collectedStack, start, end int) {
		into := &stack.weight
		for row := start; row < end; row++ {
			if groups != nil && (row == start || groups[row] != groups[row-1]) {
				into = c.groupWeight(groupedNode{groups[row], stack.node})
			}
			into[side].Add(aggregate.Counts{Samples: samples[row], Value: values[row]})
		}
	})
}

func (c *collector) groupWeight(key groupedNode) *weight {
	w := c.grouped[key]
	if w == nil {
		w = new(weight)
		c.grouped[key] = w
	}
	return w
}

// eachRun visits each run of rows that have one stack.
func (c *collector) eachRun(rows archive.Rows, visit func(stack *collectedStack, start, end int)) error {
	if c.stackless {
		visit(new(collectedStack), 0, rows.Len())
		return nil
	}
	read, err := rows.Columns("stack_id")
	if err != nil {
		return err
	}
	ids := read[0].Leaves[0].Int64s
	var texts []columns.Column
	for start, end := 0, 0; start < len(ids); start = end {
		for end < len(ids) && ids[end] == ids[start] {
			end++
		}
		place, known := c.places[ids[start]]
		if !known {
			if texts == nil {
				if texts, err = rows.Columns("folded", "frame_kinds"); err != nil {
					return err
				}
			}
			place = int32(len(c.stacks))
			c.places[ids[start]] = place
			c.stacks = append(c.stacks, collectedStack{node: c.tree.insert(texts[0].Text(start), texts[1].Text(start))})
		}
		visit(&c.stacks[place], start, end)
	}
	return nil
}

// focused visits what was collected and is in focus, and returns the total of all, in focus or not.
func (c *collector) focused(q *Query, visit func(groupedNode, *weight)) (all weight, _ error) {
	var holds []bool
	if q.focuses() {
		holds = c.tree.holding(q.inFocus)
		if !slices.Contains(holds, true) {
			return all, explainFocus(q, c.tree.names)
		}
	}
	consider := func(key groupedNode, w *weight) {
		if all.add(w); !w.isZero() && (holds == nil || holds[key.node]) {
			visit(key, w)
		}
	}
	for i := range c.stacks {
		consider(groupedNode{0, c.stacks[i].node}, &c.stacks[i].weight)
	}
	for key, w := range c.grouped {
		consider(key, w)
	}
	return all, nil
}
