package queryapi

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

type exchange struct {
	path   string
	status int
	holds  string
}

func check(t *testing.T, engine *query.Engine, exchanges ...exchange) {
	t.Helper()
	mux := http.NewServeMux()
	Mount(mux.Handle, engine)
	MountCreate(mux.Handle, engine, nil)
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, x := range exchanges {
		response, err := server.Client().Get(server.URL + x.path)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || response.StatusCode != x.status || !strings.Contains(string(body), x.holds) || x.status != http.StatusOK && !json.Valid(body) {
			t.Errorf("%s gave %d, %v: %s\nwant %d with %s", x.path, response.StatusCode, err, body, x.status, x.holds)
		}
	}
}

func TestAnEmptyStoreIsAnAnswerToThePage(t *testing.T) {
	check(t, &query.Engine{Store: store.Folder(t.TempDir())},
		exchange{"/ui/api/catalog", 200, `"events":[]`},
		exchange{"/ui/api/timeline", 200, `"values":[]`},
		exchange{"/ui/api/flame", 200, `has no samples yet`},
		exchange{"/ui/api/function?name=f", 200, `"callers":[]`},
		exchange{"/ui/api/breakdown?by=host", 200, `"groups":[]`},
		exchange{"/ui/api/health", 200, `"stops":[]`},
		exchange{"/api/v1/afdo", 200, `{"profiles":[]}`},
		exchange{"/api/v1/query", 404, `has no samples yet`})
}

func TestAnswersAndRefusals(t *testing.T) {
	engine := &query.Engine{Store: store.Folder(t.TempDir()), Cache: query.NewCache(0)}
	at := rows.Start.UnixMicro()
	rows.Commit(t, engine.Store, "a", []aggregate.Row{
		{Time: at, Series: rows.CPU("api", "h1", "release", "1"), Stack: rows.Stack("main a;b"), Unwind: "complete", Counts: aggregate.Counts{Samples: 1, Value: 10}},
		{Time: at + 120e6, Series: rows.CPU("api", "h2"), Stack: rows.Stack("main"), Unwind: "no rule", Counts: aggregate.Counts{Samples: 2, Value: 20}},
	})
	check(t, engine,
		exchange{"/ui/api/catalog", 200, `"last":"2026-03-01T00:02:00Z","end":"2026-03-01T00:03:00Z","events":[{"name":"cpu","unit":"nanoseconds","kind":"sampled","samples":3}]`},
		exchange{"/ui/api/catalog?select=host=h1", 200, `"host":["h1"],"process":["api"],"release":["1"]`},
		exchange{"/ui/api/timeline", 200, `"start":"2026-03-01T00:00:00Z","step_seconds":60,"values":[10,0,20]`},
		exchange{"/ui/api/flame?base-select=host=h1", 200, `"names":["main","a;b"],"nodes":{"name":[0,1],"depth":[0,1],"kind":"uu","self":[20,10],"total":[30,10],"base_self":[0,10],"base_total":[10,10]}`},
		exchange{"/ui/api/function?name=a%3Bb", 200, `"callers":[{"name":"main","value":10}]`},
		exchange{"/ui/api/breakdown?by=release", 200, `[{"value":"","total":20},{"value":"1","total":10}]`},
		exchange{"/ui/api/health", 200, `{"service":"api","binary":"/bin/app","reason":"no rule","samples":2,"advice":"Record with -e cpu-clock --call-graph dwarf`},
		exchange{"/api/v1/query?format=folded", 200, "main 2\nmain;a\\x3bb 1\n"},
		exchange{"/api/v1/query?focus=a;b", 400, "percent-encode"},
		exchange{"/api/v1/query?selct=host=h1", 400, "no such parameter"},
		exchange{"/api/v1/pprof?from=soon", 400, "from: time"},
		exchange{"/ui/api/flame?max-nodes=0", 400, "max-nodes"})
	engine.MaxBytes = 1
	check(t, engine, exchange{"/api/v1/query", 422, "too many distinct stacks"})
}

func TestAKeptAnswerIsCompressedOnlyForThoseWhoAsk(t *testing.T) {
	engine, mux := &query.Engine{Store: store.Folder(t.TempDir()), Cache: query.NewCache(0)}, http.NewServeMux()
	rows.Commit(t, engine.Store, "a", rows.Random(1, 400))
	Mount(mux.Handle, engine)
	var want []byte
	for _, c := range [][2]string{{"", ""}, {"br, GZIP;q=0.5", "gzip"}, {"gzip; q=0", ""}, {"gzip", "gzip"}} {
		request, response := httptest.NewRequest(http.MethodGet, "/api/v1/query?format=folded", nil), httptest.NewRecorder()
		request.Header.Set("Accept-Encoding", c[0])
		mux.ServeHTTP(response, request)
		got := response.Body.Bytes()
		if plain, err := gzip.NewReader(response.Body); c[1] == "gzip" && err == nil {
			got, _ = io.ReadAll(plain)
		}
		if want == nil {
			want = got
		}
		if encoding := response.Header().Get("Content-Encoding"); encoding != c[1] || len(got) < 2000 || !bytes.Equal(got, want) {
			t.Errorf("accepting %q gave %d bytes in the encoding %q, want %d in %q", c[0], len(got), encoding, len(want), c[1])
		}
	}
}

func TestAFDODownloadsStayInTheirFolder(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	for key, content := range map[string]string{
		"afdo/latest/arm64/a%20b.afdo": "profile", "other": "secret",
		"afdo/latest/arm64/a%20b.json": `{"version":1,"files":[{"key":"afdo/latest/arm64/a%20b.afdo","format":"gcov3"}]}`,
	} {
		if err := store.Put(t.Context(), bucket, key, []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	check(t, &query.Engine{Store: bucket},
		exchange{"/api/v1/afdo", 200, `"url":"/api/v1/afdo/latest/arm64/a%2520b.afdo"`},
		exchange{"/api/v1/afdo/latest/arm64/a%2520b.afdo", 200, "profile"},
		exchange{"/api/v1/afdo/latest/arm64/none.afdo", 404, "not found"},
		exchange{"/api/v1/afdo/latest", 404, "not found"},
		exchange{"/api/v1/afdo/..%2Fother", 404, "not found"})
}

func TestADamagedFileCostsOnlyItsOwnRows(t *testing.T) {
	engine := &query.Engine{Store: store.Folder(t.TempDir())}
	for _, host := range []string{"damaged", "sound"} {
		rows.Commit(t, engine.Store, host, []aggregate.Row{
			{Time: rows.Start.UnixMicro(), Series: rows.CPU("api", host), Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1, Value: 10}},
		})
	}
	if err := store.Put(t.Context(), engine.Store, archive.Samples.Key(rows.Start, "damaged"), []byte("PAR1")); err != nil {
		t.Fatal(err)
	}
	check(t, engine,
		exchange{"/ui/api/flame", 200, `"total":10,`},
		exchange{"/ui/api/flame", 200, `damaged files of these dates (1)`},
		exchange{`/api/v1/query?select={host="damaged"}`, 404, `damaged files of these dates (1)`})
}
