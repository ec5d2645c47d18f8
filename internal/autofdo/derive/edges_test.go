package derive

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/autofdo/bolt"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
)

func TestEdgesFollowTheSamples(t *testing.T) {
	for name, test := range map[string]struct {
		span        disasm.Span
		hot         []uint64
		calls       []evidence
		frequent    []string
		rareButSeen string
	}{
		"x86-64": {
			span: disasm.Span{Set: disasm.X86, Address: 0x100, Code: []byte{
				0x85, 0xff, // 100: test edi, edi
				0x74, 0x05, // 102: je 109
				0xe8, 0xf7, 0, 0, 0, // 104: call 200
				0xff, 0xd0, // 109: call rax
				0xe9, 0xf0, 0x02, 0, 0, // 10b: jmp 400
			}},
			hot: []uint64{0x100, 0x102, 0x109, 0x10b}, calls: []evidence{{0x10a, 0x300, 7}},
			frequent: []string{"B 0 100", "B 102 109", "B 109 300", "B 10b 400"}, rareButSeen: "B 104 200",
		},
		"arm64": {
			span: disasm.Span{Set: disasm.ARM64, Address: 0x100, Code: []byte{
				0x60, 0, 0, 0xb4, // 100: cbz x0, 10c
				0x3f, 0, 0, 0x94, // 104: bl 200
				0xc0, 0x03, 0x5f, 0xd6, // 108: ret
				0xc0, 0x03, 0x5f, 0xd6, // 10c: ret
			}},
			hot:      []uint64{0x100, 0x104, 0x108},
			frequent: []string{"B 0 100", "F 100 104", "B 104 200"}, rareButSeen: "B 100 10c",
		},
	} {
		f := &function{entry: 0x100, calls: test.calls}
		for _, address := range test.hot {
			f.hits = append(f.hits, evidence{address: address, weight: 100})
		}
		edges := estimatedEdges{profile: &bolt.Profile{}, unexplained: map[uint64]float64{}}
		edges.addFunction(disasm.Decode([]disasm.Span{test.span}, f.entry, nil), f)
		edges.addUnexplainedEntries()
		var text strings.Builder
		if err := edges.profile.Write(&text); err != nil {
			t.Fatal(err)
		}
		var frequent []string
		for line := range strings.Lines(text.String()) {
			var kind, from, to string
			var count int
			if _, err := fmt.Sscan(line, &kind, &from, &to, &count); err != nil {
				t.Fatal(err)
			}
			if count > 50*countsPerSample {
				frequent = append(frequent, kind+" "+from+" "+to)
			}
		}
		if diff := cmp.Diff(test.frequent, frequent); diff != "" || !strings.Contains(text.String(), test.rareButSeen) {
			t.Errorf("%s: %s\nin:\n%s", name, diff, &text)
		}
	}
}
