package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/grafana/pyroscope-go"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/fleetprof/fleetprof/internal/testkit/receivetest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestEveryProducerReachesTheStore(t *testing.T) {
	store := t.TempDir()
	root := testenv.Unpack(t, testenv.Shared(t, "producers", "abseil.tar.zst"), testenv.Shared(t, "producers", "android.tar.zst"), testenv.Shared(t, "producers", "pprof.tar.zst"))
	fleetprof(t, "run", testenv.Shared(t, "perfdata"), "--store", store, "--label", "service=public")
	for _, name := range []string{"abseil", "android", "pprof"} {
		fleetprof(t, "run", filepath.Join(root, name), "--store", store, "--label", "service="+name)
	}
	table := fmt.Sprintf("'%s/samples/**/*.parquet'", store)
	listed := fmt.Sprintf("(SELECT sum(value::BIGINT) FROM read_csv('%s', all_varchar = true) WHERE fact = ", testenv.Shared(t, "perfdata", "expected.tsv"))
	for query, want := range map[string]string{
		"SELECT sum(samples), sum(value) FROM %s WHERE service = 'public'":                                   duckdb(t, "SELECT "+listed+"'samples'), "+listed+"'period_sum')"),
		"SELECT sum(samples) FROM %s WHERE service = 'android' AND event <> 'off-cpu'":                       "861",
		"SELECT sum(value) // 1000000 FROM %s WHERE service = 'android' AND event = 'off-cpu'":               "359",
		"SELECT leaf, sum(value) FROM %s WHERE service = 'abseil' GROUP BY ALL ORDER BY 2":                   "Finish,7\nParseRequest,500\nReserve,12288",
		"SELECT sum(samples), sum(value) FROM %s WHERE service = 'pprof' AND event = 'cpu'":                  "930,9300000000",
		"SELECT sum(value) FROM %s WHERE service = 'pprof' AND event <> 'cpu' GROUP BY event ORDER BY event": "83134\n350314738\n3500\n690508213\n11445\n7721316\n41063\n80935293",
	} {
		if got := duckdb(t, fmt.Sprintf(query, table)); got != want {
			t.Errorf("%s gives\n%s\nwant\n%s", query, got, want)
		}
	}
}

// sdkWitness passes the SDK's requests on, and adds up the profiles in them with pprof's own parser.
type sdkWitness struct {
	t      *testing.T
	mutex  sync.Mutex
	totals map[string]int64
}

func (w *sdkWitness) Do(request *http.Request) (*http.Response, error) {
	copied := request.Clone(context.Background())
	copied.Body, _ = request.GetBody()
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.StatusCode != http.StatusOK {
		w.t.Errorf("an upload of the SDK failed: %v, %v", response, err)
		return response, err
	}
	file, _, err := copied.FormFile("profile")
	if err != nil {
		return response, err
	}
	p, err := profile.Parse(file)
	if err != nil {
		return response, err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, sample := range p.Sample {
		for i, value := range sample.Value {
			w.totals[p.SampleType[i].Type] += value
		}
	}
	return response, nil
}

var hoarded []byte

//go:noinline
func burnForTheSDK(context.Context) {
	for started := time.Now(); time.Since(started) < 400*time.Millisecond; {
		hoarded = bytes.Repeat([]byte{1}, 1<<16)
	}
}

func TestRealClientsReachSQL(t *testing.T) {
	store := t.TempDir()
	_, url := startServe(t, "--store", store)

	witness := &sdkWitness{t: t, totals: map[string]int64{}}
	profiler, err := pyroscope.Start(pyroscope.Config{ApplicationName: "sdk.shop", ServerAddress: url, Tags: map[string]string{"zone": "a"}, HTTPClient: witness})
	if err != nil {
		t.Fatal(err)
	}
	pyroscope.TagWrapper(t.Context(), pyroscope.Labels("route", "/pay"), burnForTheSDK)
	profiler.Flush(true)
	if err := profiler.Stop(); err != nil {
		t.Fatal(err)
	}

	conn, err := grpc.NewClient(strings.TrimPrefix(url, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := pprofileotlp.NewGRPCClient(conn).Export(t.Context(), receivetest.OTLP("over-grpc", time.Now()), grpc.UseCompressor(gzip.Name)); err != nil {
		t.Fatal(err)
	}
	post := func(route, kind string, body []byte) {
		response, err := http.Post(url+route, kind, bytes.NewReader(body))
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s: %v, %v", route, response, err)
		}
		response.Body.Close()
	}
	request, _ := receivetest.OTLP("over-http", time.Now()).MarshalProto()
	post("/v1development/profiles", "application/x-protobuf", request)

	// A capture counts once, by whichever way it comes.
	captures, _ := filepath.Glob(testenv.Root("examples", "fleet", "*", "perf.data*"))
	capture, err := os.ReadFile(captures[0])
	if err != nil {
		t.Fatal(err)
	}
	post("/api/v1/ingest?service=file", "application/octet-stream", capture)
	fleetprof(t, "status", "--server", url, "--wait")
	once := sumOfSamples(t, store, "samples", "service = 'file'")
	fleetprof(t, "send", captures[0], "--server", url, "--label", "service=file")
	fleetprof(t, "status", "--server", url, "--wait")
	if twice := sumOfSamples(t, store, "samples", "service = 'file'"); once == "0" || twice != once {
		t.Errorf("the capture has %s samples, and %s after it was sent again", once, twice)
	}

	witness.mutex.Lock()
	defer witness.mutex.Unlock()
	sent := witness.totals
	for query, want := range map[string]string{
		"SELECT sum(samples), sum(value) FROM %s WHERE service = 'sdk.shop' AND event = 'cpu' AND labels['zone'] = 'a'": fmt.Sprint(sent["samples"], ",", sent["cpu"]),
		"SELECT sum(value) FROM %s WHERE service = 'sdk.shop' AND event = 'alloc_space'":                                fmt.Sprint(sent["alloc_space"]),
		"SELECT DISTINCT labels['route'] FROM %s WHERE event = 'cpu' AND folded LIKE '%%burnForTheSDK%%'":               "/pay",
		"SELECT service, host, event, sum(value) FROM %s WHERE leaf = 'leaf' GROUP BY ALL ORDER BY ALL": "over-grpc,node-1,alloc_space,4608\nover-grpc,node-1,cpu,150000000\n" +
			"over-http,node-1,alloc_space,4608\nover-http,node-1,cpu,150000000",
	} {
		if got := duckdb(t, fmt.Sprintf(query, "'"+store+"/samples/**/*.parquet'")); got != want {
			t.Errorf("%s gives\n%s\nwant\n%s", query, got, want)
		}
	}
}

func TestOtherProjectsClientsStayOutOfTheProgram(t *testing.T) {
	modules := testenv.Run(t, "", "go", "version", "-m", program(t))
	if found := regexp.MustCompile(`pyroscope-go|collector/pdata`).FindString(modules); found != "" || !strings.Contains(modules, "google/pprof") {
		t.Errorf("the program links %q:\n%s", found, modules)
	}
}
