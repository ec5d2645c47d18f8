package receive

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/convert"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// profileTypes are the last dotted parts of an application's name that say what was measured.
var profileTypes = []string{
	"cpu", "itimer", "wall", "samples", "alloc_objects", "alloc_space", "inuse_objects", "inuse_space", "goroutines", "exceptions",
	"mutex_count", "mutex_duration", "block_count", "block_duration", "lock_count", "lock_duration",
	"alloc_in_new_tlab_objects", "alloc_in_new_tlab_bytes", "alloc_outside_tlab_objects", "alloc_outside_tlab_bytes",
}

type pyroscopeQuery struct {
	labels map[string]string
	// time is zero if none was given.
	time                time.Time
	format, aggregation string
	// measure is for text, which does not describe itself.
	measure convert.Measure
}

func parsePyroscopeQuery(raw string) (q pyroscopeQuery, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, fmt.Errorf("the query is not well formed: %w", err)
	}
	q.format, q.aggregation = strings.ToLower(values.Get("format")), strings.ToLower(values.Get("aggregationType"))
	var kind string
	if q.labels, kind, err = parseApplication(values.Get("name")); err != nil {
		return q, err
	}
	for _, name := range []string{"until", "from"} {
		when, err := parseTime(values.Get(name))
		if err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
		q.time = cmp.Or(when, q.time)
	}
	rate, err := strconv.ParseUint(cmp.Or(values.Get("sampleRate"), "0"), 10, 29)
	if err != nil {
		return q, fmt.Errorf("sampleRate %.20q is not a number of samples a second", values.Get("sampleRate"))
	}
	q.measure = textMeasure(kind, strings.ToLower(values.Get("units")), q.aggregation, int64(cmp.Or(rate, 100)))
	return q, nil
}

// parseApplication reads "app.type{key=value,...}". The type and the braces may be absent.
func parseApplication(name string) (labels map[string]string, kind string, err error) {
	app, rest, braces := strings.Cut(strings.TrimSpace(name), "{")
	rest, closed := strings.CutSuffix(rest, "}")
	if braces && !closed {
		return nil, "", fmt.Errorf("name %.100q lacks its closing brace", name)
	}
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(rest, ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			pairs[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"`)
		} else if strings.TrimSpace(pair) != "" {
			return nil, "", fmt.Errorf("name: the label %.64q is not KEY=VALUE", pair)
		}
	}
	app, kind = strings.TrimSpace(app), "cpu"
	if dot := strings.LastIndexByte(app, '.'); dot > 0 && slices.Contains(profileTypes, app[dot+1:]) {
		app, kind = app[:dot], app[dot+1:]
	}
	if pairs["service_name"] = cmp.Or(pairs["service_name"], app); pairs["service_name"] == "" {
		return nil, "", errors.New("the parameter name is missing; write name=APPLICATION{KEY=VALUE}")
	}
	labels = pyroscopeLabels(pairs)
	return labels, kind, convert.CheckLabels(labels)
}

// pyroscopeLabels returns ours. Those that begin with two underscores are Pyroscope's own, and new for each process.
func pyroscopeLabels(pairs map[string]string) map[string]string {
	labels := map[string]string{}
	for key, value := range pairs {
		if !strings.HasPrefix(key, "__") && key != "service_name" && value != "" {
			labels[key] = value
		}
	}
	for ours, theirs := range map[string]string{"service": "service_name", "host": "hostname"} {
		if value := cmp.Or(labels[ours], pairs[theirs]); value != "" {
			labels[ours] = value
		}
	}
	return labels
}

// parseTime tells the unit of a time by its number of digits. It returns zero for none, and for "now".
func parseTime(text string) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" || text == "0" || strings.EqualFold(text, "now") {
		return time.Time{}, nil
	}
	for _, layout := range []string{"20060102", time.RFC3339Nano} {
		if when, err := time.Parse(layout, text); err == nil {
			return when, nil
		}
	}
	n, err := strconv.ParseUint(text, 10, 63)
	switch {
	case err != nil:
	case len(text) == 13:
		return time.UnixMilli(int64(n)), nil
	case len(text) == 16:
		return time.UnixMicro(int64(n)), nil
	case len(text) == 19:
		return time.Unix(0, int64(n)), nil
	case len(text) <= 10:
		return time.Unix(int64(n), 0), nil
	}
	return time.Time{}, fmt.Errorf("%.30q is not a time; give seconds, milliseconds, microseconds or nanoseconds since 1970", text)
}

func textMeasure(kind, units, aggregation string, rate int64) convert.Measure {
	m := convert.Measure{Event: kind, Unit: "count", Kind: batch.Kind_KIND_TOTAL, Scale: 1}
	switch {
	case slices.Contains([]string{"cpu", "itimer", "samples", "wall"}, kind):
		if m.Unit, m.Kind = "nanoseconds", batch.Kind_KIND_SAMPLED; kind != "wall" {
			m.Event = "cpu"
		}
		if m.Scale = 1e9 / rate; units == "nanoseconds" {
			m.Kind, m.Scale = batch.Kind_KIND_TOTAL, 1
		}
		return m
	case units == "bytes", strings.HasSuffix(kind, "_space"), strings.HasSuffix(kind, "_bytes"):
		m.Unit = "bytes"
	case strings.HasSuffix(units, "nanoseconds"), strings.HasSuffix(kind, "_duration"):
		m.Unit = "nanoseconds"
	}
	if aggregation == "average" || convert.IsGauge(kind) {
		m.Kind = batch.Kind_KIND_GAUGE
	}
	return m
}
