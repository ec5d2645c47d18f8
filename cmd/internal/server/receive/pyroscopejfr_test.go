package receive

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/jfrtest"
)

func TestPyroscopeJavaSDK(t *testing.T) {
	recording, labels := jfrtest.Sample(t, "dump1.jfr"), jfrtest.Sample(t, "dump1.labels.pb")
	// The rate is wrong: the recording says 10 ms.
	target := fmt.Sprint("/ingest?name=shop%7Bregion%3Deu%7D&format=jfr&spyName=javaspy&units=samples&aggregationType=sum&sampleRate=25&from=", noon.Unix())
	packed, packedKind := formOf("jfr", string(gzipped(recording)), "labels", string(gzipped(labels)))
	plain, plainKind := formOf("labels", string(labels), "jfr", string(recording))
	for _, c := range []struct {
		body     []byte
		kind     string
		labelled bool
	}{{packed, packedKind, true}, {plain, plainKind, true}, {recording, "application/octet-stream", false}} {
		s := newSink()
		s.post(t, 200, target, c.body, "Content-Type", c.kind)
		var samples, labelled int64
		for _, sample := range s.last.All() {
			series := s.last.Series[sample.Series]
			if series.Service != "shop" || series.Labels["region"] != "eu" || series.Event != "cpu" || sample.Value != sample.Count*1e7 ||
				sample.Time < noon.UnixMicro() || sample.Time > noon.Add(time.Minute).UnixMicro() {
				t.Fatalf("got %+v of %v", sample, series)
			}
			if samples += sample.Count; strings.HasPrefix(series.Labels["thread_name"], "pool-") {
				labelled += sample.Count
			}
		}
		if samples != 2188 || (labelled > 0) != c.labelled {
			t.Errorf("%s: %d samples, %d with their context's labels", c.kind, samples, labelled)
		}
	}

	s := newSink()
	damaged, kind := formOf("jfr", string(recording), "labels", string(labels[:len(labels)-1]))
	if answer := s.post(t, 422, target, damaged, "Content-Type", kind); !strings.Contains(answer.Body.String(), "labels") {
		t.Errorf("damaged labels give %q", answer.Body)
	}
	s.want(t)
}
