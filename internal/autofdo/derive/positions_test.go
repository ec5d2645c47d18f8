package derive

import (
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

func TestCountsFollowTheSourceNotTheOptimizer(t *testing.T) {
	type instruction struct {
		code  string
		line  uint16
		count float64
	}
	const inc, cmov, ret = "\xff\xc0", "\x0f\x44\xc1", "\xc3"
	branchOver := func(bytes byte) string { return "\x74" + string(bytes) }
	for name, test := range map[string]struct {
		code []instruction
		want map[uint16]uint64
	}{
		"a loop's test, copied before the loop": {
			[]instruction{{branchOver(4), 1, 100}, {inc, 2, 70}, {"\x75\xfc", 1, 70}, {ret, 3, 100}},
			map[uint16]uint64{1: 170, 2: 70},
		},
		"one test in two steps": {
			[]instruction{{branchOver(4), 1, 100}, {branchOver(2), 1, 90}, {inc, 2, 30}, {ret, 0, 100}},
			map[uint16]uint64{1: 100, 2: 30},
		},
		"an instruction hoisted above its branch": {
			[]instruction{{inc, 2, 100}, {branchOver(4), 1, 100}, {inc, 2, 5}, {inc, 2, 5}, {ret, 0, 100}},
			map[uint16]uint64{1: 100, 2: 5},
		},
		"a conditional move": {
			[]instruction{{inc, 1, 100}, {cmov, 2, 100}, {ret, 3, 100}},
			map[uint16]uint64{1: 100, 2: 0},
		},
		"a cold line that runs on into a hot block": {
			[]instruction{{branchOver(2), 1, 100}, {inc, 2, 5}, {inc, 2, 100}, {inc, 2, 100}, {ret, 0, 100}},
			map[uint16]uint64{2: 5},
		},
		"two returns compiled as one": {
			[]instruction{{branchOver(2), 1, 100}, {branchOver(3), 3, 40}, {inc, 4, 70}, {ret, 0, 70}, {ret, 0, 30}},
			map[uint16]uint64{1: 100, 3: 40, 4: 0},
		},
	} {
		var root afdo.Instance
		var code []byte
		var places []place
		var counts []float64
		for _, in := range test.code {
			at := afdo.Location{Line: in.line}
			code, counts = append(code, in.code...), append(counts, in.count)
			places = append(places, place{position: root.Position(at), instance: &root, location: at, multiplicity: 1})
		}
		countByFragments(disasm.Decode([]disasm.Span{{Set: disasm.X86, Code: code}}, 0, nil), places, counts)
		for line, want := range test.want {
			if got := root.Position(afdo.Location{Line: line}).Count; got != want {
				t.Errorf("%s: line %d has %d, want %d", name, line, got, want)
			}
		}
	}
}
