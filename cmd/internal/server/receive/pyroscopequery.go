package receive

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/convert"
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
	time   time.Time
	format string
	// kind is the type in the application's name, or empty.
	kind, units string
	// period is the nanoseconds between samples, or 0 if no rate was given.
	period  int64
	average bool
}

func parsePyroscopeQuery(raw string) (q pyroscopeQuery, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, fmt.Errorf("the query is not well formed: %w", err)
	}
	q.format, q.units = strings.ToLower(values.Get("format")), cmp.Or(strings.ToLower(strings.TrimSpace(values.Get("units"))), "samples")
	q.average = isAverage(values.Get("aggregationType"))
	if q.labels, q.kind, err = parseApplication(values.Get("name"), q.units); err != nil {
		return q, err
	}
	for _, name := range []string{"until", "from"} {
		when, err := parseTime(values.Get(name))
		if err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
		q.time = cmp.Or(when, q.time)
	}
	rate, err := strconv.ParseFloat(cmp.Or(values.Get("sampleRate"), "0"), 64)
	if rate >= 1e-6 && rate <= 1e9 {
		q.period = int64(math.Round(1e9 / rate))
	} else if err != nil || rate != 0 {
		return q, fmt.Errorf("sampleRate %.20q is not a number of samples a second", values.Get("sampleRate"))
	}
	return q, nil
}

func isAverage(aggregation string) bool {
	return strings.EqualFold(aggregation, "average") || strings.EqualFold(aggregation, "avg")
}

// parseApplication reads "app.type{key=value,...}". The type and the braces may be absent.
func parseApplication(name, units string) (labels map[string]string, kind string, err error) {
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
	app = strings.TrimSpace(app)
	// "live" also ends the names of applications, so it is a type only beside the units of a heap.
	isLive := strings.HasSuffix(app, ".live") && (units == "objects" || units == "bytes")
	if dot := strings.LastIndexByte(app, '.'); dot > 0 && (isLive || slices.Contains(profileTypes, app[dot+1:])) {
		app, kind = app[:dot], app[dot+1:]
	}
	pairs["service_name"] = cmp.Or(pairs["service_name"], app)
	if pairs["service_name"] == "" {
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

// goZeroTime is what a client in Go sends for a time that it never set.
const goZeroTime = "-62135596800"

// parseTime tells the unit of a time by its number of digits. It returns zero for none, and for "now".
func parseTime(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	if text == "" || text == "0" || text == goZeroTime || strings.EqualFold(text, "now") {
		return time.Time{}, nil
	}
	for _, layout := range []string{"20060102", time.RFC3339Nano} {
		if when, err := time.Parse(layout, text); err == nil {
			return when, nil
		}
	}
	if offset, ok := strings.CutPrefix(text, "now"); ok {
		if ago, err := time.ParseDuration(offset); err == nil {
			return time.Now().Add(ago), nil
		}
	}
	if whole, fraction, _ := strings.Cut(text, "."); whole != "" && strings.Trim(fraction, "0123456789") == "" {
		text = whole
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
