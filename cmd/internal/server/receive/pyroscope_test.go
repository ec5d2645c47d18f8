package receive

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
)

func TestPyroscopeUnitsOfText(t *testing.T) {
	s := newSink()
	for query, want := range map[string]string{
		"name=app&units=bytes&aggregationType=average": "inuse_space bytes KIND_GAUGE 4",
		"name=app&units=bytes":                         "alloc_space bytes KIND_TOTAL 4",
		"name=app&units=objects":                       "alloc_objects count KIND_TOTAL 4",
		"name=app&units=goroutines":                    "goroutines count KIND_GAUGE 4",
		"name=app&units=lock_nanoseconds":              "lock_duration nanoseconds KIND_TOTAL 4",
		"name=app&units=lock_samples":                  "lock_count count KIND_TOTAL 4",
		"name=app.live&units=objects":                  "live count KIND_GAUGE 4",
		"name=app.wall&units=milliseconds":             "wall nanoseconds KIND_TOTAL 4000000",
		"name=app.lock_duration&units=microseconds":    "lock_duration nanoseconds KIND_TOTAL 4000",
		"name=app&sampleRate=12.5":                     "cpu nanoseconds KIND_SAMPLED 320000000",
	} {
		s.post(t, 200, "/ingest?"+query, []byte("main 4\n"))
		series := s.last.Series[0]
		if got := fmt.Sprint(series.Event, " ", series.Unit, " ", series.Kind, s.last.Samples.Values[0]); got != want || series.Service != "app" {
			t.Errorf("%s gives %q of %q, want %q", query, got, series.Service, want)
		}
	}
	s.post(t, 400, "/ingest?name=app.cpu&units=bytes", []byte("main 4\n"))
	s.post(t, 400, "/ingest?name=app&units=furlongs", []byte("main 4\n"))
}

// counted returns a pprof that has only a count of 250 samples.
func counted(periodType, periodUnit string, period int64) []byte {
	var data bytes.Buffer
	_ = (&profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}}, Sample: []*profile.Sample{{Value: []int64{250}}},
		PeriodType: &profile.ValueType{Type: periodType, Unit: periodUnit}, Period: period,
	}).Write(&data)
	return data.Bytes()
}

func TestPyroscopeRatesOfOlderSDKs(t *testing.T) {
	s := newSink()
	for _, c := range []struct {
		query   string
		profile []byte
		want    string
	}{
		{"name=app.cpu&sampleRate=100", counted("", "milliseconds", 10), "cpu 250 2500000000"},
		{"name=app&sampleRate=400", counted("", "milliseconds", 2), "cpu 250 625000000"},
		{"name=app", counted("", "milliseconds", 20), "cpu 250 5000000000"},
		{"name=app", counted("", "", 0), "cpu 250 2500000000"},
		{"name=app.wall&sampleRate=50", counted("", "", 0), "wall 250 5000000000"},
		{"name=app&sampleRate=100", counted("cpu", "milliseconds", 1), "cpu 250 250000000"},
		{"name=app&sampleRate=100", counted("cycles", "count", 1000), "samples 250 250"},
	} {
		s.post(t, 200, "/ingest?format=pprof&"+c.query, c.profile)
		s.want(t, "app map[] "+c.want)
	}
}

func TestPyroscopeTimes(t *testing.T) {
	s := newSink()
	for from, want := range map[string]time.Time{
		fmt.Sprint(noon.Unix(), ".25"): noon, "now-2h": time.Now().Add(-2 * time.Hour), goZeroTime: time.Now(), "86400": time.Now(),
	} {
		answer := s.post(t, 200, "/ingest?name=app&from="+from, []byte("main 1\n"))
		if got := time.UnixMicro(s.last.Samples.TimeDeltas[0]); got.Sub(want).Abs() > 10*time.Minute || strings.Contains(answer.Body.String(), "warning") != (from == "86400") {
			t.Errorf("from=%s gives %v and %q", from, got, answer.Body)
		}
	}
}

func TestOnlyRunningTotalsAreWarnedOf(t *testing.T) {
	s := newSink()
	for config, want := range map[string]bool{`{"alloc_space":{"cumulative":true}}`: true, `{"alloc_space":{}}`: false, "null": true} {
		body, kind := formOf("profile", string(heap(500, 70)), "sample_type_config", config)
		if answer := s.post(t, 200, "/ingest?name=app", body, "Content-Type", kind); strings.Contains(answer.Body.String(), "running totals") != want {
			t.Errorf("%s gives %q", config, answer.Body)
		}
	}
}

func TestAWarningAboutPushesIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	s := &sink{ServeMux: http.NewServeMux(), marks: map[string]uint64{}}
	Register(s.Handle, Config{Publish: s.publish, Log: slog.New(slog.NewTextHandler(&log, nil))})
	for _, id := range []string{"1", "2"} {
		s.post(t, 200, "/push.v1.PusherService/Push", pushOf(id), "Content-Type", "application/proto")
	}
	if strings.Count(log.String(), "running totals") != 1 || !strings.Contains(log.String(), "service=app") {
		t.Errorf("the log is %q", &log)
	}
}
