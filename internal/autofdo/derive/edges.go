package derive

import (
	"slices"

	"github.com/fleetprof/fleetprof/internal/autofdo/bolt"
	"github.com/fleetprof/fleetprof/internal/autofdo/flow"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

// maxCaseEdges bounds the pairs of an indirect jump and a case in one function. An interpreter
// with 500 handlers that each dispatch stays below it. Past it, only the more frequent pairs are kept.
const maxCaseEdges = 1 << 18

// estimatedEdges turns the arcs of flow graphs into branches and fall-throughs between addresses.
type estimatedEdges struct {
	profile *bolt.Profile
	// unexplained holds how often each function was entered, less the calls that were found to it.
	unexplained map[uint64]float64
}

func (e *estimatedEdges) addFunction(code *disasm.Function, f *function) {
	entry, found := code.Find(f.entry)
	if !found {
		return
	}
	arcs, runs := estimateFlow(code, entry, f.hits)
	between := map[[2]int]float64{}
	for i, arc := range arcs {
		between[[2]int{arc.From, arc.To}] += runs[i] * countsPerSample
	}
	count := func(from, to int) float64 { return between[[2]int{from, to}] }
	e.unexplained[f.entry] += count(flow.Outside, nodeBefore(code.BlockOf(entry)))

	callees := map[int][]evidence{}
	for _, call := range f.calls {
		if i, found := code.Find(call.address); found {
			callees[i] = append(callees[i], call)
		}
	}
	var jumps, cases []evidence
	for b, block := range code.Blocks {
		if isGap(code, b) {
			continue
		}
		for i := block.First; i < block.End; i++ {
			e.addCalls(code.Instructions[i], callees[i], count(nodeBefore(b), nodeAfter(b)))
		}
		last := code.Instructions[block.End-1]
		for _, next := range slices.Compact(slices.Clone(block.Next)) {
			if to := blockAddress(code, next); to == last.End() && (last.Kind != disasm.Jump || last.Conditional) {
				e.profile.AddFallThrough(last.Address, to, count(nodeAfter(b), nodeBefore(next)))
			} else {
				e.profile.AddBranch(last.Address, to, count(nodeAfter(b), nodeBefore(next)))
			}
		}
		if block.Leaves && last.Kind == disasm.Jump {
			e.addCall(last.Address, last.Target, count(nodeAfter(b), flow.Outside))
		}
		if block.Dispatches {
			jumps = append(jumps, evidence{address: last.Address, weight: count(nodeAfter(b), dispatchNode)})
		}
	}
	for _, b := range code.Cases {
		cases = append(cases, evidence{address: blockAddress(code, b), weight: count(dispatchNode, nodeBefore(b))})
	}
	e.addCases(jumps, cases)
}

func blockAddress(code *disasm.Function, block int) uint64 {
	return code.Instructions[code.Blocks[block].First].Address
}

// isGap reports whether a block is padding that nothing falls into.
func isGap(code *disasm.Function, b int) bool {
	block := code.Blocks[b]
	return b > 0 && !slices.Contains(code.Blocks[b-1].Next, b) &&
		!slices.ContainsFunc(code.Instructions[block.First:block.End], func(in disasm.Instruction) bool { return in.Kind != disasm.Padding })
}

// addCalls counts an instruction if it calls. An indirect call is shared among the callees that stacks show below it.
func (e *estimatedEdges) addCalls(in disasm.Instruction, callees []evidence, count float64) {
	if in.Kind == disasm.Call {
		e.addCall(in.Address, in.Target, count)
	} else if total := totalWeight(callees); in.Kind == disasm.IndirectCall && total > 0 {
		for _, callee := range callees {
			e.addCall(in.Address, callee.target, count*callee.weight/total)
		}
	}
}

func (e *estimatedEdges) addCall(from, to uint64, count float64) {
	e.profile.AddBranch(from, to, count)
	e.unexplained[to] -= count
}

// addCases gives each indirect jump its share of each case. Samples do not tell which led where.
func (e *estimatedEdges) addCases(jumps, cases []evidence) {
	total, least := totalWeight(jumps), 0.0
	if len(jumps)*len(cases) > maxCaseEdges {
		least = totalWeight(cases) / maxCaseEdges
	}
	for _, jump := range jumps {
		for _, target := range cases {
			if count := target.weight * jump.weight / total; count > least {
				e.profile.AddBranch(jump.address, target.address, count)
			}
		}
	}
}

func (e *estimatedEdges) addUnexplainedEntries() {
	for entry, count := range e.unexplained {
		e.profile.AddBranch(bolt.Elsewhere, entry, count)
	}
}

func totalWeight(all []evidence) (total float64) {
	for _, one := range all {
		total += one.weight
	}
	return total
}
