package stages

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// leafOf returns the location that a processor makes of a batch's first leaf.
func leafOf(t *testing.T, p *Processor, b *batch.Batch) (leaf *aggregate.Location) {
	t.Helper()
	err := p.withWorkspace(t.Context(), b, func(ws *workspace) error {
		if err := ws.count(t.Context(), 0, new(Stats)); err != nil {
			return err
		}
		rows, err := ws.rows(t.Context(), new(Stats))
		if err == nil {
			leaf = rows[0].Stack.Locations[0]
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return leaf
}

func TestANamedLocationIsReusedOnlyWhereAllOfItIsEqual(t *testing.T) {
	base := stackBatch(1, 1, "f")
	base.Binaries, base.Locations[0].Binary = []*batch.Binary{{Path: "/bin/a", Origin: batch.Origin_ORIGIN_ANONYMOUS}}, new(uint32)
	warm := NewProcessor(nil)
	first := leafOf(t, warm, base)
	for i, change := range []func(*batch.Binary, *batch.Location, *batch.Line){
		func(b *batch.Binary, _ *batch.Location, _ *batch.Line) { b.Path = "/bin/b" },
		func(b *batch.Binary, _ *batch.Location, _ *batch.Line) { b.BuildId = "ab" },
		func(b *batch.Binary, _ *batch.Location, _ *batch.Line) { b.Origin = batch.Origin_ORIGIN_KERNEL },
		func(_ *batch.Binary, l *batch.Location, _ *batch.Line) { l.Binary = nil },
		func(_ *batch.Binary, l *batch.Location, _ *batch.Line) { l.Address = 1 },
		func(_ *batch.Binary, l *batch.Location, _ *batch.Line) { l.ElfAddress = true },
		func(_ *batch.Binary, l *batch.Location, line *batch.Line) { l.Lines = append(l.Lines, line) },
		func(_ *batch.Binary, _ *batch.Location, l *batch.Line) { l.Function = "g" },
		func(_ *batch.Binary, _ *batch.Location, l *batch.Line) { l.SystemName = "g" },
		func(_ *batch.Binary, _ *batch.Location, l *batch.Line) { l.File = "g" },
		func(_ *batch.Binary, _ *batch.Location, l *batch.Line) { l.Line = 1 },
		func(_ *batch.Binary, _ *batch.Location, l *batch.Line) { l.StartLine = 1 },
	} {
		b := proto.CloneOf(base)
		change(b.Binaries[0], b.Locations[0], b.Locations[0].Lines[0])
		if got, want := fmt.Sprint(*leafOf(t, warm, b)), fmt.Sprint(*leafOf(t, NewProcessor(nil), b)); got != want {
			t.Errorf("change %d gives %s, want %s", i, got, want)
		}
	}
	if leafOf(t, warm, proto.CloneOf(base)) != first {
		t.Error("an equal location was made again")
	}
}

func TestTheCacheOfNamedLocationsIsBounded(t *testing.T) {
	p := NewProcessor(nil)
	for i := range 40 {
		name := fmt.Sprint(i, strings.Repeat("f", 1<<20))
		if leaf := leafOf(t, p, stackBatch(1, 1, name)); leaf.Frames[0].Function != name {
			t.Fatalf("batch %d has the leaf %.9s", i, leaf.Frames[0].Function)
		}
	}
	var held int64
	for _, slot := range p.named.slots {
		if slot.location != nil {
			held += nameBytes(slot.location)
		}
	}
	if held == 0 || held > maxNamedCacheBytes {
		t.Errorf("it holds %d bytes of names", held)
	}
}

// BenchmarkNamedBatch counts a batch like an SDK's upload, for the first time and again.
func BenchmarkNamedBatch(b *testing.B) {
	const stacks, depth, locations = 1200, 20, 4000
	upload := stackBatch(depth, 1, "")
	upload.Locations, upload.Samples.Locations = nil, nil
	for i := range locations {
		line := &batch.Line{Function: fmt.Sprint("cmd/compile/internal/ssa.rewrite", i/2), File: "cmd/compile/internal/ssa/rewrite.go", Line: uint32(i)}
		upload.Locations = append(upload.Locations, &batch.Location{Lines: []*batch.Line{line}})
	}
	s := upload.Samples
	s.Series, s.Values, s.LocationDepths = make([]uint32, stacks), make([]int64, stacks), slices.Repeat(s.LocationDepths, stacks)
	s.TimeDeltas = append(s.TimeDeltas, make([]int64, stacks-1)...)
	for i := range stacks * depth {
		s.Locations = append(s.Locations, uint32((i*7+i/locations)%locations))
	}
	for _, name := range []string{"first", "again"} {
		b.Run(name, func(b *testing.B) {
			p, tally := NewProcessor(nil), aggregate.NewTally()
			b.ReportAllocs()
			for b.Loop() {
				if name == "first" {
					p.named.empty()
				}
				if _, err := p.Process(b.Context(), upload, 0, tally); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
