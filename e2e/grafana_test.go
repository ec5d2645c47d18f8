package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// postTo returns the body of an answer that must have a status.
func postTo(t *testing.T, address, contentType, body string, status int) []byte {
	t.Helper()
	response, err := http.Post(address, contentType, strings.NewReader(body))
	testfleet.Must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s gave %d, %v: %s", address, response.StatusCode, err, answer)
	}
	return answer
}

func TestGrafanasCallsReplay(t *testing.T) {
	t.Parallel()
	replay, python, folder := testenv.Shared(t, "grafana", "replay"), testenv.Program(t, "python3"), t.TempDir()
	fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", folder)
	rows.Commit(t, store.Folder(folder), "random", rows.Random(3, 1000))
	_, address := startServe(t, "--store", folder)
	for _, service := range []string{"gateway", "'; DROP"} {
		want := duckdb(t, fmt.Sprintf("SELECT sum(value) FROM '%s/samples/**/*.parquet' WHERE event = 'cpu' AND service = '%s'", folder, strings.ReplaceAll(service, "'", "''")))
		if printed := strings.Fields(testenv.Run(t, "", python, replay, address, service)); printed[len(printed)-1] != want {
			t.Errorf("the replay of %s printed %q, want the total %s", service, printed, want)
		}
	}
}

func TestPyroscopesClientGetsTheTotalsOfSQL(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	rows.Commit(t, store.Folder(folder), "random", rows.Random(4, 1000))
	_, address := startServe(t, "--store", folder, "--read-token", "reader", "--write-token", "writer")
	for _, user := range []string{"", "grafana:writer@"} {
		for _, route := range []string{"/querier.v1.QuerierService/ProfileTypes", "/settings.v1.SettingsService/Get"} {
			postTo(t, strings.Replace(address, "//", "//"+user, 1)+route, "application/json", "{}", http.StatusUnauthorized)
		}
	}
	if status, _ := answerOf(t, address+"/pyroscope/render-diff"); status != http.StatusUnauthorized {
		t.Errorf("render-diff gave %d without a token", status)
	}
	bearer := connect.UnaryInterceptorFunc(func(call connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			request.Header().Set("Authorization", "Bearer reader")
			return call(ctx, request)
		}
	})
	clients := []querierv1connect.QuerierServiceClient{
		querierv1connect.NewQuerierServiceClient(http.DefaultClient, strings.Replace(address, "//", "//grafana:reader@", 1)),
		querierv1connect.NewQuerierServiceClient(http.DefaultClient, address, connect.WithProtoJSON(), connect.WithInterceptors(bearer)),
	}
	// Rows lie 20 minutes apart, so none is near a bound.
	start, end := rows.Start.UnixMilli()+10*60_000, rows.Start.UnixMilli()+(50*60+10)*60_000
	for _, c := range []struct{ typeID, selector, where string }{
		{"process_cpu:cpu:nanoseconds:cpu:nanoseconds", `{}`, "event = 'cpu'"},
		{"process_cpu:cpu:nanoseconds:cpu:nanoseconds", `{service_name="api",zone="",}`, "event = 'cpu' AND service = 'api' AND labels['zone'] IS NULL"},
		{"memory:alloc_space:bytes:space:bytes", `{arch=~"arm.*", service_name!="db"}`, "event = 'alloc_space' AND arch LIKE 'arm%' AND service != 'db'"},
	} {
		want := duckdb(t, fmt.Sprintf(`SELECT coalesce(host, 'all'), sum(value) FROM '%s/samples/**/*.parquet'
			WHERE %s AND epoch_ms(time) >= %d AND epoch_ms(time) < %d GROUP BY ROLLUP (host) ORDER BY 2 DESC`, folder, c.where, start, end))
		for _, client := range clients {
			flame, err := client.SelectMergeStacktraces(t.Context(), connect.NewRequest(&querierv1.SelectMergeStacktracesRequest{
				ProfileTypeID: c.typeID, LabelSelector: c.selector, Start: start, End: end, MaxNodes: new(int64(100)),
			}))
			testfleet.Must(t, err)
			//nolint:staticcheck // Profiles Drilldown still makes this call.
			merged, err := client.SelectMergeProfile(t.Context(), connect.NewRequest(&querierv1.SelectMergeProfileRequest{
				ProfileTypeID: c.typeID, LabelSelector: c.selector, Start: start, End: end, MaxNodes: new(int64(100)),
			}))
			testfleet.Must(t, err)
			byHost, err := client.SelectSeries(t.Context(), connect.NewRequest(&querierv1.SelectSeriesRequest{
				ProfileTypeID: c.typeID, LabelSelector: c.selector, Start: start, End: end, Step: 45, GroupBy: []string{"host"},
			}))
			testfleet.Must(t, err)
			var inPprof int64
			for _, sample := range merged.Msg.Sample {
				inPprof += sample.Value[0]
			}
			got := fmt.Sprint("all,", flame.Msg.Flamegraph.Total)
			for _, series := range byHost.Msg.Series {
				var total float64
				for _, point := range series.Points {
					total += point.Value
				}
				got += fmt.Sprintf("\n%s,%.0f", series.Labels[0].Value, total)
			}
			if got != want || inPprof != flame.Msg.Flamegraph.Total {
				t.Errorf("%s gave\n%s\nand %d as a pprof; SQL gave\n%s", c.selector, got, inPprof, want)
			}
		}
	}
}

