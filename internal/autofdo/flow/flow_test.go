package flow

import (
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestDiamond(t *testing.T) {
	const none = 1e-4
	// The join drew no sample and the head too many; together they still say 100 runs.
	arcs := []Arc{
		{Outside, 1, 10, 2000},
		{1, 2, 5, 450},
		{1, 2, 5, 50},
		{1, 3, 50, none},
		{2, 3, 10, none},
		{3, Outside, none, none},
	}
	counts := NewGraph(4, arcs).Estimate(arcs)
	for i, want := range []float64{100, 90, 10, 0, 100, 100} {
		if math.Abs(counts[i]-want) > 0.5 {
			t.Errorf("arc %d ran %.2f times, want %.0f", i, counts[i], want)
		}
	}
}

func TestFlowIsConserved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := rapid.IntRange(2, 40).Draw(t, "nodes")
		var arcs []Arc
		add := func(from, to int) {
			samples := rapid.SampledFrom([]float64{0.001, 1, 30, 1e4, 1e8}).Draw(t, "samples")
			arcs = append(arcs, Arc{from, to, rapid.Float64Range(0.1, 100).Draw(t, "cost"), samples})
		}
		for node := range nodes {
			add(node, (node+1)%nodes)
			add(node, rapid.IntRange(0, nodes-1).Draw(t, "to"))
		}
		net, through := make([]float64, nodes), make([]float64, nodes)
		var expected, seen float64
		for i, count := range NewGraph(nodes, arcs).Estimate(arcs) {
			net[arcs[i].From] -= count
			net[arcs[i].To] += count
			through[arcs[i].To] += count
			expected, seen = expected+count*arcs[i].Cost, seen+arcs[i].Samples
		}
		for node := range nodes {
			if !(math.Abs(net[node]) <= 0.01*through[node]) {
				t.Fatalf("node %d gains %g of %g", node, net[node], through[node])
			}
		}
		if math.Abs(expected/seen-1) > 0.02 {
			t.Fatalf("the counts explain %g samples of %g", expected, seen)
		}
	})
}
