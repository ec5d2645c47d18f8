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
	plan    []elimination
	linkOf  []int     // by arc; -1 where it touches Outside or is a loop
	weights []float64 // by link

	// By node.
	toOutside, excess, diagonal, potential []float64
}

// elimination removes one node, and joins each pair of its neighbours instead.
type elimination struct {
	node       int
	neighbours []neighbour
	pairs      []int // the link of each pair of neighbours
}

// graph is the nodes that are left, and their links.
type graph struct {
	links dense.Table[[2]int32, struct{}]
	// These are indexed by node. around still lists neighbours that have been eliminated.
	// degree counts only the remaining ones, and has the value gone once the node itself is eliminated.
	around [][]neighbour
	degree []int
}

type neighbour struct{ node, link int }

const gone = -1

func (g *graph) link(a, b int) int {
	place, isNew := g.links.Place(dense.Mix(uint64(min(a, b)), uint64(max(a, b))), [2]int32{int32(min(a, b)), int32(max(a, b))})
	link := int(place)
	if isNew {
		g.around[a], g.around[b] = append(g.around[a], neighbour{b, link}), append(g.around[b], neighbour{a, link})
		g.degree[a]++
		g.degree[b]++
	}
	return link
}

func (g *graph) eliminate(node int) elimination {
	left := slices.DeleteFunc(g.around[node], func(n neighbour) bool { return g.degree[n.node] == gone })
	e := elimination{node: node, neighbours: left, pairs: make([]int, 0, len(left)*(len(left)-1)/2)}
	for i, a := range left {
		g.degree[a.node]--
		for _, b := range left[:i] {
			e.pairs = append(e.pairs, g.link(a.node, b.node))
		}
	}
	g.degree[node] = gone
	return e
}

// newLaplacian returns nil if solving would take too long.
func newLaplacian(nodes int, arcs []Arc) *laplacian {
	l := &laplacian{plan: make([]elimination, 0, nodes), linkOf: make([]int, 0, len(arcs))}
	g := graph{around: make([][]neighbour, nodes), degree: make([]int, nodes)}
	g.degree[Outside] = gone
	for _, arc := range arcs {
		link := -1
		if arc.From != Outside && arc.To != Outside && arc.From != arc.To {
			link = g.link(arc.From, arc.To)
		}
		l.linkOf = append(l.linkOf, link)
	}
	work := 0
	for degree := 2; len(l.plan) < nodes-1; degree += 1 + degree/4 {
		for node, links := range g.degree {
			if links != gone && links <= degree {
				if work += links * links / 2; work > workPerArc*len(arcs) {
					return nil
				}
				l.plan = append(l.plan, g.eliminate(node))
			}
		}
	}
	l.weights = make([]float64, len(g.links.Keys))
	for _, values := range []*[]float64{&l.toOutside, &l.excess, &l.diagonal, &l.potential} {
		*values = make([]float64, nodes)
	}
	return l
}

func (l *laplacian) reset() {
	clear(l.weights)
	clear(l.toOutside)
	clear(l.excess)
}

// add enters an arc that carries flow, and would carry weight less for each unit of potential across it.
func (l *laplacian) add(index int, arc *Arc, weight, flow float64) {
	l.excess[arc.From] += flow
	l.excess[arc.To] -= flow
	if link := l.linkOf[index]; link >= 0 {
		l.weights[link] += weight
	} else if arc.From != arc.To {
		l.toOutside[max(arc.From, arc.To)] += weight
	}
}

// solve only adds and multiplies weights, so it stays accurate when they differ by many orders of magnitude.
func (l *laplacian) solve() []float64 {
	for _, e := range l.plan {
		diagonal := l.toOutside[e.node]
		for _, n := range e.neighbours {
			diagonal += l.weights[n.link]
		}
		l.diagonal[e.node] = diagonal
		pairs := e.pairs
		for i, n := range e.neighbours {
			share := l.weights[n.link] / diagonal
			l.toOutside[n.node] += share * l.toOutside[e.node]
			l.excess[n.node] += share * l.excess[e.node]
			for j, other := range e.neighbours[:i] {
				l.weights[pairs[j]] += share * l.weights[other.link]
			}
			pairs = pairs[i:]
		}
	}
	for _, e := range slices.Backward(l.plan) {
		sum := l.excess[e.node]
		for _, n := range e.neighbours {
			sum += l.weights[n.link] * l.potential[n.node]
		}
		l.potential[e.node] = sum / l.diagonal[e.node]
	}
	return l.potential
}
