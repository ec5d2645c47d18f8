package pyroscope

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

// flamebearer is the JSON of Pyroscope's older routes. Unlike Connect's, it has plain numbers.
type flamebearer struct {
	Version int `json:"version"`
	Graph   struct {
		Names    []string  `json:"names"`
		Levels   [][]int64 `json:"levels"`
		NumTicks int64     `json:"numTicks"`
		MaxSelf  int64     `json:"maxSelf"`
	} `json:"flamebearer"`
	Metadata struct {
		Format     string `json:"format"`
		Name       string `json:"name"`
		Units      string `json:"units"`
		SampleRate int64  `json:"sampleRate"`
	} `json:"metadata"`
	LeftTicks  *int64 `json:"leftTicks,omitempty"`
	RightTicks *int64 `json:"rightTicks,omitempty"`
}

// leveled is a flame graph or the difference of two.
type leveled interface {
	GetNames() []string
	GetLevels() []*querierv1.Level
	GetTotal() int64
	GetMaxSelf() int64
}

func newFlamebearer(format, typeID string, g leveled) (*flamebearer, error) {
	f := &flamebearer{Version: 1}
	f.Graph.Names, f.Graph.NumTicks, f.Graph.MaxSelf = g.GetNames(), g.GetTotal(), g.GetMaxSelf()
	for _, level := range g.GetLevels() {
		f.Graph.Levels = append(f.Graph.Levels, level.Values)
	}
	t, err := parseType(typeID)
	f.Metadata.Format, f.Metadata.Name, f.Metadata.Units, f.Metadata.SampleRate = format, t.sampleType, "objects", 1
	switch t.storedUnit() {
	case "nanoseconds": // Clients show samples as time, by their rate.
		f.Metadata.Units, f.Metadata.SampleRate = "samples", time.Second.Nanoseconds()
	case "bytes":
		f.Metadata.Units = "bytes"
	}
	return f, err
}

// rendering serves a route whose parameters are in the URL.
func (q *querier) rendering(route func(context.Context, url.Values) (*flamebearer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var answer *flamebearer
		err := q.recovering(r.Context(), func() error {
			values, err := url.ParseQuery(r.URL.RawQuery)
			if err != nil {
				return invalid("the URL: %w; percent-encode each value", err)
			}
			if format := values.Get("format"); format != "" && format != "json" {
				return unsupported("the format %.40q is not served; ask for json", format)
			}
			answer, err = route(r.Context(), values)
			return err
		})
		if err != nil {
			_ = connect.NewErrorWriter().Write(w, r, err) // It fails only if the client has gone.
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // Likewise.
	})
}

func (q *querier) render(ctx context.Context, values url.Values) (*flamebearer, error) {
	request, err := parseRendered(values, time.Now(), "query", "from", "until")
	if err != nil {
		return nil, err
	}
	flame, err := q.flameGraph(ctx, request)
	if err != nil {
		return nil, err
	}
	return newFlamebearer("single", request.ProfileTypeID, flame)
}

func (q *querier) renderDiff(ctx context.Context, values url.Values) (_ *flamebearer, err error) {
	var requests [2]*querierv1.SelectMergeStacktracesRequest
	now := time.Now()
	for side, prefix := range []string{"left", "right"} {
		if requests[side], err = parseRendered(values, now, prefix+"Query", prefix+"From", prefix+"Until"); err != nil {
			return nil, err
		}
	}
	diff, err := q.diff(ctx, requests[left], requests[right])
	if err != nil {
		return nil, err
	}
	f, err := newFlamebearer("double", requests[left].ProfileTypeID, diff)
	f.LeftTicks, f.RightTicks = &diff.LeftTicks, &diff.RightTicks
	return f, err
}

// parseRendered reads the parameters of the given names, of which the first is TYPE{SELECTOR}.
func parseRendered(values url.Values, now time.Time, selection, from, until string) (*querierv1.SelectMergeStacktracesRequest, error) {
	text := values.Get(selection)
	typeID, _, _ := strings.Cut(text, "{")
	request := &querierv1.SelectMergeStacktracesRequest{ProfileTypeID: strings.TrimSpace(typeID), LabelSelector: text[len(typeID):]}
	if request.ProfileTypeID == "" {
		return nil, invalid("%s needs a profile type, as in process_cpu:cpu:nanoseconds:cpu:nanoseconds{}", selection)
	}
	for name, bound := range map[string]*int64{from: &request.Start, until: &request.End} {
		if text := values.Get(name); text != "" {
			at, err := query.ParseTime(text, now)
			if err != nil {
				return nil, invalid("%s: %w", name, err)
			}
			*bound = at.UnixMilli()
		}
	}
	limit := cmp.Or(values.Get("max-nodes"), values.Get("maxNodes"), "0")
	maxNodes, err := strconv.ParseInt(limit, 10, 64)
	if err != nil {
		return nil, invalid("max-nodes: %.40q is not a number", limit)
	}
	request.MaxNodes = &maxNodes
	return request, nil
}
