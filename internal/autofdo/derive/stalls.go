package derive

import (
	"math"

	"github.com/fleetprof/fleetprof/internal/autofdo/flow"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

const (
	// A sample lands on the instruction after the one that kept the core waiting. So the cost of a mispredicted
	// branch shows at the second instruction of its target, and makes a rare target look frequent.
	mispredictedAt = 1
	// mispredictedTrust is the weight of that instruction, unless the branch goes there in predictedShare of its runs.
	mispredictedTrust, predictedShare = 0.25, 0.8
	// An instruction's samples count less and less beyond stallFactor times the usual in its block, plus stallSlack for chance.
	stallFactor, stallSlack = 4, 2
)

// weighBlocks sets the cost and the samples of each block's arc. An earlier estimate, if there is one,
// shows which samples come from cache misses and mispredictions more than from frequent execution.
func weighBlocks(arcs []flow.Arc, code *disasm.Function, samples, earlier []float64) {
	surprising := surprisingBlocks(code, earlier)
	for b, block := range code.Blocks {
		arc := &arcs[b]
		arc.Cost, arc.Samples = edgeCost, unseenSamples
		for i := block.First; i < block.End; i++ {
			trust, drawn := 1.0, samples[i]
			if surprising[b] && i == block.First+mispredictedAt {
				trust = mispredictedTrust
			}
			if earlier != nil && drawn > 0 {
				usual := stallFactor*earlier[b] + stallSlack
				drawn = usual * math.Log1p(drawn/usual)
			}
			arc.Samples += trust * drawn
			if code.Instructions[i].Kind != disasm.Padding {
				arc.Cost += trust
			}
		}
	}
}

// surprisingBlocks marks the blocks that a mispredicted branch may lead to.
func surprisingBlocks(code *disasm.Function, runs []float64) []bool {
	surprising := make([]bool, len(code.Blocks))
	for _, block := range code.Blocks {
		if len(block.Next) == 2 {
			for _, next := range block.Next {
				surprising[next] = surprising[next] || runs == nil || runs[next] < predictedShare*(runs[block.Next[0]]+runs[block.Next[1]])
			}
		}
	}
	for _, b := range code.Cases {
		surprising[b] = true
	}
	return surprising
}
