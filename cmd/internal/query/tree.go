package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/folded"
)

// Letters for the kinds of node. All but the last are those of the frame_kinds column, as are the letters of package language.
const (
	kindUser          = 'u'
	kindInlined       = 'i'
	kindKernel        = 'k'
	kindUnnamed       = '?'
	kindUnnamedKernel = '!'
	kindGroup         = 'g'
)

// weight holds the counts of the selection, and then those of the base.
type weight [2]aggregate.Counts

func (w *weight) add(other *weight) {
	w[0].Add(other[0])
	w[1].Add(other[1])
}

func (w *weight) isZero() bool { return *w == weight{} }

// tree holds stacks by their common prefixes. Node 0 is the root, which is no
// frame. A node always comes after its parent.
type tree struct {
	nodes    []node
	children map[edge]int32
	names    []string
	// nameIDs is keyed by a name as folded text spells it.
	nameIDs   map[string]int32
	nameBytes int64

	// The stack that was inserted last: its text, its nodes, and where each frame's text ends.
	lastText []byte
	lastPath []int32
	lastEnds []int
}

type edge struct{ parent, name int32 }

type node struct {
	edge
	kind byte
}

func newTree() *tree {
	return &tree{nodes: []node{{edge: edge{-1, -1}}}, children: map[edge]int32{}, nameIDs: map[string]int32{}}
}

// bytes estimates the memory of the tree, with that of laying it out and writing it.
func (t *tree) bytes() int64 {
	const bytesPerNode, bytesPerName = 256, 256
	return bytesPerNode*int64(len(t.nodes)) + bytesPerName*int64(len(t.names)) + t.nameBytes
}

// insert adds a folded stack, and returns its innermost node and its number of frames.
func (t *tree) insert(stack string) (innermost int32, frames int) {
	// Files keep stacks in order, so most frames are those of the stack before.
	depth, start := 0, 0
	for ; depth < len(t.lastEnds); depth++ {
		end := t.lastEnds[depth]
		if end > len(stack) || end < len(stack) && stack[end] != folded.Separator || stack[start:end] != string(t.lastText[start:end]) {
			break
		}
		start = end + 1
	}
	t.lastText, t.lastPath, t.lastEnds = append(t.lastText[:0], stack...), t.lastPath[:depth], t.lastEnds[:depth]
	var at int32
	if depth > 0 {
		at = t.lastPath[depth-1]
	}
	for start <= len(stack) {
		frame, _, _ := strings.Cut(stack[start:], string(folded.Separator))
		at = t.child(at, t.nameID(frame))
		t.lastPath, t.lastEnds = append(t.lastPath, at), append(t.lastEnds, start+len(frame))
		start += len(frame) + 1
	}
	return at, len(t.lastPath)
}

// mark sets the kind of a node, so that the order of its stacks does not matter.
// A node counts as inlined only if it is inlined in every stack.
func (n *node) mark(kind byte) {
	if n.kind != kind && (n.kind == 0 || n.kind == kindInlined || kind != kindInlined && kind > n.kind) {
		n.kind = kind
	}
}

func (t *tree) nameID(frame string) int32 {
	id, found := t.nameIDs[frame]
	if !found {
		id, frame = int32(len(t.names)), strings.Clone(frame)
		t.nameIDs[frame], t.names = id, append(t.names, folded.Unescape(frame))
		t.nameBytes += 2 * int64(len(frame))
	}
	return id
}

func (t *tree) child(parent, name int32) int32 {
	id, found := t.children[edge{parent, name}]
	if !found {
		id = int32(len(t.nodes))
		t.children[edge{parent, name}], t.nodes = id, append(t.nodes, node{edge: edge{parent, name}})
	}
	return id
}

// holding tells for each node whether its stack holds a function that is wanted.
func (t *tree) holding(wanted func(function string) bool) []bool {
	names, holds := make([]bool, len(t.names)), make([]bool, len(t.nodes))
	for id, name := range t.names {
		names[id] = wanted(name)
	}
	for id := 1; id < len(t.nodes); id++ {
		holds[id] = holds[t.nodes[id].parent] || names[t.nodes[id].name]
	}
	return holds
}

// placedNode is a node of a tree that has been laid out in preorder.
type placedNode struct {
	name, depth int32
	kind        byte
	self, total weight
}

// layOut lists the nodes that have any weight at or below them, in preorder with children by name.
func (t *tree) layOut(self []weight) []placedNode {
	used := make([]bool, len(t.nodes))
	order := make([]int32, 0, len(self))
	for id := len(self) - 1; id > 0; id-- {
		if used[id] || !self[id].isZero() {
			used[t.nodes[id].parent], order = true, append(order, int32(id))
		}
	}
	order = t.sortedByName(order)
	firstChild, nextSibling := make([]int32, len(t.nodes)), make([]int32, len(t.nodes))
	for _, id := range slices.Backward(order) {
		parent := t.nodes[id].parent
		nextSibling[id], firstChild[parent] = firstChild[parent], id
	}

	placed := make([]placedNode, 0, len(order))
	var open []int // the places of the current node's ancestors, and its own
	for id := firstChild[0]; id != 0; {
		n := placedNode{name: t.nodes[id].name, depth: int32(len(open)), kind: cmp.Or(t.nodes[id].kind, kindUser)}
		if int(id) < len(self) {
			n.self, n.total = self[id], self[id]
		}
		open, placed = append(open, len(placed)), append(placed, n)
		next := firstChild[id]
		for ; next == 0 && id != 0; id = t.nodes[id].parent {
			if last := len(open) - 1; last > 0 {
				placed[open[last-1]].total.add(&placed[open[last]].total)
			}
			open, next = open[:len(open)-1], nextSibling[id]
		}
		id = next
	}
	return placed
}

// sortedByName is a counting sort, since many nodes share each name.
func (t *tree) sortedByName(nodes []int32) []int32 {
	order, ends := make([]int32, len(t.names)), make([]int32, len(t.names))
	for id := range order {
		order[id] = int32(id)
	}
	slices.SortFunc(order, func(a, b int32) int { return strings.Compare(t.names[a], t.names[b]) })
	for _, id := range nodes {
		ends[t.nodes[id].name]++
	}
	var end int32
	for _, name := range order {
		end += ends[name]
		ends[name] = end
	}
	sorted := make([]int32, len(nodes))
	for _, id := range nodes {
		ends[t.nodes[id].name]--
		sorted[ends[t.nodes[id].name]] = id
	}
	return sorted
}
