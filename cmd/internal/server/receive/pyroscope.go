package receive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

// takePyroscope is Pyroscope's /ingest. Its SDKs take any answer but 200 for a failure.
func (r *receiver) takePyroscope(w http.ResponseWriter, request *http.Request) error {
	q, err := parsePyroscopeQuery(request.URL.RawQuery)
	if err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	if !slices.Contains([]string{"", "pprof", "jfr", "folded", "collapsed", "lines"}, q.format) {
		return fmt.Errorf("the format %.20q is not read; send pprof, jfr, folded or lines", q.format)
	}
	body, err := readBody(request)
	if err != nil {
		return err
	}
	parts := form{profile: body}
	if kind, parameters := mediaType(request); kind == "multipart/form-data" {
		if parts, err = parseForm(request.Context(), body, parameters["boundary"]); err != nil {
			return err
		}
		if q.format != "jfr" {
			q.format = "pprof"
		}
	}
	warnings, err := r.upload(request.Context(), request.Header.Get(keyHeader), [][]byte{[]byte(request.URL.RawQuery), parts.profile}, func(t *convert.Target) error {
		data, err := plain(t.Context, parts.profile, maxProfileBytes)
		if err != nil || len(data) == 0 { // An idle SDK sends nothing.
			return err
		}
		t.Labels, t.Time = q.labels, t.Believable(q.time, t.Time)
		if q.format == "jfr" || convert.IsJFR(data) {
			return parts.convertJFR(t, data, q)
		}
		if q.format == "pprof" || q.format != "lines" && convert.Sniff(data, true) == convert.FormatPprof {
			return parts.convert(t, data, q)
		}
		measure, err := q.textMeasure()
		if err != nil {
			return refusal{http.StatusBadRequest, err}
		}
		if q.format == "lines" {
			return t.Unfolded(data, measure)
		}
		return t.Folded(data, measure)
	})
	if err == nil && len(warnings) > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "warning: %s\n", strings.Join(warnings, "\nwarning: "))
	}
	return err
}

// maxConfigBytes is far above the few lines in which an SDK describes its sample types.
const maxConfigBytes = 64 << 10

// form is what SDKs post.
type form struct {
	profile, previous []byte
	types             map[string]sampleType
	// labels is the table that the events of a JFR recording refer to.
	labels []byte
}

// sampleType is what an SDK says of one sample type of its pprof.
type sampleType struct {
	Aggregation string `json:"aggregation"`
	DisplayName string `json:"display-name"`
	// Cumulative values count from the start of the process, so the previous profile is taken off.
	Cumulative bool `json:"cumulative"`
}

func parseForm(ctx context.Context, body []byte, boundary string) (f form, err error) {
	if body, err = plain(ctx, body, maxProfileBytes); err != nil {
		return f, err
	}
	for parts := multipart.NewReader(bytes.NewReader(body), boundary); ; {
		var data []byte
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) && f.profile != nil {
			return f, nil
		} else if err == nil {
			data, err = budget.ReadAll(ctx, part)
		}
		if budget.Refused(err) {
			return f, err
		} else if err != nil {
			return f, refuse(http.StatusBadRequest, `the form has no part named "profile" or "jfr", or is damaged: %w`, err)
		}
		switch part.FormName() {
		case "profile", "jfr":
			f.profile = data
		case "labels":
			f.labels = data
		case "prev_profile":
			f.previous = data
		case "sample_type_config":
			if len(data) > maxConfigBytes {
				return f, refuse(http.StatusRequestEntityTooLarge, "sample_type_config is over the limit of %d KiB", maxConfigBytes>>10)
			}
			f.types = nil
			if err := json.Unmarshal(data, &f.types); err != nil {
				return f, refuse(http.StatusBadRequest, "sample_type_config: %w", err)
			}
		}
	}
}

func (f *form) convert(t *convert.Target, data []byte, q pyroscopeQuery) error {
	p, err := f.read(t, data)
	if err != nil {
		return err
	}
	if q.time.Equal(t.Time) {
		p.Header.TimeNanos = 0
	}
	if q.units == "samples" {
		weighSamples(p, cmp.Or(q.kind, "cpu"), q.period)
	}
	stated := &convert.Stated{Deltas: f.types != nil || len(f.previous) > 0}
	for _, v := range p.Header.SampleType {
		config := f.types[v.Type]
		// The query has one aggregation, also for a heap profile that holds both amounts and levels.
		if isAverage(config.Aggregation) || config.Aggregation == "" && q.average && !strings.HasPrefix(v.Type, "alloc") {
			stated.Gauges = append(stated.Gauges, v.Type)
		}
		if config.Cumulative && len(f.previous) == 0 {
			stated.RunningTotals = append(stated.RunningTotals, v.Type)
		}
		kind, _, _ := strings.Cut(config.DisplayName, "_")
		labelContention(t.Labels, kind)
	}
	return t.Pprof(p, stated)
}

func (f *form) convertJFR(t *convert.Target, data []byte, q pyroscopeQuery) error {
	labels, err := plain(t.Context, f.labels, maxProfileBytes)
	if err != nil {
		return fmt.Errorf("labels: %w", err)
	}
	upload := convert.JFRUpload{Period: q.period, Labels: labels}
	if q.time.Equal(t.Time) {
		upload.Start = q.time
	}
	return t.JFR(data, upload)
}

// read returns the form's profile, less any previous one.
func (f *form) read(t *convert.Target, data []byte) (*convert.Profile, error) {
	if len(f.previous) == 0 {
		return t.ReadPprof(data)
	}
	p, err := t.ParsePprof(data)
	if err != nil {
		return nil, err
	}
	if p, err = f.sincePrevious(t, p); err != nil {
		return nil, fmt.Errorf("prev_profile: %w", err)
	}
	return convert.Flatten(p), nil
}

// labelContention keeps Go's mutex and block profiles apart, whose sample types have the same names.
func labelContention(labels map[string]string, kind string) {
	if (kind == "mutex" || kind == "block") && labels["profile"] == "" {
		labels["profile"] = kind
	}
}

// sincePrevious takes the previous profile's cumulative values off p's.
func (f *form) sincePrevious(t *convert.Target, p *profile.Profile) (*profile.Profile, error) {
	data, err := plain(t.Context, f.previous, maxProfileBytes)
	if err != nil {
		return nil, err
	}
	previous, err := t.ParsePprof(data)
	if err != nil {
		return nil, err
	}
	if p.PeriodType == nil || previous.PeriodType == nil {
		return nil, errors.New("a profile has no period type")
	}
	for _, sample := range previous.Sample {
		for i, v := range previous.SampleType {
			if config, ok := f.types[v.Type]; config.Cumulative || !ok && !convert.IsGauge(v.Type) {
				sample.Value[i] = -sample.Value[i]
			} else {
				sample.Value[i] = 0
			}
		}
	}
	previous.TimeNanos = p.TimeNanos
	if err := t.ChargeMerge(p, previous); err != nil {
		return nil, err
	}
	if p, err = profile.Merge([]*profile.Profile{p, previous}); err != nil {
		return nil, err
	}
	for _, sample := range p.Sample {
		for i, value := range sample.Value {
			sample.Value[i] = max(value, 0) // Estimates from sampling may fall a little.
		}
	}
	return p, nil
}
