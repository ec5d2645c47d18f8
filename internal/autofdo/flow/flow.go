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

// Estimate returns how often each arc ran. Every node needs a way from Outside and a way back.
// In a graph too tangled to solve quickly, each arc is estimated on its own.
func Estimate(nodes int, arcs []Arc) []float64 {
	n := newton{arcs: arcs, system: newLaplacian(nodes, arcs)}
	for _, arc := range arcs {
		n.counts = append(n.counts, arc.Samples/arc.Cost)
		n.costs = append(n.costs, arc.Cost)
	}
	if n.system == nil {
		return n.counts
	}
	padding := 0.0
	for _, arc := range arcs {
		padding += arc.Samples / float64(len(arcs))
	}
	for i, arc := range arcs {
		n.counts[i] += padding / arc.Cost
	}
	n.countSteps, n.costSteps = make([]float64, len(arcs)), make([]float64, len(arcs))
	for range maxSteps {
		settled, length := n.step(padding)
		if settled {
			break
		}
		if length > 0.5 {
			padding *= paddingFade
		}
	}
	return n.counts
}

type newton struct {
	arcs   []Arc
	system *laplacian
	counts []float64 // x
	costs  []float64 // c + p[from] − p[to]

	countSteps, costSteps []float64
}

// step improves the estimate. It reports whether every count was within the tolerance already,
// and how much of the step could be taken.
// Linearized, the new count of an arc is s/cost − x/cost·Δcost; these must balance at each node.
func (n *newton) step(padding float64) (settled bool, length float64) {
	n.system.reset()
	for i := range n.arcs {
		arc, perCost := &n.arcs[i], 1/n.costs[i]
		n.system.add(i, arc, n.counts[i]*perCost, (arc.Samples+padding)*perCost)
	}
	potential := n.system.solve()
	settled = true
	for i := range n.arcs {
		arc := &n.arcs[i]
		n.costSteps[i] = potential[arc.From] - potential[arc.To]
		n.countSteps[i] = (arc.Samples+padding-n.counts[i]*n.costSteps[i])/n.costs[i] - n.counts[i]
		settled = settled && math.Abs(n.countSteps[i]) < tolerance*n.counts[i] && padding < 10*tolerance*arc.Samples
	}
	return settled, min(advance(n.counts, n.countSteps), advance(n.costs, n.costSteps))
}

// advance takes as much of a step as keeps every value positive.
func advance(values, steps []float64) (length float64) {
	length = 1
	for i, step := range steps {
		if room := stepShare * values[i]; -step*length > room {
			length = room / -step
		}
	}
	for i, step := range steps {
		values[i] += length * step
	}
	return length
}
