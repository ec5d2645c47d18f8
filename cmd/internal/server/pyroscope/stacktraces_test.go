package pyroscope

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/google/pprof/profile"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

type sums = map[string]int64

// pprof returns the first value of each stack, whose frames are FUNCTION or FUNCTION:LINE.
func (f fixture) pprof(request *querierv1.SelectMergeStacktracesRequest) sums {
	f.Helper()
	request.Format = querierv1.ProfileFormat_PROFILE_FORMAT_PPROF
	encoded, err := f.stacks(request).Pprof.Profile.MarshalVT()
	f.must(err)
	p, err := profile.ParseData(encoded)
	f.must(err)
	all := sums{}
	for _, sample := range p.Sample {
		var frames []string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				frames = append(frames, strings.TrimSuffix(fmt.Sprint(line.Function.Name, ":", line.Line), ":0"))
			}
		}
		slices.Reverse(frames)
		all[strings.Join(frames, " ")] += sample.Value[0]
	}
	return all
}

// unfold reads one side of a graph as a client does, by where the nodes lie, and returns the self of each stack.
func (f fixture) unfold(g leveled, width, side int) (selves sums, nodes int) {
	f.Helper()
	type placed struct {
		stack      string
		start, end int64
	}
	selves = sums{}
	var above []placed
	for depth, level := range g.GetLevels() {
		var here []placed
		var end int64
		for values := range slices.Chunk(level.Values, width) {
			n, name := placed{start: end + values[3*side]}, g.GetNames()[values[width-1]]
			end = n.start + values[3*side+1]
			if n.end = end; name != otherName {
				nodes++
			}
			if depth > 0 && n.start < n.end {
				parent := slices.IndexFunc(above, func(p placed) bool { return p.start <= n.start && n.end <= p.end })
				if parent < 0 {
					f.Fatalf("%s lies under no parent", name)
				}
				n.stack = strings.TrimSpace(above[parent].stack + " " + name)
			}
			if here = append(here, n); values[3*side+2] != 0 {
				selves[n.stack] += values[3*side+2]
			}
		}
		above = here
	}
	return selves, nodes
}

func callSite(names ...string) *typesv1.StackTraceSelector {
	s := new(typesv1.StackTraceSelector)
	for _, name := range names {
		s.CallSite = append(s.CallSite, &typesv1.Location{Name: name})
	}
	return s
}

func TestGraphsHoldTheRowsAtAnyLimit(t *testing.T) {
	all := rows.Random(7, 600)
	f := serve(t, all...)
	hosts, want, totals := []string{"h1", "h2"}, [2]sums{{}, {}}, [2]int64{}
	for _, r := range all {
		if side := slices.Index(hosts, r.Series.Host); side >= 0 && r.Series.Event == "cpu" {
			var names []string
			for _, location := range r.Stack.Locations {
				for _, frame := range location.Frames {
					names = append(names, frame.Function)
				}
			}
			slices.Reverse(names)
			want[side][strings.Join(names, " ")] += r.Value
			totals[side] += r.Value
		}
	}
	for _, limit := range []int64{-1, 1, 2, 50} {
		check := func(g leveled, width, side int) {
			got, nodes := f.unfold(g, width, side)
			if limit < 0 {
				f.same(got, want[side])
				return
			}
			var total int64
			for _, self := range got {
				total += self
			}
			f.same([]int64{int64(nodes), total}, []int64{limit, totals[side]})
		}
		request := &querierv1.DiffRequest{Left: stacksOf(cpu, "host=h1"), Right: stacksOf(cpu, "host=h2")}
		request.Left.MaxNodes, request.Right.MaxNodes = &limit, &limit
		check(f.stacks(request.Left).Flamegraph, 4, left)
		diff, err := f.Diff(t.Context(), connect.NewRequest(request))
		f.must(err)
		check(diff.Msg.Flamegraph, 7, left)
		check(diff.Msg.Flamegraph, 7, right)
	}
}

func TestATreeIsDepthFirstAndHasNoNegativeValue(t *testing.T) {
	api := rows.CPU("api", "h1")
	f := serve(t, row(0, api, "m b", 300), row(0, api, "m a", 2), row(0, api, "m", 1), row(0, api, "m freed", -5))
	request := stacksOf(cpu, "")
	request.Format = querierv1.ProfileFormat_PROFILE_FORMAT_TREE
	f.same(string(f.stacks(request).Tree), "\x00\x00\x01"+"\x01m\x01\x02"+"\x01a\x02\x00"+"\x01b\xac\x02\x00")
	request.StackTraceSelector = callSite("m", "a")
	f.same(string(f.stacks(request).Tree), "\x00\x00\x01"+"\x01m\x00\x01"+"\x01a\x02\x00")
}

func TestPprofsForFunctionDetailsAndTheCompiler(t *testing.T) {
	location := func(line uint32, functions ...string) *aggregate.Location {
		l := aggregate.Location{Binary: "/bin/app", Address: uint64(line)}
		for _, function := range functions {
			l.Frames = append(l.Frames, aggregate.Frame{Function: function, Line: line})
		}
		return aggregate.NewLocation(l)
	}
	sample := func(value int64, leafFirst ...*aggregate.Location) aggregate.Row {
		r := row(0, rows.CPU("api", "h1"), "", value)
		r.Stack = aggregate.NewStack(leafFirst)
		return r
	}
	root, serving := location(1, "main"), location(2, "inlined", "serve")
	f := serve(t, sample(8, location(3, "parse"), serving, root), sample(4, location(4, "parse"), serving, root),
		sample(2, location(5, "serve"), root), sample(1, root))

	request := stacksOf(cpu, "")
	request.StackTraceSelector = callSite("main", "serve", "inlined")
	f.same(f.pprof(request), sums{"main:1 serve:2 inlined:2 parse:3": 8, "main:1 serve:2 inlined:2 parse:4": 4})
	request.StackTraceSelector, request.MaxNodes = callSite("main", "serve"), new(int64(3))
	f.same(f.pprof(request), sums{"main:1 serve:2 inlined:2 parse:3": 8, "main:1 serve:2 inlined:2 other": 4, "main:1 serve:5": 2})
	request.StackTraceSelector = &typesv1.StackTraceSelector{GoPgo: &typesv1.GoPGO{KeepLocations: 2, AggregateCallees: true}}
	f.same(f.pprof(request), sums{"serve:2 inlined:2 parse": 12, "main:1 serve": 2, "main": 1})
}
