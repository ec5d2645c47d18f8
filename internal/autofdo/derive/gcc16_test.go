package derive

import (
	"testing"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

func callAt(line uint16, callee string) afdo.Callsite {
	return afdo.Callsite{Location: afdo.Location{Line: line}, Callee: afdo.Symbol{Name: callee}}
}

func TestEveryInstanceGetsTheSameInlinedCalls(t *testing.T) {
	var counts afdo.Profile
	hot := counts.Function(afdo.Symbol{Name: "hot"})
	hot.Inline(callAt(1, "inner")).Inline(callAt(2, "leaf")).Position(afdo.Location{Line: 1}).Count = 1e6
	hot.Inline(callAt(3, "hot")).Position(afdo.Location{Line: 1}).Count = 500
	counts.Function(afdo.Symbol{Name: "main"}).Inline(callAt(5, "hot")).Position(afdo.Location{Line: 1}).Count = 10

	main := forGCC16(&counts).Functions[afdo.Symbol{Name: "main"}]
	if instanceAt(&main.Instance, []afdo.Callsite{callAt(5, "hot"), callAt(1, "inner"), callAt(2, "leaf")}) == nil {
		t.Error("the cold instance lacks calls that the hot one has inlined")
	}
	if depth := inlineDepth(&main.Instance); main.Total() != 10 || depth != 3 {
		t.Errorf("main has a total of %d in %d levels; want no new counts and no recursion", main.Total(), depth)
	}
}

func TestRareTargetsDoNotStandBesideAnInlinedOne(t *testing.T) {
	var counts afdo.Profile
	caller, other := counts.Function(afdo.Symbol{Name: "caller"}), afdo.Symbol{Name: "other"}
	for line, calls := range map[uint16]uint64{1: 5, 2: 5000} {
		caller.Inline(callAt(line, "guessed")).Position(afdo.Location{Line: 1}).Count = 1000
		caller.Position(afdo.Location{Line: line}).AddTarget(other, calls)
	}
	caller = forGCC16(&counts).Functions[afdo.Symbol{Name: "caller"}]
	if rare, frequent := caller.Positions[afdo.Location{Line: 1}].Targets, caller.Positions[afdo.Location{Line: 2}].Targets; len(rare) != 0 || frequent[other] != 5000 {
		t.Errorf("got the targets %v and %v; want only the frequent one", rare, frequent)
	}
}

func TestGapsAfterALineThatRanHoldZeros(t *testing.T) {
	var counts afdo.Profile
	counts.Function(afdo.Symbol{Name: "f"}).Position(afdo.Location{Line: 4}).Count = 1000
	f := forGCC16(&counts).Functions[afdo.Symbol{Name: "f"}]
	if f.Positions[afdo.Location{Line: 4, Discriminator: 1}] == nil || f.Positions[afdo.Location{Line: 5}] == nil || f.Total() != 1000 {
		t.Errorf("got %v", f.Positions)
	}
}

func TestRareCallsAddUpToTheHeadOfALongRunningFunction(t *testing.T) {
	function := func(name string, head uint64, calls ...directCall) *counted {
		return &counted{Function: afdo.Function{Head: head}, symbol: afdo.Symbol{Name: name}, samples: 1000, calls: calls}
	}
	main := function("main", coldCount, directCall{site: callAt(1, "setUp"), samples: 750}, directCall{site: callAt(2, "setUp"), samples: 250})
	reconcileRareCalls([]*counted{main, function("setUp", coldCount, directCall{site: callAt(1, "work"), samples: 1000}), function("work", 400)})
	if first, second := main.Position(afdo.Location{Line: 1}).Count, main.Position(afdo.Location{Line: 2}).Count; first != 300 || second != 100 {
		t.Errorf("the calls have %d and %d, want 300 and 100", first, second)
	}
}
