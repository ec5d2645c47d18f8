package pyroscope

import (
	"context"
	"math"

	"connectrpc.com/connect"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

const (
	defaultMaxNodes = 8192
	allNodes        = math.MaxInt32
)

// stacksRequest is what every request for stacks has.
type stacksRequest interface {
	profileRequest
	GetMaxNodes() int64
	GetStackTraceSelector() *typesv1.StackTraceSelector
	GetProfileIdSelector() []string
	GetTraceIdSelector() []string
}

// parseStacksRequest refuses what it cannot honour, since an answer that ignored it would look right.
func parseStacksRequest(request stacksRequest) (selection, error) {
	merge, _ := request.(*querierv1.SelectMergeStacktracesRequest)
	if len(request.GetProfileIdSelector())+len(request.GetTraceIdSelector())+len(merge.GetSpanSelector()) > 0 {
		return selection{}, unsupported("the IDs of profiles, traces and spans are not stored; select by labels, such as span_name")
	}
	if merge.GetAsync().SizeVT() > 0 {
		return selection{}, unsupported("queries cannot be asynchronous; leave async out")
	}
	return parseSelection(request)
}

// nodeLimit reads max_nodes, which is 0 for the default and negative for no limit.
func nodeLimit(asked int64, byDefault int) int {
	switch {
	case asked == 0:
		return byDefault
	case asked < 0:
		return allNodes
	default:
		return int(min(asked, allNodes))
	}
}

// callSiteOf returns the functions with which stacks must begin, root first.
func callSiteOf(request stacksRequest) (names []string) {
	for _, location := range request.GetStackTraceSelector().GetCallSite() {
		names = append(names, location.GetName())
	}
	return names
}

func (q *querier) SelectMergeStacktraces(ctx context.Context, request *connect.Request[querierv1.SelectMergeStacktracesRequest]) (*connect.Response[querierv1.SelectMergeStacktracesResponse], error) {
	response := new(querierv1.SelectMergeStacktracesResponse)
	var err error
	switch format := request.Msg.Format; format {
	case querierv1.ProfileFormat_PROFILE_FORMAT_UNSPECIFIED, querierv1.ProfileFormat_PROFILE_FORMAT_FLAMEGRAPH:
		response.Flamegraph, err = q.flameGraph(ctx, request.Msg)
	case querierv1.ProfileFormat_PROFILE_FORMAT_TREE:
		var root *node
		if root, err = q.prunedTree(ctx, request.Msg); err == nil {
			response.Tree = root.encode()
		}
	case querierv1.ProfileFormat_PROFILE_FORMAT_PPROF:
		response.Pprof = new(querierv1.PprofProfile)
		response.Pprof.Profile, err = q.pprof(ctx, request.Msg)
	default:
		err = unsupported("the format %s is not served; ask for a flame graph, a tree or a pprof", format)
	}
	return connect.NewResponse(response), err
}

func (q *querier) Diff(ctx context.Context, request *connect.Request[querierv1.DiffRequest]) (*connect.Response[querierv1.DiffResponse], error) {
	diff, err := q.diff(ctx, request.Msg.Left, request.Msg.Right)
	return connect.NewResponse(&querierv1.DiffResponse{Flamegraph: diff}), err
}

func (q *querier) flame(ctx context.Context, request stacksRequest) (*query.Flame, error) {
	of, err := parseStacksRequest(request)
	if err != nil {
		return nil, err
	}
	if request.GetStackTraceSelector().GetGoPgo() != nil {
		return nil, unsupported("go_pgo needs the format PPROF")
	}
	return q.engine.Flame(ctx, of.profileQuery(), allNodes)
}

func (q *querier) prunedTree(ctx context.Context, request stacksRequest) (*node, error) {
	flame, err := q.flame(ctx, request)
	if err != nil {
		return nil, err
	}
	root := newTree(flame, left, callSiteOf(request))
	root.prune(nodeLimit(request.GetMaxNodes(), defaultMaxNodes))
	return root, nil
}

func (q *querier) flameGraph(ctx context.Context, request stacksRequest) (*querierv1.FlameGraph, error) {
	root, err := q.prunedTree(ctx, request)
	if err != nil {
		return nil, err
	}
	g := root.graph(1)
	return &querierv1.FlameGraph{Names: g.names, Levels: g.levels, Total: root.total[left], MaxSelf: g.maxSelf}, nil
}

// diff prunes only after joining the sides. Otherwise a node that one side had lost would look new in the other.
func (q *querier) diff(ctx context.Context, before, after stacksRequest) (*querierv1.FlameGraphDiff, error) {
	if before.GetProfileTypeID() != after.GetProfileTypeID() {
		return nil, invalid("left has the profile type %.200q and right %.200q; give both the same", before.GetProfileTypeID(), after.GetProfileTypeID())
	}
	// Both sides are read before either becomes a tree, which takes several times the memory of its columns.
	first, err := q.flame(ctx, before)
	if err != nil {
		return nil, err
	}
	second, err := q.flame(ctx, after)
	if err != nil {
		return nil, err
	}
	root := newTree(first, left, callSiteOf(before))
	root.absorb(newTree(second, right, callSiteOf(after)))
	root.prune(max(nodeLimit(before.GetMaxNodes(), nodeLimit(after.GetMaxNodes(), defaultMaxNodes)), nodeLimit(after.GetMaxNodes(), 0)))
	g := root.graph(2)
	return &querierv1.FlameGraphDiff{
		Names: g.names, Levels: g.levels, MaxSelf: g.maxSelf,
		Total: saturate.Add(root.total[left], root.total[right]), LeftTicks: root.total[left], RightTicks: root.total[right],
	}, nil
}
