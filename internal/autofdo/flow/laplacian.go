package flow

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// workPerArc bounds the elimination. Compiled code needs about two operations an arc.
const workPerArc = 200

// laplacian solves Σ weight·(p[node] − p[neighbour]) = excess[node] with p[Outside] = 0,
// by Gaussian elimination. Flow graphs are nearly trees, so taking the nodes
// with the fewest neighbours first adds few links. The order is planned once.
type laplacian struct {
	plan []elimination
	// These hold the neighbours of all eliminations end to end, and the link of each pair of them.
	neighbours []neighbour
	pairs      []int32

	// weights is indexed by link. A node's link to Outside has the node's own number.
	weights []float64
	// By node.
	excess, potential []float64
}

// elimination removes one node, and joins each pair of its neighbours instead.
type elimination struct {
	node, degree int32
	diagonal     float64
}

type neighbour struct{ node, link int32 }

// remaining is the nodes that are not yet eliminated, and their links.
type remaining struct {
	links dense.Table[[2]int32, struct{}]
	// These are indexed by node. around still lists neighbours that have been eliminated.
	// degree counts only the remaining ones, and has the value gone once the node itself is eliminated.
	around [][]neighbour
	degree []int
}

const gone = -1

func newRemaining(nodes int) *remaining {
	const usualDegree = 4
	r := &remaining{around: make([][]neighbour, nodes), degree: make([]int, nodes)}
	room := make([]neighbour, usualDegree*nodes)
	for node := range r.around {
		r.around[node] = room[usualDegree*node:][:0:usualDegree]
	}
	r.degree[Outside] = gone
	return r
}

// link returns the link between two nodes. That of a loop is Outside's own, which is never read.
func (r *remaining) link(a, b int32) int32 {
	low, high := min(a, b), max(a, b)
	switch low {
	case high:
		return Outside
	case Outside:
		return high
	}
	place, isNew := r.links.Place(dense.Mix(uint64(low), uint64(high)), [2]int32{low, high})
	link := int32(len(r.degree)) + place
	if isNew {
		r.around[a], r.around[b] = append(r.around[a], neighbour{b, link}), append(r.around[b], neighbour{a, link})
		r.degree[a]++
		r.degree[b]++
	}
	return link
}

func (l *laplacian) eliminate(r *remaining, node int) {
	left := slices.DeleteFunc(r.around[node], func(n neighbour) bool { return r.degree[n.node] == gone })
	for i, a := range left {
		r.degree[a.node]--
		for _, b := range left[:i] {
			l.pairs = append(l.pairs, r.link(a.node, b.node))
		}
	}
	r.degree[node] = gone
	l.plan, l.neighbours = append(l.plan, elimination{node: int32(node), degree: int32(len(left))}), append(l.neighbours, left...)
}

// newLaplacian returns nil if solving would take too long.
func newLaplacian(r *remaining, arcs int) *laplacian {
	nodes := len(r.degree)
	l := &laplacian{plan: make([]elimination, 0, nodes), neighbours: make([]neighbour, 0, 2*nodes), pairs: make([]int32, 0, nodes)}
	work := 0
	for degree := 2; len(l.plan) < nodes-1; degree += 1 + degree/4 {
		for node, links := range r.degree {
			if links != gone && links <= degree {
				if work += links * links / 2; work > workPerArc*arcs {
					return nil
				}
				l.eliminate(r, node)
			}
		}
	}
	l.weights, l.excess, l.potential = make([]float64, nodes+len(r.links.Keys)), make([]float64, nodes), make([]float64, nodes)
	return l
}

// solve only adds and multiplies weights, so it stays accurate when they differ by many orders of magnitude.
func (l *laplacian) solve() {
	weights, excess, potential, pairs := l.weights, l.excess, l.potential, l.pairs
	at := 0
	for i := range l.plan {
		e := &l.plan[i]
		around := l.neighbours[at : at+int(e.degree)]
		at += len(around)
		toOutside, surplus := weights[e.node], excess[e.node]
		diagonal := toOutside
		for _, n := range around {
			diagonal += weights[n.link]
		}
		e.diagonal = diagonal
		for j, n := range around {
			share := weights[n.link] / diagonal
			weights[n.node] += share * toOutside
			excess[n.node] += share * surplus
			for k, pair := range pairs[:j] {
				weights[pair] += share * weights[around[k].link]
			}
			pairs = pairs[j:]
		}
	}
	for _, e := range slices.Backward(l.plan) {
		sum := excess[e.node]
		for _, n := range l.neighbours[at-int(e.degree) : at] {
			sum += weights[n.link] * potential[n.node]
		}
		potential[e.node], at = sum/e.diagonal, at-int(e.degree)
	}
}
