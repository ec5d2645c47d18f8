package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// Breakdown says how a profile, or the part of it in focus, divides among the values of a label.
type Breakdown struct {
	Totals
	// Groups has the largest first.
	Groups []GroupTotal `json:"groups"`
}

// GroupTotal is one value of a label. An absent label has the empty value.
type GroupTotal struct {
	Value     string `json:"value"`
	Total     int64  `json:"total"`
	BaseTotal *int64 `json:"base_total,omitempty"`
}

type groupRow struct {
	values []string
	weight weight
}

// groupRows returns the total of each group, largest first, and a profile without nodes.
func (e *Engine) groupRows(ctx context.Context, q *Query) (rows []groupRow, _ *merged, _ *scope, _ error) {
	c, s, err := e.collect(ctx, q, !q.focuses())
	if err != nil {
		return nil, nil, s, err
	}
	m, totals := &merged{Query: q, event: s.Event, notes: s.notes()}, make([]weight, len(c.groups.groups))
	m.all, err = c.focused(q, func(key groupedNode, w *weight) {
		totals[key.group].add(w)
		m.total.add(w)
	})
	for id, total := range totals {
		if !total.isZero() {
			rows = append(rows, groupRow{c.groups.values(int32(id)), total})
		}
	}
	slices.SortFunc(rows, func(a, b groupRow) int {
		return cmp.Or(cmp.Compare(b.weight[0].Value, a.weight[0].Value), cmp.Compare(b.weight[1].Value, a.weight[1].Value), slices.Compare(a.values, b.values))
	})
	return rows, m, s, err
}

// Breakdown groups a query by one label. If a function is named, only the stacks that hold it count.
func (e *Engine) Breakdown(ctx context.Context, q Query, label, function string) (*Breakdown, error) {
	if label == "" {
		return nil, &ParameterError{"by", errors.New("give the name of a label")}
	}
	q.inspect(function)
	q.GroupBy = []string{label}
	rows, m, s, err := e.groupRows(ctx, &q)
	result := &Breakdown{Groups: []GroupTotal{}}
	if err != nil {
		return result, result.explain(err)
	}
	result.Totals = m.totals(s)
	for _, row := range rows {
		result.Groups = append(result.Groups, GroupTotal{row.values[0], row.weight[0].Value, m.ifComparing(row.weight[1].Value)})
	}
	return result, nil
}
