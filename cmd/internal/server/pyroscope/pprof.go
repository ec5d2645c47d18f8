package pyroscope

import (
	"bytes"
	"context"
	"math"
	"slices"

	"connectrpc.com/connect"
	"github.com/google/pprof/profile"
	googlev1 "github.com/grafana/pyroscope/api/gen/proto/go/google/v1"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"
)

func (q *querier) SelectMergeProfile(ctx context.Context, request *connect.Request[querierv1.SelectMergeProfileRequest]) (*connect.Response[googlev1.Profile], error) {
	merged, err := q.pprof(ctx, request.Msg)
	return connect.NewResponse(merged), err
}

func (q *querier) pprof(ctx context.Context, request stacksRequest) (*googlev1.Profile, error) {
	of, err := parseStacksRequest(request)
	if err != nil {
		return nil, err
	}
	p, err := q.readPprof(ctx, of)
	if err != nil {
		return nil, err
	}
	if pgo := request.GetStackTraceSelector().GetGoPgo(); pgo != nil {
		trimForCompiler(p, pgo)
	} else {
		callSite := callSiteOf(request)
		p.Sample = slices.DeleteFunc(p.Sample, func(sample *profile.Sample) bool { return locationsOf(callSite, sample) < 0 })
		pruneSamples(p, nodeLimit(request.GetMaxNodes(), allNodes), callSite)
	}
	var encoded bytes.Buffer
	if err := p.Compact().WriteUncompressed(&encoded); err != nil {
		return nil, err
	}
	message := new(googlev1.Profile)
	return message, message.UnmarshalVT(encoded.Bytes())
}

// readPprof returns a profile without labels, and with only the type's own values, since clients read the first.
func (q *querier) readPprof(ctx context.Context, of selection) (*profile.Profile, error) {
	t := of.profileType
	sampleTypes := []*profile.ValueType{{Type: t.sampleType, Unit: t.sampleUnit}}
	answer, err := q.engine.Run(ctx, of.profileQuery())
	if isEmpty(err) {
		return &profile.Profile{SampleType: sampleTypes, PeriodType: &profile.ValueType{Type: t.periodType, Unit: t.periodUnit}}, nil
	}
	var encoded bytes.Buffer
	if err == nil {
		err = answer.Write(&encoded)
	}
	if err != nil {
		return nil, err
	}
	p, err := profile.Parse(&encoded)
	if err != nil {
		return nil, err
	}
	p.SampleType, p.DefaultSampleType = sampleTypes, ""
	for _, sample := range p.Sample {
		*sample = profile.Sample{Location: sample.Location, Value: sample.Value[len(sample.Value)-1:]}
	}
	return p, nil
}

// locationsOf returns how many of a sample's outermost locations a call site covers, or -1 if the stack does not begin with it.
func locationsOf(callSite []string, sample *profile.Sample) (count int) {
	for ; len(callSite) > 0; count++ {
		if count == len(sample.Location) {
			return -1
		}
		lines := sample.Location[len(sample.Location)-1-count].Line
		for i := len(lines) - 1; i >= 0 && len(callSite) > 0; i, callSite = i-1, callSite[1:] {
			if lines[i].Function.Name != callSite[0] {
				return -1
			}
		}
	}
	return count
}

// pruneSamples ends each stack in "other" where it leaves the heaviest nodes. A call site stays whole, since its lines are what is asked for.
func pruneSamples(p *profile.Profile, maxNodes int, callSite []string) {
	if maxNodes == allNodes {
		return
	}
	type edge struct {
		parent   int
		location *profile.Location
	}
	nodes := map[edge]int{}
	var weights []float64
	for _, sample := range p.Sample {
		at := -1
		for _, location := range slices.Backward(sample.Location) {
			child, known := nodes[edge{at, location}]
			if !known {
				child, nodes[edge{at, location}], weights = len(weights), len(weights), append(weights, 0)
			}
			at = child
			weights[at] += math.Abs(float64(sample.Value[0]))
		}
	}
	keeps, kept := heaviest(weights, maxNodes), make([]bool, len(weights))
	for at, weight := range weights {
		kept[at] = keeps(weight)
	}
	function := &profile.Function{ID: uint64(len(p.Function) + 1), Name: otherName}
	p.Function = append(p.Function, function)
	other := addLocation(p, profile.Location{Line: []profile.Line{{Function: function}}})
	for _, sample := range p.Sample {
		at, belowCallSite := -1, len(sample.Location)-locationsOf(callSite, sample)
		for i, location := range slices.Backward(sample.Location) {
			if at = nodes[edge{at, location}]; !kept[at] && i < belowCallSite {
				sample.Location[i], sample.Location = other, sample.Location[i:]
				break
			}
		}
	}
}

// trimForCompiler leaves what Go's profile-guided optimization reads: the innermost calls, and the lines that they are made from.
func trimForCompiler(p *profile.Profile, pgo *typesv1.GoPGO) {
	lineless := map[*profile.Location]*profile.Location{}
	for _, sample := range p.Sample {
		if keep := int(pgo.KeepLocations); keep > 0 && keep < len(sample.Location) {
			sample.Location = sample.Location[:keep]
		}
		if !pgo.AggregateCallees || len(sample.Location) == 0 {
			continue
		}
		leaf := sample.Location[0]
		if lineless[leaf] == nil {
			lines := slices.Clone(leaf.Line)
			lines[0] = profile.Line{Function: lines[0].Function}
			lineless[leaf] = addLocation(p, profile.Location{Mapping: leaf.Mapping, Line: lines})
		}
		sample.Location[0] = lineless[leaf]
	}
}

func addLocation(p *profile.Profile, location profile.Location) *profile.Location {
	location.ID = uint64(len(p.Location) + 1)
	p.Location = append(p.Location, &location)
	return &location
}
