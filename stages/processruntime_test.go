package stages

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

var runtimeDay = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

func processed(t *testing.T, b *batch.Batch) (*aggregate.Tally, Stats) {
	t.Helper()
	symbolizer, err := symbolize.New(symbolize.Options{})
	testfleet.Must(t, err)
	testfleet.Must(t, b.Validate())
	tally := aggregate.NewTally()
	stats, err := NewProcessor(symbolizer).Process(t.Context(), b, 0, tally)
	testfleet.Must(t, err)
	return tally, stats
}

// spell gives a line for each row, with some columns of text and then some of numbers.
func spell(records iter.Seq[arrow.Record], texts []string, numbers ...string) (lines []string) {
	for record := range records {
		for row := range int(record.NumRows()) {
			var fields []string
			for _, name := range texts {
				column := columns.Named(record, name)
				fields = append(fields, column.Text(row))
			}
			for _, name := range numbers {
				column := columns.Named(record, name)
				fields = append(fields, fmt.Sprint(column.Int64(row)))
			}
			lines = append(lines, strings.Join(fields, " | "))
		}
	}
	return slices.Sorted(slices.Values(lines))
}

func TestRuntimeFramesStandAmongNativeOnes(t *testing.T) {
	tally, stats := processed(t, testfleet.MixedBatch(runtimeDay))
	if diff := cmp.Diff([]string{
		"[vm];Cart.total;Item.price;[vm] | ?ji? | binary missing | /bin/vm | 1",
		"[vm];[vm];[vm];[vm];[vm] | ????? | binary missing | /bin/vm | 1",
		"[vm];main;[vm];outer;inner;[vm] | ?p?pp? | binary missing | /bin/vm | 1",
		"[vm];main;[vm];outer;outer;[vm] | ?p?pp? | binary missing | /bin/vm | 1",
		"main;[vm] | p? | binary missing | /bin/vm | 1",
	}, spell(tally.Samples(runtimeDay), []string{"folded", "frame_kinds", "unwind", "unwind_binary"}, "samples")); diff != "" {
		t.Error(diff)
	}
	if stop := (Stop{"binary missing", "/bin/vm"}); stats.Stops[stop] != 5 || len(stats.Unnamed) != 1 {
		t.Errorf("the stops are %v, and the binaries without names %v", stats.Stops, stats.Unnamed)
	}
}

func TestRuntimeFramesLeaveTheCodeTableAsItIs(t *testing.T) {
	with := testfleet.MixedBatch(runtimeDay)
	without := proto.CloneOf(with)
	without.Samples.RuntimeDepths, without.Samples.RuntimeSites, without.Samples.RuntimeAnchors = nil, nil, nil
	code := func(b *batch.Batch) []string {
		tally, _ := processed(t, b)
		return spell(tally.Code(runtimeDay), []string{"binary", "kind"}, "address", "target", "samples", "value", "time", "first_seen")
	}
	if got, want := code(with), code(without); !slices.Equal(got, want) || len(want) != 6 {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestRuntimeFramesOverALimitCostOnlyThemselves(t *testing.T) {
	b := testfleet.MixedBatch(runtimeDay)
	b.Locations[0].Lines = slices.Repeat(b.Locations[0].Lines, batch.MaxInlineDepth)
	s := b.Samples
	s.RuntimeDepths[0] += 300
	s.RuntimeSites, s.RuntimeAnchors = append(make([]uint32, 300), s.RuntimeSites...), append(make([]uint32, 300), s.RuntimeAnchors...)
	tally, stats := processed(t, b)
	var labelled int64
	for record := range tally.Samples(runtimeDay) {
		for row := range new(aggregate.Decoder).Samples(record) {
			if row.Series.Labels["runtime_error"] == advice.RuntimeTooLarge {
				labelled += row.Samples
			}
		}
	}
	if stats.Samples != 5 || stats.NamedFrames != 0 || labelled != 4 {
		t.Errorf("%d samples, of which %d are labelled, with %d named frames", stats.Samples, labelled, stats.NamedFrames)
	}
}

func TestAnExplanationNamesTheRuntimesRules(t *testing.T) {
	symbolizer, err := symbolize.New(symbolize.Options{})
	testfleet.Must(t, err)
	var got []string
	testfleet.Must(t, NewProcessor(symbolizer).Explain(t.Context(), testfleet.MixedBatch(runtimeDay), func(e Explanation) bool {
		for _, step := range e.Steps {
			got = append(got, fmt.Sprint(step.Frames[0].Function, " ", step.Source, " ", step.Rule))
		}
		return true
	}))
	for _, want := range []string{"inner runtime ", "Item.price runtime cfa=rsp+16 pc=[cfa-8]"} {
		if !slices.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
