package pyroscope

import (
	"encoding/binary"
	"slices"
	"strings"

	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// The names that clients know.
const (
	rootName  = "total"
	otherName = "other"
)

// The sides of a tree. One that compares nothing has only the left.
const (
	left = iota
	right
)

// node is a function at one place in a call tree.
type node struct {
	name        string
	self, total [2]int64
	// children is ordered by name, until the tree is pruned.
	children []*node
}

// newTree takes the stacks that begin with callSite. A graph has no room for a negative value, so those count as zero.
func newTree(flame *query.Flame, side int, callSite []string) *node {
	path := []*node{{name: rootName}}
	for i, depth := range flame.Nodes.Depth {
		name := flame.Names[flame.Nodes.Name[i]]
		if int(depth) >= len(path) { // Its caller was left out.
			continue
		}
		if path = path[:depth+1]; int(depth) < len(callSite) && name != callSite[depth] {
			continue
		}
		n := &node{name: name}
		if int(depth)+1 >= len(callSite) {
			n.self[side] = max(flame.Nodes.Self[i], 0)
		}
		path[depth].children, path = append(path[depth].children, n), append(path, n)
	}
	path[0].addUp()
	return path[0]
}

// addUp sets the totals, and drops the nodes that have none.
func (n *node) addUp() {
	n.total = n.self
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		child.addUp()
		n.total = plus(n.total, child.total)
		return child.total == [2]int64{}
	})
}

func plus(a, b [2]int64) [2]int64 {
	return [2]int64{saturate.Add(a[left], b[left]), saturate.Add(a[right], b[right])}
}

// absorb adds another tree, and takes over its nodes.
func (n *node) absorb(other *node) {
	n.self, n.total = plus(n.self, other.self), plus(n.total, other.total)
	own := n.children
	for _, child := range other.children {
		if i, found := slices.BinarySearchFunc(own, child, byName); found {
			own[i].absorb(child)
		} else {
			n.children = append(n.children, child)
		}
	}
	slices.SortFunc(n.children, byName)
}

func byName(a, b *node) int { return strings.Compare(a.name, b.name) }

// walk visits a node before its children, which the visit may change.
func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.walk(visit)
	}
}

// prune keeps the heaviest nodes, the root among them. What each loses becomes its last child, "other".
// Nodes are weighed by their share of a side, so that a small side keeps its shape.
func (n *node) prune(maxNodes int) {
	weigh := func(of *node) float64 {
		share := func(side int) float64 { return float64(of.total[side]) / float64(max(n.total[side], 1)) }
		return max(share(left), share(right))
	}
	var weights []float64
	n.walk(func(each *node) { weights = append(weights, weigh(each)) })
	keeps := heaviest(weights[1:], maxNodes-1)
	n.walk(func(parent *node) {
		var lost [2]int64
		parent.children = slices.DeleteFunc(parent.children, func(child *node) bool {
			if keeps(weigh(child)) {
				return false
			}
			lost = plus(lost, child.total)
			return true
		})
		if lost != [2]int64{} {
			parent.children = append(parent.children, &node{name: otherName, self: lost, total: lost})
		}
	})
}

// heaviest returns a test that passes the greatest of some weights, up to a limit. Of equal ones, those that are tested first pass.
func heaviest(weights []float64, limit int) func(weight float64) bool {
	if limit == 0 || len(weights) <= limit {
		return func(float64) bool { return limit > 0 }
	}
	kept := slices.Sorted(slices.Values(weights))[len(weights)-limit:]
	least, ties := kept[0], 0
	for ties < limit && kept[ties] == least {
		ties++
	}
	return func(weight float64) bool {
		if weight == least {
			ties--
			return ties >= 0
		}
		return weight > least
	}
}

// graph is a tree by levels. For each side, a node has the gap since the node before it, its total and its self. Then comes its name.
type graph struct {
	names   []string
	levels  []*querierv1.Level
	maxSelf int64
}

func (n *node) graph(sides int) (g graph) {
	numbers := map[string]int64{}
	var number func(*node)
	number = func(n *node) { // From right to left, as in Pyroscope's answers.
		if _, known := numbers[n.name]; !known {
			numbers[n.name], g.names = int64(len(g.names)), append(g.names, n.name)
		}
		for _, child := range slices.Backward(n.children) {
			number(child)
		}
	}
	number(n)

	var ends [][2]int64
	var place func(n *node, depth int, start [2]int64)
	place = func(n *node, depth int, start [2]int64) {
		if depth == len(g.levels) {
			g.levels, ends = append(g.levels, new(querierv1.Level)), append(ends, [2]int64{})
		}
		level := g.levels[depth]
		for side := range sides {
			level.Values = append(level.Values, start[side]-ends[depth][side], n.total[side], n.self[side])
			g.maxSelf = max(g.maxSelf, n.self[side])
		}
		level.Values, ends[depth] = append(level.Values, numbers[n.name]), plus(start, n.total)
		start = plus(start, n.self)
		for _, child := range n.children {
			place(child, depth+1, start)
			start = plus(start, child.total)
		}
	}
	place(n, 0, [2]int64{})
	return g
}

// encode returns the format TREE: depth first from a nameless root, each node's name, self and number of children.
func (n *node) encode() (encoded []byte) {
	n.walk(func(each *node) {
		name := each.name
		if each == n {
			name = ""
		}
		encoded = append(binary.AppendUvarint(encoded, uint64(len(name))), name...)
		encoded = binary.AppendUvarint(encoded, uint64(each.self[left]))
		encoded = binary.AppendUvarint(encoded, uint64(len(each.children)))
	})
	return encoded
}
