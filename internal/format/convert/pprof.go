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

// ReadPprof reads a pprof profile that is not compressed, in the protobuf or a legacy form.
func (t *Target) ReadPprof(data []byte) (*Profile, error) {
	if Sniff(data, true) != FormatPprof {
		return nil, unrecognized(data)
	}
	if !isText(data) {
		if p, err := t.readProtobuf(data); err != nil {
			return nil, err
		} else if p != nil {
			return p, t.chargePprofTexts(p)
		}
	}
	parsed, err := t.ParsePprof(data)
	if err != nil {
		return nil, err
	}
	return Flatten(parsed), nil
}

// ParsePprof is [Target.ReadPprof] by package profile, at several times the cost. Its result can be merged.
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
	flat := Flatten(p)
	defer flat.release()
	return p, t.chargePprofTexts(flat)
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

// Pprof converts a profile, which cannot be used afterwards. stated may be nil.
func (t *Target) Pprof(p *Profile, stated *Stated) error {
	defer p.release()
	stated = cmp.Or(stated, new(Stated))
	header := p.Header
	how := sampling{period: header.Period}
	if header.PeriodType != nil {
		how.valueType = valueType{header.PeriodType.Type, header.PeriodType.Unit}
	}
	when, columns := t.timeOf(header.TimeNanos, t.Time), pprofColumns(header, how, stated.Gauges)
	t.makeFrames(p)
	t.classify(p, columns, stated)
	if len(p.samples) == 0 {
		return t.pprofWithoutSamples(header, how, columns, when)
	}
	// Several label sets may be equal, and then share their series.
	seriesOf, known, marks := make([][]*batch.Series, len(p.labelSets)), map[string][]*batch.Series{}, snapshots{}
	var stack []*batch.Frame
	for index, sample := range p.samples {
		if labels := p.labelSets[sample.labelSet]; seriesOf[sample.labelSet] == nil {
			key := pprofLabelKey(labels)
			if known[key] == nil {
				known[key] = t.pprofSeries(header, labels, how, columns)
			}
			seriesOf[sample.labelSet] = known[key]
		}
		stack = stack[:0]
		// One frame too many is enough for the warning.
		for _, location := range p.stacks[sample.stackStart:min(sample.stackEnd, sample.stackStart+batch.MaxDepth+1)] {
			stack = append(stack, &p.frames[location])
		}
		values := p.valuesOf(index)
		for i, c := range columns {
			number, series := values[c.values], seriesOf[sample.labelSet][i]
			e := batch.Entry{
				Series: series, Time: when, Stack: stack, Value: Scaled(number, c.Scale),
				Count: how.count(c.valueType, number), Snapshot: (c.Kind == batch.Kind_KIND_GAUGE || c.runningTotal) && marks.first(series),
			}
			if c.counts >= 0 {
				e.Count = max(values[c.counts], 0)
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

// makeFrames converts the locations. Their addresses are ready to look up: pprof
// wants a caller's to point into the call, and its legacy parsers see to that too.
func (t *Target) makeFrames(p *Profile) {
	type file struct{ path, buildID string }
	binaries := map[file]*batch.Binary{}
	reserve(&p.frames, len(p.locations))
	reserve(&p.frameLines, len(p.lines))
	reserve(&p.linePointers, len(p.lines))
	var unnamed []*batch.Frame
	var mapping *profile.Mapping
	var binary *batch.Binary
	for i, location := range p.locations {
		frame := batch.Frame{Address: location.address, Lines: p.makeLines(location)}
		if m := location.mapping; m != nil && (m.File != "" || m.BuildID != "") {
			if key := (file{m.File, m.BuildID}); m != mapping {
				if binaries[key] == nil {
					binaries[key] = newBinary(m.File, m.BuildID)
				}
				mapping, binary = m, binaries[key]
			}
			frame.Binary = binary
			// A mapping without bounds says that addresses are as in the file.
			if frame.ELFAddress = m.Start == 0 && m.Offset == 0 && (m.Limit == 0 || m.Limit == math.MaxUint64); location.address >= m.Start {
				frame.Address -= m.Start
				if binary.Origin != batch.Origin_ORIGIN_KERNEL {
					frame.Address += m.Offset
				}
			}
		}
		if p.frames = append(p.frames, frame); len(frame.Lines) == 0 {
			unnamed = append(unnamed, &p.frames[i])
		}
	}
	t.identify(unnamed)
}

// makeLines names a location, as [addLine] does.
func (p *Profile) makeLines(location locationRow) []*batch.Line {
	start := len(p.frameLines)
	for _, from := range p.lines[location.lineStart:location.lineEnd] {
		f, n := &p.functions[from.function], len(p.frameLines)
		if f.clean(); f.name == "" || n-start == batch.MaxInlineDepth {
			continue
		}
		p.frameLines = p.frameLines[:n+1]
		line := &p.frameLines[n]
		line.Function, line.SystemName, line.File, line.Line, line.StartLine = f.name, f.systemName, f.file, from.number, f.startLine
		p.linePointers = append(p.linePointers, line)
	}
	return p.linePointers[start:]
}

// clean makes a function's texts fit for a batch, once. It returns the bytes that it had to copy.
func (f *functionRow) clean() (copied int64) {
	if f.cleaned {
		return 0
	}
	before := [...]string{f.name, f.systemName, f.file}
	f.name, f.systemName, f.file = lineTexts(f.name, f.systemName, f.file)
	f.cleaned, f.nameBytes = true, int32(nameWork(before[0])+nameWork(before[1])+nameWork(before[2]))
	for i, text := range [...]string{f.name, f.systemName, f.file} {
		if !strings.HasPrefix(before[i], text) {
			copied += int64(len(text))
		}
	}
	return copied
}
