package query

import (
	"iter"
	"slices"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/folded"
)

const sampledKind = "sampled"

// merged is a profile by function names, which all formats but pprof are written from.
type merged struct {
	*Query
	event Event
	notes []string
	names []string
	// nodes is in preorder. If the query groups by labels, each label adds a level
	// above the frames, with nodes named LABEL=VALUE.
	nodes []placedNode
	// total covers the stacks in focus, and all covers the others too.
	total, all weight
}

func (c *collector) merged(q *Query, s *scope, maxBytes int64) (_ *merged, err error) {
	if c.buildTree(); c.bytes() > maxBytes {
		return nil, archive.TooManyStacks(maxBytes)
	}
	m := &merged{Query: q, event: s.Event, notes: s.notes()}
	t, self := c.tree, make([]weight, len(c.tree.nodes))
	if len(q.GroupBy) > 0 {
		t = newTree()
	}
	fits := true
	m.all, err = c.focused(q, func(key groupedNode, w *weight) {
		if t != c.tree {
			if fits = fits && c.bytes()+t.bytes() <= maxBytes; !fits {
				return
			}
			key.node = c.copyBelowGroup(t, key)
			self = append(self, make([]weight, max(len(t.nodes)-len(self), 0))...)
		}
		self[key.node].add(w)
		m.total.add(w)
	})
	if !fits {
		return nil, archive.TooManyStacks(maxBytes)
	}
	m.names, m.nodes = t.names, t.layOut(self[:min(len(self), len(t.nodes))])
	return m, err
}

// copyBelowGroup puts a stack into another tree, below a node for each label.
func (c *collector) copyBelowGroup(into *tree, key groupedNode) (at int32) {
	descend := func(name string, kind byte) {
		at = into.child(at, into.nameID(folded.Escape(name)))
		into.nodes[at].kind = kind
	}
	for i, value := range c.groups.values(key.group) {
		descend(c.groups.labels[i]+"="+value, kindGroup)
	}
	path := make([]int32, 0, 128)
	for id := key.node; id != 0; id = c.tree.nodes[id].parent {
		path = append(path, id)
	}
	for _, id := range slices.Backward(path) {
		descend(c.tree.names[c.tree.nodes[id].name], c.tree.nodes[id].kind)
	}
	return at
}

// stacks yields each node that has weight of its own, with the path to it, root first. The path is reused.
func (m *merged) stacks() iter.Seq2[*placedNode, []*placedNode] {
	return func(yield func(*placedNode, []*placedNode) bool) {
		var path []*placedNode
		for i := range m.nodes {
			n := &m.nodes[i]
			if path = append(path[:n.depth], n); !n.self.isZero() && !yield(n, path) {
				return
			}
		}
	}
}

// function is the weight of one name.
type function struct{ self, total weight }

// functions is indexed like the names. A stack counts once for a function, however often it holds it.
func (m *merged) functions() []function {
	functions, open := make([]function, len(m.names)), make([]int32, len(m.names))
	var path []int32
	for i := range m.nodes {
		n := &m.nodes[i]
		for _, name := range path[n.depth:] {
			open[name]--
		}
		path = append(path[:n.depth], n.name)
		functions[n.name].self.add(&n.self)
		if open[n.name]++; open[n.name] == 1 {
			functions[n.name].total.add(&n.total)
		}
	}
	return functions
}

// share returns a weight as a part of its side's total. That total ignores the focus, or growth would cancel out.
func (m *merged) share(w *weight, side int) float64 { return ratio(w[side].Value, m.all[side].Value) }

func ratio(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}
