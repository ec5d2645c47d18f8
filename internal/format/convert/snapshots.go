package convert

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// deltaSuffix ends the name of an event that is the change of a gauge.
const deltaSuffix = "_delta"

// IsGauge reports whether the sample type of that name is a level rather than an amount.
func IsGauge(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' || r == '-' || r == '.' || r == ' ' })
	if len(words) == 0 || strings.HasSuffix(name, deltaSuffix) {
		return false
	}
	return slices.Contains(words, "inuse") || slices.Contains(words, "live") || strings.HasPrefix(words[0], "goroutine") ||
		slices.Contains([]string{"threadcreate", "thread", "threads", "heap_space", "heap_size"}, strings.Join(words, "_"))
}

// Stated is what a sender says about the sample types of its profile.
type Stated struct {
	// Gauges names the types that are levels, beyond the well-known ones.
	Gauges []string
	// Deltas says that the sender took the differences of its running totals, and left its levels as they are.
	Deltas bool
	// RunningTotals names the types that count from the start of the process all the same.
	RunningTotals []string
}

// classify finds the gauges that are only differences, and the amounts that are running totals.
func (t *Target) classify(p *Profile, columns []column, stated *Stated) {
	deltas := stated.Deltas || holdsMoreThanAllocated(p)
	difference := !deltas && isGoDifference(p) || slices.ContainsFunc(columns, func(c column) bool {
		return c.Kind == batch.Kind_KIND_GAUGE && p.anySample(func(values []int64) bool { return values[c.values] < 0 })
	})
	var running []string
	for i := range columns {
		switch c := &columns[i]; {
		case c.Kind == batch.Kind_KIND_GAUGE && difference:
			t.asDifference(&c.Measure)
		case c.Kind != batch.Kind_KIND_TOTAL:
		case slices.Contains(stated.RunningTotals, c.name), !deltas && !difference && p.Header.DurationNanos == 0 && countsFromStart(c.name, p.Header.PeriodType):
			c.runningTotal, running = true, append(running, c.Event)
		}
	}
	if len(running) > 0 {
		t.warn("%s: running totals since the process started, so a second profile of the same process counts them again; "+
			"to send them repeatedly, send differences (in Go, fetch with ?seconds=N)", strings.Join(running, " and "))
	}
}

func (t *Target) asDifference(m *Measure) {
	t.warn("it is the difference of two profiles, so its levels are stored as events that end in %s; for the levels themselves, send a snapshot (in Go, fetch without ?seconds=N)", deltaSuffix)
	m.Event, m.Kind = safetext.Text(m.Event+deltaSuffix), batch.Kind_KIND_TOTAL
}

// countsFromStart reports whether a type is one that Go, gperftools and jemalloc never reset.
func countsFromStart(name string, period *profile.ValueType) bool {
	return name == "alloc_objects" || name == "alloc_space" || (name == "contentions" || name == "delay") && period != nil && period.Type == "contentions"
}

func typeIndex(p *Profile, name string) int {
	return slices.IndexFunc(p.Header.SampleType, func(v *profile.ValueType) bool { return v.Type == name })
}

// holdsMoreThanAllocated reports whether a stack has more in use than it allocated. That
// can only be where the allocations are those of an interval and the use is a level.
func holdsMoreThanAllocated(p *Profile) bool {
	const rounding = 16
	allocated, inUse := typeIndex(p, "alloc_space"), typeIndex(p, "inuse_space")
	return allocated >= 0 && inUse >= 0 && p.anySample(func(values []int64) bool { return values[inUse]-rounding > values[allocated] })
}

// isGoDifference reports whether a profile is what net/http/pprof gives for ?seconds=N. Go's snapshots have no duration.
func isGoDifference(p *Profile) bool {
	if p.Header.DurationNanos <= 0 {
		return false
	}
	if len(p.Header.SampleType) == 1 {
		// A merged profile of ours has a duration too: whole minutes.
		ours := p.Header.DurationNanos%int64(time.Minute) == 0 && (len(p.samples) == 0 || len(p.labelSets[p.samples[0].labelSet].Label["service"]) > 0)
		return !ours && slices.Contains([]string{"goroutine", "goroutineleak", "threadcreate"}, p.Header.SampleType[0].Type)
	}
	return typeIndex(p, "alloc_space") >= 0 && typeIndex(p, "inuse_space") >= 0
}

// snapshots marks, in one profile, the first entry of each event and source.
type snapshots map[[4]string]bool

func (s snapshots) first(series *batch.Series) bool {
	key := [4]string{series.Event, series.Service, series.Host, series.Process}
	seen := s[key]
	s[key] = true
	return !seen
}

// addEmptySnapshot records that a gauge stood at zero, which lowers its average.
func (t *Target) addEmptySnapshot(series *batch.Series, when time.Time) error {
	return t.add(batch.Entry{Series: series, Time: when, Snapshot: true})
}

// markSampleLabels says which labels of a gauge came with the sample, and so tell no sources apart.
func (t *Target) markSampleLabels(series *batch.Series, ofSample map[string]string) {
	if series.Kind != batch.Kind_KIND_GAUGE {
		return
	}
	var marks []*batch.NumericLabel
	for _, key := range slices.Sorted(maps.Keys(ofSample)) {
		key = safetext.Text(key)
		_, kept := series.Labels[key]
		if _, given := t.Labels[key]; kept && !given {
			marks = append(marks, &batch.NumericLabel{Key: key, Unit: batch.SampleLabelUnit})
		}
	}
	series.NumericLabels = append(marks, series.NumericLabels...)
	t.cutNumericLabels(series)
}
