package query

import (
	"context"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// stackVisitor gets the lists of one stack, at a row, and the counts of all rows that have it.
type stackVisitor func(lists []columns.Column, row int, counts aggregate.Counts) error

// eachStackInFocus reads the named lists of each collected stack that is in focus, once. The collector must have its tree.
func (e *Engine) eachStackInFocus(ctx context.Context, q *Query, c *collector, s *scope, names []string, visit stackVisitor) error {
	holds, wanted := q.holding(c.tree), map[int64]aggregate.Counts{}
	_, stacks := c.stacks.snapshot()
	for i := range c.sums {
		if sum := &c.sums[i]; holds[sum.node] {
			wanted[stacks[sum.stack].id] = sum.weight[0]
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	return unlessSeenEnough(archive.ScanGroups(ctx, e.Store, e.request(s.narrow(q.Selection), archive.WholeRows), func(group *archive.Group) error {
		ids, err := group.Columns("stack_id")
		if err != nil {
			return err
		}
		var lists []columns.Column
		for row, id := range ids[0].Leaves[0].Int64s {
			counts, found := wanted[id]
			if !found {
				continue
			}
			if lists == nil {
				if lists, err = group.Columns(names...); err != nil {
					return err
				}
			}
			if err := visit(lists, row, counts); err != nil {
				return err
			}
			if delete(wanted, id); len(wanted) == 0 {
				return errSeenEnough
			}
		}
		return nil
	}))
}
