package receive

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fleetprof/fleetprof/internal/testkit/receivetest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// sink counts each (producer, ordinal) once, as workers do.
type sink struct {
	*http.ServeMux
	down atomic.Bool

	mutex sync.Mutex
	marks map[string]uint64
	rows  []string
	last  *batch.Batch
}

func newSink() *sink {
	s := &sink{ServeMux: http.NewServeMux(), marks: map[string]uint64{}}
	Register(s.Handle, Config{Publish: s.publish})
	return s
}

func (s *sink) publish(_ context.Context, b *batch.Batch) error {
	if _, err := batch.Encode(b); err != nil {
		panic(err)
	}
	if s.down.Load() {
		return errors.New("the queue is full")
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i, sample := range b.All() {
		if ordinal := b.FirstOrdinal + uint64(i); ordinal >= s.marks[string(b.Producer)] {
			s.marks[string(b.Producer)] = ordinal + 1
			series := b.Series[sample.Series]
			s.rows = append(s.rows, fmt.Sprint(series.Service, " ", series.Labels, " ", series.Event, " ", sample.Count, sample.Value))
		}
	}
	s.last = b
	return nil
}

// want checks the rows since the last call.
func (s *sink) want(t *testing.T, rows ...string) {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if diff := cmp.Diff(rows, s.rows); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	s.rows = nil
}

// post sends a body with headers given as name and value, and checks the status.
func (s *sink) post(t *testing.T, status int, target string, body []byte, headers ...string) *httptest.ResponseRecorder {
	t.Helper()
	request, response := httptest.NewRequest(http.MethodPost, target, bytes.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if s.ServeHTTP(response, request); response.Code != status {
		t.Errorf("%s: status %d, want %d: %s", target, response.Code, status, response.Body)
	}
	return response
}

func (s *sink) dial(t *testing.T) *grpc.ClientConn {
	server := httptest.NewUnstartedServer(s)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	conn, err := grpc.NewClient(server.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

// formOf returns a form of files given as name and content, and its content type.
func formOf(parts ...string) ([]byte, string) {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for i := 0; i < len(parts); i += 2 {
		part, _ := w.CreateFormFile(parts[i], parts[i])
		_, _ = io.WriteString(part, parts[i+1])
	}
	w.Close()
	return body.Bytes(), w.FormDataContentType()
}

func heap(allocated, inUse int64) []byte {
	function := &profile.Function{ID: 1, Name: "main"}
	stack := []*profile.Location{{ID: 1, Line: []profile.Line{{Function: function}}}}
	var data bytes.Buffer
	_ = (&profile.Profile{
		SampleType: []*profile.ValueType{{Type: "alloc_space", Unit: "bytes"}, {Type: "inuse_space", Unit: "bytes"}},
		Function:   []*profile.Function{function}, Location: stack, Sample: []*profile.Sample{{Location: stack, Value: []int64{allocated, inUse}}},
	}).Write(&data)
	return data.Bytes()
}

func TestFiles(t *testing.T) {
	const route = "/api/v1/ingest?service=shop&label=zone=a"
	s, stacks := newSink(), []byte("main;work 3\n")
	answer := s.post(t, 200, route, stacks, "Content-Type", "application/x-www-form-urlencoded")
	if got := answer.Body.String(); got != `{"format":"folded","samples":3,"lost":0,"warnings":[]}`+"\n" {
		t.Errorf("the answer is %s", got)
	}
	s.post(t, 200, route, gzipped(stacks), "Content-Encoding", "gzip")
	s.want(t, "shop map[zone:a] samples 3 3")
	for _, key := range []string{"one", "two", "one"} {
		s.post(t, 200, route, stacks, keyHeader, key)
	}
	s.want(t, "shop map[zone:a] samples 3 3", "shop map[zone:a] samples 3 3")

	body, kind := formOf("bad.txt", "no profile", "good.folded", "main 9\n")
	if answer := s.post(t, 422, route, body, "Content-Type", kind); !strings.Contains(answer.Body.String(), "bad.txt") {
		t.Errorf("the answer is %s", answer.Body)
	}
	s.want(t, "shop map[zone:a] samples 9 9")
}

func TestStatusCodes(t *testing.T) {
	s, stacks := newSink(), []byte("main 1\n")
	bomb := gzipped(bytes.Repeat([]byte("a 1\n"), maxProfileBytes/4+1))
	for _, route := range []string{"/api/v1/ingest?service=a", "/ingest?name=a"} {
		s.post(t, 413, route, bomb)
		s.post(t, 415, route, stacks, "Content-Encoding", "br")
		s.post(t, 422, route, []byte("\x7fELF"))
		broken, answer := io.MultiReader(bytes.NewReader(stacks), iotest.ErrReader(io.ErrUnexpectedEOF)), httptest.NewRecorder()
		if s.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, route, broken)); answer.Code != http.StatusRequestTimeout {
			t.Errorf("%s: a broken upload gives %d", route, answer.Code)
		}
		s.down.Store(true)
		if s.post(t, 503, route, stacks).Header().Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		s.down.Store(false)
	}
	for _, route := range []string{"/api/v1/ingest?label=a", "/api/v1/ingest?servce=a", "/api/v1/ingest?label=a=%ff", "/ingest", "/ingest?name=a%7Bb", "/ingest?name=a&from=soon", "/ingest?name=a&sampleRate=-1"} {
		s.post(t, 400, route, stacks)
	}
	s.post(t, 422, "/ingest?name=a&format=jfr", stacks)
	s.want(t)
}

func TestPyroscopeText(t *testing.T) {
	s := newSink()
	for _, from := range []any{noon.Unix(), noon.UnixMilli(), noon.UnixMicro(), noon.UnixNano()} {
		s.post(t, 200, fmt.Sprintf("/ingest?name=%s&sampleRate=50&from=%d", url.QueryEscape("my.app.cpu{zone=a, __session_id__=1}"), from), []byte("main;work 3\r\n"))
		s.want(t, "my.app map[zone:a] cpu 3 60000000")
		if got := time.UnixMicro(s.last.Samples.TimeDeltas[0]); !got.Equal(noon) {
			t.Errorf("from=%d gives %v", from, got)
		}
	}
	s.post(t, 200, "/pyroscope/ingest?name=my.app&format=lines", []byte("main;work\nmain 2\n"))
	s.post(t, 200, "/ingest?name=app.inuse_space&units=bytes", []byte("main 512\n"))
	s.want(t, "my.app map[] cpu 1 10000000", "my.app map[] cpu 1 10000000", "app map[] inuse_space 1 512")
	if series := s.last.Series[0]; series.Kind != batch.Kind_KIND_GAUGE || series.Unit != "bytes" || s.last.Samples.Snapshots[0] != 1 {
		t.Errorf("got %v", s.last)
	}
}

func TestPyroscopeForm(t *testing.T) {
	s := newSink()
	for range 2 { // Each form has a boundary of its own.
		body, kind := formOf("profile", string(heap(500, 70)), "prev_profile", string(heap(200, 90)), "sample_type_config", `{"alloc_space":{"cumulative":true}}`)
		s.post(t, 200, "/ingest?name=app", body, "Content-Type", kind, keyHeader, "one")
	}
	s.want(t, "app map[] alloc_space 1 300", "app map[] inuse_space 1 70")
}

func TestUploadsShareFewIdentities(t *testing.T) {
	s := newSink()
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() { s.post(t, 200, "/ingest?name=app", []byte("main 1\n")) })
	}
	if clients.Wait(); len(s.rows) != 100 || len(s.marks) > poolSize {
		t.Errorf("%d equal uploads count, under %d identities", len(s.rows), len(s.marks))
	}
}

