package derive

import (
	"github.com/fleetprof/fleetprof/internal/autofdo/flow"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

const (
	// countsPerSample keeps fractions: one sample in a block of 20 instructions gives each a count of 50.
	countsPerSample = 1000
	// coldCount is for code that drew no sample. To GCC, 0 means "unknown", and it would guess instead.
	coldCount = 10
	// unseenSamples is what every arc is credited with, since none can be ruled out.
	unseenSamples = 0.01

	// Costs are in instructions. Edges cost next to nothing.
	edgeCost = 0.1
	// detourCost lets flow enter or leave at any block, for a price. That covers what
	// disassembly cannot see: exceptions, longjmp, calls that never return and unread jump tables.
	detourCost = 50
)

// estimateFlow returns a function's flow graph, and how often each of its arcs ran.
// Samples pile up on slow instructions, so they are pooled over each block and then made to agree with the flow graph.
func estimateFlow(code *disasm.Function, entry int, hits []evidence) (arcs []flow.Arc, runs []float64) {
	samples := make([]float64, len(code.Instructions))
	for _, hit := range hits {
		if i, found := code.Find(hit.address); found {
			samples[i] += hit.weight
		}
	}
	arcs = flowGraph(code, entry)
	graph := flow.NewGraph(firstBlockNode+2*len(code.Blocks), arcs)
	for range 2 { // The first estimate shows where the stalls are.
		weighBlocks(arcs, code, samples, runs)
		runs = graph.Estimate(arcs)
	}
	return arcs, runs
}

// estimateFromSamples turns the samples at each instruction into how often it ran, and how often the function was entered.
func estimateFromSamples(code *disasm.Function, entry int, hits []evidence) (counts []float64, head float64) {
	_, blockCounts := estimateFlow(code, entry, hits)
	counts = make([]float64, len(code.Instructions))
	for b, block := range code.Blocks {
		for i := block.First; i < block.End; i++ {
			if code.Instructions[i].Kind != disasm.Padding { // Padding carries the line of the code before it, but never runs.
				counts[i] = max(blockCounts[b]*countsPerSample, coldCount)
			}
		}
	}
	return counts, max(blockCounts[len(code.Blocks)]*countsPerSample, coldCount)
}

// The nodes of a function's flow graph. All indirect jumps go through one dispatch node.
// Each basic block is an arc between two nodes of its own.
const (
	dispatchNode = flow.Outside + 1 + iota
	firstBlockNode
)

func nodeBefore(block int) int { return firstBlockNode + 2*block }
func nodeAfter(block int) int  { return nodeBefore(block) + 1 }

// flowGraph returns the arcs of a function. The first ones are its blocks, still to be weighed, and the next is its entry.
func flowGraph(code *disasm.Function, entry int) []flow.Arc {
	const arcsPerBlock, otherArcs = 5, 3
	arcs := make([]flow.Arc, 0, arcsPerBlock*len(code.Blocks)+len(code.Cases)+otherArcs)
	for b := range code.Blocks {
		arcs = append(arcs, flow.Arc{From: nodeBefore(b), To: nodeAfter(b)})
	}
	link := func(from, to int, cost float64) {
		arcs = append(arcs, flow.Arc{From: from, To: to, Cost: cost, Samples: unseenSamples})
	}
	link(flow.Outside, nodeBefore(code.BlockOf(entry)), edgeCost)
	link(flow.Outside, dispatchNode, detourCost)
	if len(code.Cases) == 0 {
		link(dispatchNode, flow.Outside, edgeCost) // Its indirect jumps are tail calls.
	} else {
		link(dispatchNode, flow.Outside, detourCost)
	}
	for _, b := range code.Cases {
		link(dispatchNode, nodeBefore(b), edgeCost)
	}
	for b, block := range code.Blocks {
		for _, next := range block.Next {
			link(nodeAfter(b), nodeBefore(next), edgeCost)
		}
		if block.Dispatches {
			link(nodeAfter(b), dispatchNode, edgeCost)
		}
		link(flow.Outside, nodeBefore(b), detourCost)
		if block.Leaves {
			link(nodeAfter(b), flow.Outside, edgeCost)
		} else {
			link(nodeAfter(b), flow.Outside, detourCost)
		}
	}
	return arcs
}
