package convert

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxSampleTypes is far above the four of a heap profile, and the two for each event that perf_to_profile writes.
	maxSampleTypes = 256
	// maxComments bounds what each series repeats.
	maxComments = 64
)

// ParsePprof reads a pprof profile that is not compressed, in the protobuf or a legacy form.
func (t *Target) ParsePprof(data []byte) (p *profile.Profile, err error) {
	if Sniff(data, true) != FormatPprof {
		return nil, unrecognized(data)
	}
	if err := t.chargePprof(data); err != nil {
		return nil, err
	}
	entries, text := 0, ""
	if isText(data) {
		if text = lines(data); jemallocStart.MatchString(text) {
			return t.parseJemalloc(text)
		}
		text = tidyLegacyText(text)
		data = []byte(text)
	} else {
		protoscan.Each(data, func(protoscan.Field) { entries++ })
	}
	if err := t.checkEntries(entries); err != nil {
		return nil, err
	}
	defer func() { // The parsers of the legacy forms trust their input.
		if cause := recover(); cause != nil {
			p, err = nil, fmt.Errorf("a damaged pprof profile: %v", cause)
		}
	}()
	if p, err = profile.ParseData(data); err != nil {
		if p = parseWithZeroIDs(data); p == nil {
			return nil, fmt.Errorf("a pprof profile that is cut short or damaged; copy it again (%w)", err)
		}
	}
	if err := t.nameFromGoComments(p, text); err != nil {
		return nil, err
	}
	if len(p.SampleType) > maxSampleTypes {
		return nil, fmt.Errorf("%w: it has %d sample types, and the limit is %d", ErrTooLarge, len(p.SampleType), maxSampleTypes)
	}
	return p, t.chargePprofTexts(p)
}

// column is a sample type that becomes an event.
type column struct {
	valueType
	Measure
	// values and counts are indexes into a sample's values. counts may be -1.
	values, counts int
	// runningTotal is set for an amount that counts from the start of the process.
	runningTotal bool
}

// Pprof converts a profile. stated may be nil.
func (t *Target) Pprof(p *profile.Profile, stated *Stated) error {
	stated = cmp.Or(stated, new(Stated))
	how := sampling{period: p.Period}
	if p.PeriodType != nil {
		how.valueType = valueType{p.PeriodType.Type, p.PeriodType.Unit}
	}
	when, columns, frames := t.timeOf(p.TimeNanos, t.Time), pprofColumns(p, how, stated.Gauges), t.pprofFrames(p)
	t.classify(p, columns, stated)
	if len(p.Sample) == 0 {
		return t.pprofWithoutSamples(p, how, columns, when)
	}
	known, marks := map[string][]*batch.Series{}, snapshots{}
	var stack []*batch.Frame
	for _, sample := range p.Sample {
		all := pprofLabelKey(sample)
		if known[all] == nil {
			known[all] = t.pprofSeries(p, sample, how, columns)
		}
		stack = stack[:0]
		for _, location := range sample.Location {
			stack = append(stack, frames[location])
		}
		for i, c := range columns {
			number, series := sample.Value[c.values], known[all][i]
			e := batch.Entry{
				Series: series, Time: when, Stack: stack, Value: Scaled(number, c.Scale),
				Count: how.count(c.valueType, number), Snapshot: (c.Kind == batch.Kind_KIND_GAUGE || c.runningTotal) && marks.first(series),
			}
			if c.counts >= 0 {
				e.Count = max(sample.Value[c.counts], 0)
			}
			if e.Value == 0 && e.Count == 0 && !e.Snapshot {
				continue
			}
			if err := t.add(e); err != nil {
				return err
			}
		}
	}
	return t.flush()
}

func (t *Target) pprofWithoutSamples(p *profile.Profile, how sampling, columns []column, when time.Time) error {
	for _, series := range t.pprofSeries(p, new(profile.Sample), how, columns) {
		if series.Kind != batch.Kind_KIND_GAUGE {
			continue
		}
		if err := t.addEmptySnapshot(series, when); err != nil {
			return err
		}
	}
	return t.flush()
}

