// Package flow owns the estimation of execution counts from samples in a flow graph.
//
// Samples are noisy, and they measure time. But whatever enters a block also leaves it,
// so each block's samples say something about its neighbours too. If an arc runs x times
// at a cost c, its samples s are taken to be Poisson with mean c·x. The most likely counts maximize
//
//	Σ s·log(x) − c·x,  where flow in equals flow out at every node.
//
// At that optimum x·(c + p[from] − p[to]) = s for some potential p on the nodes.
// Newton's method finds x and p together; each step solves one sparse linear system.
package flow

import "math"

// Outside is the node that all flow comes from and returns to.
const Outside = 0

// Arc is a piece of code, or a way from one piece to another.
type Arc struct {
	From, To int
	Cost     float64 // above 0: how many samples one run is expected to draw
	Samples  float64 // above 0: an arc that drew none gets a small part of one
}

const (
	maxSteps  = 100
	tolerance = 0.01
	// A step goes at most this far towards the edge of the region where all is positive.
	stepShare = 0.95
	// Newton's method begins with extra samples on every arc, and fades them by this much a step.
	// That keeps it away from the edge until it is near the answer.
	paddingFade = 0.3
)

// Graph is what all estimates for the same nodes and arcs share. It serves one goroutine.
type Graph struct {
	arcs   []arcState
	system *laplacian // nil if the graph is too tangled to solve quickly
}

type arcState struct {
	from, to, link      int32
	samples             float64
	count               float64 // x
	cost                float64 // c + p[from] − p[to]
	countStep, costStep float64
}

// NewGraph reads only the ends of the arcs. Every node needs a way from Outside and a way back.
func NewGraph(nodes int, arcs []Arc) *Graph {
	g, r := &Graph{arcs: make([]arcState, len(arcs))}, newRemaining(nodes)
	for i, arc := range arcs {
		from, to := int32(arc.From), int32(arc.To)
		g.arcs[i] = arcState{from: from, to: to, link: r.link(from, to)}
	}
	g.system = newLaplacian(r, len(arcs))
	return g
}

// Estimate returns how often each of the graph's arcs ran, given their costs and samples.
// In a graph too tangled to solve quickly, each arc is estimated on its own.
func (g *Graph) Estimate(arcs []Arc) []float64 {
	counts, padding := make([]float64, len(arcs)), 0.0
	for i, arc := range arcs {
		counts[i] = arc.Samples / arc.Cost
		padding += arc.Samples / float64(len(arcs))
	}
	if g.system == nil {
		return counts
	}
	for i, arc := range arcs {
		g.arcs[i].samples, g.arcs[i].cost, g.arcs[i].count = arc.Samples, arc.Cost, counts[i]+padding/arc.Cost
	}
	for range maxSteps {
		settled, length := g.step(padding)
		if settled {
			break
		}
		if length > 0.5 {
			padding *= paddingFade
		}
	}
	for i := range counts {
		counts[i] = g.arcs[i].count
	}
	return counts
}

// step improves the estimate. It reports whether every count was within the tolerance already,
// and how much of the step could be taken.
// Linearized, the new count of an arc is s/cost − x/cost·Δcost; these must balance at each node.
func (g *Graph) step(padding float64) (settled bool, length float64) {
	arcs, weights, excess, potential := g.arcs, g.system.weights, g.system.excess, g.system.potential
	clear(weights)
	clear(excess)
	for i := range arcs {
		// The arc carries flow, and would carry weight less for each unit of potential across it.
		arc := &arcs[i]
		perCost := 1 / arc.cost
		weight, flow := arc.count*perCost, (arc.samples+padding)*perCost
		excess[arc.from] += flow
		excess[arc.to] -= flow
		weights[arc.link] += weight
	}
	g.system.solve()
	settled = true
	countLength, costLength := 1.0, 1.0
	for i := range arcs {
		arc := &arcs[i]
		arc.costStep = potential[arc.from] - potential[arc.to]
		arc.countStep = (arc.samples+padding-arc.count*arc.costStep)/arc.cost - arc.count
		settled = settled && math.Abs(arc.countStep) < tolerance*arc.count && padding < 10*tolerance*arc.samples
		countLength, costLength = shorten(countLength, arc.count, arc.countStep), shorten(costLength, arc.cost, arc.costStep)
	}
	for i := range arcs {
		arc := &arcs[i]
		arc.count += countLength * arc.countStep
		arc.cost += costLength * arc.costStep
	}
	return settled, min(countLength, costLength)
}

// shorten returns as much of a step's length as keeps a value positive.
func shorten(length, value, step float64) float64 {
	if room := stepShare * value; -step*length > room {
		return room / -step
	}
	return length
}