func TestAnswersAgreeWithPyroscopes(t *testing.T) {
	t.Parallel()
	answers := testenv.Shared(t, "grafana", "answers")
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(answers, name))
		testfleet.Must(t, err)
		return data
	}
	_, address := startServe(t, "--store", t.TempDir(), "--flush", "1h")
	var uploads []struct{ Path, Body string }
	testfleet.Must(t, json.Unmarshal(read("input.json"), &uploads))
	for _, upload := range uploads {
		postTo(t, address+upload.Path, "text/plain", upload.Body, http.StatusOK)
	}
	ask := func(name string, into proto.Message) proto.Message {
		method, _, _ := strings.Cut(name, ".")
		answer := postTo(t, address+"/querier.v1.QuerierService/"+method, "application/json", string(read(name+".request.json")), http.StatusOK)
		testfleet.Must(t, protojson.Unmarshal(answer, into))
		return into
	}
	testfleet.Eventually(t, "both uploads are counted", func() bool {
		return len(ask("LabelValues", new(typesv1.LabelValuesResponse)).(*typesv1.LabelValuesResponse).Names) == len(uploads)
	})
	for _, stage := range []string{"uncommitted", "committed"} {
		for name, empty := range map[string]proto.Message{
			"ProfileTypes": new(querierv1.ProfileTypesResponse), "Series": new(querierv1.SeriesResponse), "Diff": new(querierv1.DiffResponse),
			"LabelNames": new(typesv1.LabelNamesResponse), "LabelValues": new(typesv1.LabelValuesResponse),
			"SelectSeries": new(querierv1.SelectSeriesResponse), "SelectSeries.grouped": new(querierv1.SelectSeriesResponse),
			"SelectMergeStacktraces":          new(querierv1.SelectMergeStacktracesResponse),
			"SelectMergeStacktraces.empty":    new(querierv1.SelectMergeStacktracesResponse),
			"SelectMergeStacktraces.maxNodes": new(querierv1.SelectMergeStacktracesResponse),
		} {
			want := proto.Clone(empty)
			testfleet.Must(t, protojson.Unmarshal(read(name+".response.json"), want))
			if diff := cmp.Diff(commonPart(want), commonPart(ask(name, empty)), protocmp.Transform()); diff != "" {
				t.Errorf("%s, %s (-Pyroscope's +ours):\n%s", name, stage, diff)
			}
		}
		stats := ask("GetProfileStats", new(typesv1.GetProfileStatsResponse))
		if !proto.Equal(stats, &typesv1.GetProfileStatsResponse{DataIngested: true, OldestProfileTime: 1798502400000, NewestProfileTime: 1798502460000}) {
			t.Errorf("the stats, %s, are %v", stage, stats)
		}
		audit(t, "--server", address, "--wait")
	}
}

// commonPart drops the labels that each server adds of its own, and adds up the points of each minute, since rows keep no finer time.
func commonPart(answer proto.Message) proto.Message {
	isOwn := func(name string) bool { return name == "pyroscope_spy" || name == "host" || name == "process" }
	switch answer := answer.(type) {
	case *typesv1.LabelNamesResponse:
		answer.Names = slices.DeleteFunc(answer.Names, isOwn)
	case *querierv1.SeriesResponse:
		for _, set := range answer.LabelsSet {
			set.Labels = slices.DeleteFunc(set.Labels, func(pair *typesv1.LabelPair) bool { return isOwn(pair.Name) })
		}
	case *querierv1.SelectSeriesResponse:
		for _, series := range answer.Series {
			var minutes []*typesv1.Point
			for _, point := range series.Points {
				if minute := point.Timestamp / 60_000; len(minutes) == 0 || minutes[len(minutes)-1].Timestamp != minute {
					minutes = append(minutes, &typesv1.Point{Timestamp: minute})
				}
				minutes[len(minutes)-1].Value += point.Value
			}
			series.Points = minutes
		}
	}
	return answer
}