func pprofColumns(p *profile.Profile, how sampling, gauges []string) (columns []column) {
	types := make([]valueType, len(p.SampleType))
	for i, v := range p.SampleType {
		types[i] = valueType{v.Type, v.Unit}
	}
	counts := slices.IndexFunc(types, valueType.countsSamples)
	for i, v := range types {
		if i == counts && slices.ContainsFunc(types, how.weighs) {
			continue
		}
		c := column{valueType: v, values: i, counts: -1}
		if how.weighs(v) {
			c.counts = counts
		}
		if c.Measure = how.measure(v, c.counts >= 0); slices.Contains(gauges, v.name) && c.Event != "cpu" {
			c.Kind = batch.Kind_KIND_GAUGE
		}
		columns = append(columns, c)
	}
	return columns
}

// pprofLabelKey returns a string that is equal for samples of equal labels.
func pprofLabelKey(sample *profile.Sample) (key string) {
	if len(sample.Label) > 0 {
		key = fmt.Sprintf("%q", sample.Label)
	}
	if len(sample.NumLabel) == 0 {
		return key
	}
	return fmt.Sprintf("%s %#v %q", key, sample.NumLabel, sample.NumUnit)
}

// pprofSeries returns the series of each column, for samples with the labels of this one.
func (t *Target) pprofSeries(p *profile.Profile, sample *profile.Sample, how sampling, columns []column) []*batch.Series {
	labels := map[string]string{}
	for key, values := range sample.Label {
		labels[key] = strings.Join(values, ",")
	}
	var numeric []*batch.NumericLabel
	for _, key := range slices.Sorted(maps.Keys(sample.NumLabel)) {
		for i, value := range sample.NumLabel[key] {
			label := &batch.NumericLabel{Key: safetext.Text(key), Value: value}
			if units := sample.NumUnit[key]; i < len(units) {
				label.Unit = safetext.Text(units[i])
			}
			numeric = append(numeric, label)
		}
	}
	all := make([]*batch.Series, len(columns))
	for i, c := range columns {
		s := how.series(c.Measure)
		if len(p.Mapping) > 0 && p.Mapping[0].File != "" { // By pprof's rule the first is the program.
			s.Process = path.Base(strings.TrimSuffix(p.Mapping[0].File, " (deleted)"))
		}
		s.NumericLabels, s.Comments = numeric, comments(p.Comments)
		s.DefaultSampleType, s.DropFrames, s.KeepFrames = safetext.Text(p.DefaultSampleType), safetext.Name(p.DropFrames), safetext.Name(p.KeepFrames)
		t.label(s, labels)
		t.markSampleLabels(s, labels)
		all[i] = s
	}
	return all
}

func comments(texts []string) (cleaned []string) {
	for _, text := range texts[:min(len(texts), maxComments)] {
		cleaned = append(cleaned, safetext.Text(text))
	}
	return cleaned
}

// pprofFrames converts the locations. Their addresses are ready to look up: pprof
// wants a caller's to point into the call, and its legacy parsers see to that too.
func (t *Target) pprofFrames(p *profile.Profile) map[*profile.Location]*batch.Frame {
	type file struct{ path, buildID string }
	binaries, frames, list := map[file]*batch.Binary{}, make(map[*profile.Location]*batch.Frame, len(p.Location)), make([]*batch.Frame, 0, len(p.Location))
	for _, location := range p.Location {
		frame := &batch.Frame{Address: location.Address}
		if m := location.Mapping; m != nil && (m.File != "" || m.BuildID != "") {
			key := file{m.File, m.BuildID}
			if binaries[key] == nil {
				binaries[key] = newBinary(m.File, m.BuildID)
			}
			frame.Binary = binaries[key]
			// A mapping without bounds says that addresses are as in the file.
			if frame.ELFAddress = m.Start == 0 && m.Offset == 0 && (m.Limit == 0 || m.Limit == math.MaxUint64); location.Address >= m.Start {
				frame.Address -= m.Start
				if frame.Binary.Origin != batch.Origin_ORIGIN_KERNEL {
					frame.Address += m.Offset
				}
			}
		}
		for _, line := range location.Line {
			addLine(frame, line.Function.Name, line.Function.SystemName, line.Function.Filename, line.Line, line.Function.StartLine)
		}
		frames[location], list = frame, append(list, frame)
	}
	t.identify(list)
	return frames
}