func pushOf(id string) []byte {
	message := func(fields ...[]byte) (data []byte) {
		for i, field := range fields {
			data = protowire.AppendBytes(protowire.AppendTag(data, protowire.Number(i+1), protowire.BytesType), field)
		}
		return data
	}
	return message(message(message([]byte("service_name"), []byte("app")), message(heap(5, 7), []byte(id))))
}

func TestPush(t *testing.T) {
	const route = "/push.v1.PusherService/Push"
	s, rows := newSink(), []string{"app map[] alloc_space 1 5", "app map[] inuse_space 1 7"}
	s.down.Store(true)
	if got := s.post(t, 503, route, pushOf("1"), "Content-Type", "application/proto").Body.String(); !strings.Contains(got, `"code":"unavailable"`) {
		t.Errorf("the answer is %s", got)
	}
	s.down.Store(false)
	for range 2 {
		s.post(t, 200, route, gzipped(pushOf("1")), "Content-Type", "application/proto", "Content-Encoding", "gzip")
	}
	s.want(t, rows...)

	encoded, _ := json.Marshal(heap(5, 7))
	text := fmt.Appendf(nil, `{"series":[{"labels":[{"name":"service_name","value":"app"},{"name":"__name__","value":"memory"}],"samples":[{"rawProfile":%s}]}]}`, encoded)
	if got := s.post(t, 200, route, text, "Content-Type", "application/json").Body.String(); got != "{}" {
		t.Errorf("the answer is %s", got)
	}
	s.want(t, rows...)

	request := new(emptypb.Empty)
	request.ProtoReflect().SetUnknown(pushOf("2"))
	if err := s.dial(t).Invoke(t.Context(), route, request, new(emptypb.Empty)); err != nil {
		t.Fatal(err)
	}
	s.want(t, rows...)
	s.post(t, 400, route, []byte("\x0a\x7f"), "Content-Type", "application/proto")
}

