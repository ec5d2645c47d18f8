package flow

import (
	"maps"
	"slices"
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
	neighbours []int
	links      []int // to each neighbour
	pairs      []int // the link of each pair of neighbours
}

// graph maps each node's neighbours to the links that lead to them.
type graph struct {
	around []map[int]int
	links  int
}

func (g *graph) link(a, b int) int {
	id, exists := g.around[a][b]
	if !exists {
		id = g.links
		g.around[a][b], g.around[b][a] = id, id
		g.links++
	}
	return id
}

func (g *graph) eliminate(node int) elimination {
	e := elimination{node: node, neighbours: slices.Sorted(maps.Keys(g.around[node]))}
	for i, a := range e.neighbours {
		e.links = append(e.links, g.around[node][a])
		delete(g.around[a], node)
		for _, b := range e.neighbours[:i] {
			e.pairs = append(e.pairs, g.link(a, b))
		}
	}
	g.around[node] = nil
	return e
}

// newLaplacian returns nil if solving would take too long.
func newLaplacian(nodes int, arcs []Arc) *laplacian {
	l := &laplacian{}
	g := graph{around: make([]map[int]int, nodes)}
	for node := Outside + 1; node < nodes; node++ {
		g.around[node] = map[int]int{}
	}
	for _, arc := range arcs {
		link := -1
		if arc.From != Outside && arc.To != Outside && arc.From != arc.To {
			link = g.link(arc.From, arc.To)
		}
		l.linkOf = append(l.linkOf, link)
	}
	work := 0
	for degree := 2; len(l.plan) < nodes-1; degree += 1 + degree/4 {
		for node, around := range g.around {
			if around != nil && len(around) <= degree {
				if work += len(around) * len(around) / 2; work > workPerArc*len(arcs) {
					return nil
				}
				l.plan = append(l.plan, g.eliminate(node))
			}
		}
	}
	l.weights = make([]float64, g.links)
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
func (l *laplacian) add(index int, arc Arc, weight, flow float64) {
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
		for _, link := range e.links {
			diagonal += l.weights[link]
		}
		l.diagonal[e.node] = diagonal
		pairs := e.pairs
		for i, neighbour := range e.neighbours {
			share := l.weights[e.links[i]] / diagonal
			l.toOutside[neighbour] += share * l.toOutside[e.node]
			l.excess[neighbour] += share * l.excess[e.node]
			for j, link := range e.links[:i] {
				l.weights[pairs[j]] += share * l.weights[link]
			}
			pairs = pairs[i:]
		}
	}
	for _, e := range slices.Backward(l.plan) {
		sum := l.excess[e.node]
		for i, neighbour := range e.neighbours {
			sum += l.weights[e.links[i]] * l.potential[neighbour]
		}
		l.potential[e.node] = sum / l.diagonal[e.node]
	}
	return l.potential
}
