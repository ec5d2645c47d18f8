package receive

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// deep returns a profile of one function, whose stacks are each a frame shallower than the one before.
func deep(stacks, depth, inlined int, name string) *profile.Profile {
	function := &profile.Function{ID: 1, Name: name}
	location := &profile.Location{ID: 1, Line: slices.Repeat([]profile.Line{{Function: function}}, inlined)}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}},
		Function:   []*profile.Function{function}, Location: []*profile.Location{location},
	}
	for i := range stacks {
		p.Sample = append(p.Sample, &profile.Sample{Location: slices.Repeat(p.Location, depth-i), Value: []int64{1}})
	}
	return p
}

func encoded(p *profile.Profile) []byte {
	var data bytes.Buffer
	_ = p.Write(&data)
	return data.Bytes()
}

func TestWhatExpandsTooFarIsRefusedWhole(t *testing.T) {
	long := strings.Repeat("f", 8000)
	costly, labelled := deep(1, 2, 1, strings.Repeat("a", 30000)), deep(1, 1, 1, "f")
	costly.DropFrames = strings.Repeat("a{1000}", 100)
	labelled.Sample[0].Label = map[string][]string{"note": {strings.Repeat("x", 1<<20)}}
	labelled.Sample = slices.Repeat(labelled.Sample, 1000)
	for want, p := range map[string]*profile.Profile{
		"262144 frames with the inlined ones": deep(1, 4096, 64, long),
		"one stack take 125 MiB":              deep(1, 4096, 4, long),
		"one stack take 62 MiB":               deep(1, 4096, 1, strings.Repeat(";", 4000)),
		"expand to over 2048 MiB":             deep(200, 4096, 1, long),
		"stacks and labels expand":            labelled,
		"drop_frames: it expands":             costly,
	} {
		s := newSink()
		for _, route := range []string{"/api/v1/ingest", "/ingest?name=a"} {
			if answer := s.post(t, 413, route, encoded(p)).Body.String(); !strings.Contains(answer, want) {
				t.Errorf("got %s, want %s", answer, want)
			}
		}
		s.want(t)
	}
}

func TestDeepStacksOfLongNamesPass(t *testing.T) {
	s := newSink()
	s.post(t, 200, "/api/v1/ingest", encoded(deep(150, 1000, 4, strings.Repeat("std::tuple<int>", 150))))
	s.want(t, slices.Repeat([]string{"unknown map[] samples 1 1"}, 150)...)
}

// within gives each request the memory of a server with so much --memory.
func (s *sink) within(memoryBytes int64) {
	routes, uploads := s.ServeMux, budget.New(memoryBytes)
	s.ServeMux = http.NewServeMux()
	s.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
		ctx, refund := uploads.Open(request.Context())
		defer refund()
		routes.ServeHTTP(w, request.WithContext(ctx))
	})
}

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func TestEveryRouteIsChargedBeforeItDecodes(t *testing.T) {
	var head bytes.Buffer
	_ = deep(1, 1, 1, "f").WriteUncompressed(&head)
	pprof := gzipped(append(head.Bytes(), bytes.Repeat(field(2, append(field(1, bytes.Repeat([]byte{1}, 4000)), 0x10, 1)), 2000)...))
	otlp := append(field(1, field(2, nil)), field(2, field(7, field(1, make([]byte, 8<<20))))...)
	form, formKind := formOf("profile", string(pprof))
	// A frame with a window of 128 MiB, and one byte of content.
	wide := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, 9, 0, 0, 'a'}
	encoder, _ := zstd.NewWriter(nil)
	capture := binary.LittleEndian.AppendUint64([]byte("PERFILE2"), 16)
	capture = append(append(capture, 81, 0, 0, 0, 0, 0, byte(8+len(wide)), 0), wide...)

	s := newSink()
	s.within(64 << 20)
	for name, c := range map[string]struct {
		route, kind string
		body        []byte
	}{
		"pprof":          {"/api/v1/ingest", "", pprof},
		"form":           {"/ingest?name=a", formKind, gzipped(form)},
		"push":           {"/push.v1.PusherService/Push", "application/proto", field(1, field(2, field(1, pprof)))},
		"OTLP":           {"/v1development/profiles", "application/x-protobuf", gzipped(otlp)},
		"OTLP as JSON":   {"/v1development/profiles", "application/json", gzipped([]byte(`{"resourceProfiles":[` + strings.Repeat("{},", 1<<20) + "{}]}"))},
		"window":         {"/api/v1/ingest", "", wide},
		"inner window":   {"/ingest?name=a", "", encoder.EncodeAll(gzipped(wide), nil)},
		"capture window": {"/api/v1/ingest", "", capture},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answer := s.post(t, 413, c.route, c.body, "Content-Type", c.kind).Body.String()
		if runtime.ReadMemStats(&after); !strings.Contains(answer, "--memory") || after.TotalAlloc-before.TotalAlloc > 96<<20 {
			t.Errorf("%s: %d MiB were allocated for %s", name, (after.TotalAlloc-before.TotalAlloc)>>20, answer)
		}
	}
	call := new(emptypb.Empty)
	call.ProtoReflect().SetUnknown(otlp)
	if err := s.dial(t).Invoke(t.Context(), "/"+otlpService+"/Export", call, new(emptypb.Empty), grpc.UseCompressor("gzip")); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("gRPC: %v", err)
	}
	s.post(t, 200, "/ingest?name=a", encoder.EncodeAll([]byte("main 1\n"), nil))
	s.want(t, "a map[] cpu 1 10000000")
}

func TestASavedPipeCountsOnce(t *testing.T) {
	capture := testenv.Decompress(t, testenv.Shared(t, "corpus", "x86-64-pipe", "perf.data.zst"))
	for _, key := range []string{"", "k"} {
		s := newSink()
		s.within(512 << 20)
		var got receipt
		for range 2 {
			request, answer := httptest.NewRequest(http.MethodPost, "/api/v1/ingest", bytes.NewReader(capture)), httptest.NewRecorder()
			if request.Header.Set(keyHeader, key); key != "" {
				request.ContentLength = -1
			}
			s.ServeHTTP(answer, request)
			if err := json.Unmarshal(answer.Body.Bytes(), &got); err != nil {
				t.Fatal(answer.Body)
			}
		}
		if got.Samples == 0 || int64(len(s.rows)) != got.Samples {
			t.Errorf("key %q: %d samples count, of %d", key, len(s.rows), got.Samples)
		}
	}
}

func TestEmptyFramesInsideAnotherLayerAreRefused(t *testing.T) {
	skippable := append([]byte{0x50, 0x2a, 0x4d, 0x18, 0, 0, 0x10, 0}, make([]byte, 1<<20)...)
	answer := newSink().post(t, 422, "/api/v1/ingest", bytes.Repeat(gzipped(skippable), 1000)).Body.String()
	if !strings.Contains(answer, "holds next to nothing") {
		t.Errorf("got %s", answer)
	}
}