func TestOTLP(t *testing.T) {
	const route, cpu = "/v1development/profiles", "shop map[container.id:c1 thread.name:worker] cpu 1 50000000"
	s, request := newSink(), receivetest.OTLP("shop", noon)
	rows := []string{cpu, cpu, cpu, "shop map[container.id:c1] alloc_space 1 4096", "shop map[container.id:c1] alloc_space 1 512"}
	binary, _ := request.MarshalProto()
	text, _ := request.MarshalJSON()

	if err := pprofileotlp.NewExportResponse().UnmarshalProto(s.post(t, 200, route, gzipped(binary), "Content-Type", "application/x-protobuf", "Content-Encoding", "gzip").Body.Bytes()); err != nil {
		t.Error(err)
	}
	s.want(t, rows...)
	b := s.last
	if caller := b.Locations[1]; caller.Address != 0x401233 || !caller.ElfAddress || b.Binaries[0].BuildId != "abcd" ||
		b.Series[0].Host != "node-1" || b.Series[0].NumericLabels[0].Value != 42 || b.Samples.TimeDeltas[1] != 1e6 {
		t.Errorf("got %v", b)
	}
	s.post(t, 200, route, text, "Content-Type", "application/json; charset=utf-8")
	s.want(t, rows...)
	for _, file := range [][]byte{binary, text} {
		s.post(t, 200, "/api/v1/ingest", file)
		s.want(t, rows...)
	}

	client := pprofileotlp.NewGRPCClient(s.dial(t))
	export := func(want codes.Code) {
		t.Helper()
		if _, err := client.Export(t.Context(), request, grpc.UseCompressor("gzip")); status.Code(err) != want {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	export(codes.OK)
	s.want(t, rows...)
	s.down.Store(true)
	export(codes.Unavailable)
	s.post(t, 503, route, binary, "Content-Type", "application/x-protobuf")
	s.down.Store(false)

	s.post(t, 415, route, binary, "Content-Type", "text/plain")
	request.Profiles().ResourceProfiles().At(0).ScopeProfiles().At(0).Profiles().At(1).Samples().At(0).AttributeIndices().Append(4096)
	export(codes.InvalidArgument)
	binary, _ = request.MarshalProto()
	s.post(t, 400, route, binary, "Content-Type", "application/x-protobuf")
	s.want(t)
}

func FuzzRoutes(f *testing.F) {
	routes := []string{"/v1development/profiles", "/push.v1.PusherService/Push", "/ingest"}
	binary, _ := receivetest.OTLP("shop", noon).MarshalProto()
	text, _ := receivetest.OTLP("shop", noon).MarshalJSON()
	f.Add(uint8(0), "", binary)
	f.Add(uint8(3), "", text)
	f.Add(uint8(1), "", pushOf(""))
	f.Add(uint8(2), "name=app.cpu{a=b}&from=1700000000&sampleRate=10", []byte("a;b 1\n"))
	f.Fuzz(func(t *testing.T, choice uint8, query string, body []byte) {
		request, answer := httptest.NewRequest(http.MethodPost, routes[choice%3], bytes.NewReader(body)), httptest.NewRecorder()
		request.URL.RawQuery = query
		request.Header.Set("Content-Type", []string{"application/x-protobuf", "application/json"}[choice/3%2])
		if newSink().ServeHTTP(answer, request); answer.Code >= 500 {
			t.Errorf("status %d: %s", answer.Code, answer.Body)
		}
	})
}
