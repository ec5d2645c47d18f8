package query

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sort"
)

// Totals heads each answer for the page. Values of the base are not normalized.
type Totals struct {
	Event     string `json:"event"`
	Unit      string `json:"unit"`
	Kind      string `json:"kind,omitempty"`
	Total     int64  `json:"total"`
	Samples   int64  `json:"samples"`
	BaseTotal *int64 `json:"base_total,omitempty"`
	// UnfocusedTotal and BaseUnfocusedTotal include the stacks that are out of focus. Shares are of these.
	UnfocusedTotal     int64    `json:"unfocused_total"`
	BaseUnfocusedTotal *int64   `json:"base_unfocused_total,omitempty"`
	Notes              []string `json:"notes,omitempty"`
	// Empty says why nothing matches.
	Empty string `json:"empty,omitempty"`
}

// explain turns an [*EmptyError] into the Empty field, since the page shows "nothing matches" as an answer.
// It returns any other error.
func (t *Totals) explain(err error) error {
	if empty, ok := errors.AsType[*EmptyError](err); ok {
		t.Empty, err = empty.Reason, nil
	}
	return err
}

func (m *merged) totals(s *scope) Totals {
	return Totals{
		Event: s.Name, Unit: s.Unit, Kind: s.Kind, Total: m.total[0].Value, Samples: m.total[0].Samples, BaseTotal: m.ifComparing(m.total[1].Value),
		UnfocusedTotal: m.all[0].Value, BaseUnfocusedTotal: m.ifComparing(m.all[1].Value), Notes: s.notes(),
	}
}

func (m *merged) ifComparing(value int64) *int64 {
	if m.Base == nil {
		return nil
	}
	return &value
}

// Flame is a call tree in columns.
type Flame struct {
	Totals
	Names []string `json:"names"`
	// Nodes is in preorder, with children by name. The outermost frames have depth 0.
	Nodes struct {
		Name  []int32 `json:"name"`
		Depth []int32 `json:"depth"`
		Kind  string  `json:"kind"`
		weightColumns
	} `json:"nodes"`
	// Functions is indexed like Names. It covers the nodes that were left out too.
	Functions weightColumns `json:"functions"`
	// LeftOut counts the nodes past the limit.
	LeftOut int `json:"left_out"`
}

type weightColumns struct {
	Self      []int64 `json:"self"`
	Total     []int64 `json:"total"`
	BaseSelf  []int64 `json:"base_self,omitzero"`
	BaseTotal []int64 `json:"base_total,omitzero"`
}

func (c *weightColumns) add(self, total *weight, comparing bool) {
	c.Self, c.Total = append(c.Self, self[0].Value), append(c.Total, total[0].Value)
	if comparing {
		c.BaseSelf, c.BaseTotal = append(c.BaseSelf, self[1].Value), append(c.BaseTotal, total[1].Value)
	}
}

// Flame returns the call tree of a query, without its lightest nodes if it has more than maxNodes.
func (e *Engine) Flame(ctx context.Context, q *Query, maxNodes int) (*Flame, error) {
	var m *merged
	c, s, err := e.collect(ctx, q, false)
	if err == nil {
		m, err = c.merged(q, s, e.maxBytes())
	}
	if err != nil {
		flame := newFlame()
		return flame, flame.explain(err)
	}
	return m.flame(s, maxNodes), nil
}

// FlameJSON is [Engine.Flame] as an answer that [Engine.Gzipped] can keep.
func (e *Engine) FlameJSON(ctx context.Context, q *Query, maxNodes int) (*Answer, error) {
	c, s, err := e.collect(ctx, q, false)
	if err == nil && q.focuses() { // A focus that finds nothing is explained in words that name the selection, and so is not cached.
		_, err = c.focused(q, func(groupedNode, *weight) {})
	}
	if err != nil {
		flame := newFlame()
		return &Answer{write: flame.write}, flame.explain(err)
	}
	return &Answer{key: c.answerKey(q, s, fmt.Sprint("flame ", maxNodes)), layOut: func() (writeFunc, error) {
		m, err := c.merged(q, s, e.maxBytes())
		if err != nil {
			return nil, err
		}
		return m.flame(s, maxNodes).write, nil
	}}, nil
}

func newFlame() *Flame {
	none := weightColumns{Self: []int64{}, Total: []int64{}}
	flame := &Flame{Names: []string{}, Functions: none}
	flame.Nodes.Name, flame.Nodes.Depth, flame.Nodes.weightColumns = []int32{}, []int32{}, none
	return flame
}

func (f *Flame) write(w *bufio.Writer) error { return json.NewEncoder(w).Encode(f) }

func (m *merged) flame(s *scope, maxNodes int) *Flame {
	flame := newFlame()
	flame.Totals = m.totals(s)
	// Names are numbered by first use, so that equal profiles give equal answers.
	functions, numbers := m.functions(), make([]int32, len(m.names))
	for i := range m.nodes {
		if name := m.nodes[i].name; numbers[name] == 0 {
			flame.Names = append(flame.Names, m.names[name])
			numbers[name] = int32(len(flame.Names))
			flame.Functions.add(&functions[name].self, &functions[name].total, m.Base != nil)
		}
	}
	var kinds []byte
	for _, i := range m.heaviest(maxNodes) {
		n := &m.nodes[i]
		flame.Nodes.Name, flame.Nodes.Depth, kinds = append(flame.Nodes.Name, numbers[n.name]-1), append(flame.Nodes.Depth, n.depth), append(kinds, n.kind)
		flame.Nodes.add(&n.self, &n.total, m.Base != nil)
	}
	flame.Nodes.Kind, flame.LeftOut = string(kinds), len(m.nodes)-len(kinds)
	return flame
}

// heaviest returns the places of at most limit nodes, in order. The parent of each is among them.
func (m *merged) heaviest(limit int) []int32 {
	places := make([]int32, len(m.nodes))
	for i := range places {
		places[i] = int32(i)
	}
	if len(places) <= limit {
		return places
	}
	// No node ranks above its parent, even where values are negative, and a tie goes to the earlier one.
	ranks, path := make([]float64, len(m.nodes)), []float64(nil)
	for i := range m.nodes {
		n := &m.nodes[i]
		if ranks[i] = max(m.share(&n.total, 0), m.share(&n.total, 1)); n.depth > 0 {
			ranks[i] = min(ranks[i], path[n.depth-1])
		}
		path = append(path[:n.depth], ranks[i])
	}
	highest := slices.Clone(ranks)
	slices.Sort(highest)
	highest = highest[len(highest)-limit:]
	ties := sort.Search(limit, func(i int) bool { return highest[i] > highest[0] })
	places = places[:0]
	for i, rank := range ranks {
		if rank == highest[0] {
			ties--
		}
		if rank > highest[0] || rank == highest[0] && ties >= 0 {
			places = append(places, int32(i))
		}
	}
	return places
}
