package convert

import (
	"cmp"
	"math"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// referencePprof converts a profile the plain way: parsed by package profile, with a frame for each of its locations.
func (t *Target) referencePprof(data []byte) error {
	p, err := t.ParsePprof(data)
	if err != nil {
		return err
	}
	period := cmp.Or(p.PeriodType, new(profile.ValueType))
	how := sampling{valueType{period.Type, period.Unit}, p.Period}
	when, columns, frames := t.timeOf(p.TimeNanos, t.Time), pprofColumns(p, how, nil), t.referenceFrames(p)
	t.classify(Flatten(p), columns, new(Stated))
	if len(p.Sample) == 0 {
		return t.pprofWithoutSamples(p, how, columns, when)
	}
	known, marks := map[string][]*batch.Series{}, snapshots{}
	for _, sample := range p.Sample {
		labels := pprofLabelKey(sample)
		if known[labels] == nil {
			known[labels] = t.pprofSeries(p, sample, how, columns)
		}
		var stack []*batch.Frame
		for _, location := range sample.Location {
			stack = append(stack, frames[location])
		}
		for i, c := range columns {
			number, series := sample.Value[c.values], known[labels][i]
			e := batch.Entry{Series: series, Time: when, Stack: stack, Value: Scaled(number, c.Scale), Count: how.count(c.valueType, number)}
			if e.Snapshot = (c.Kind == batch.Kind_KIND_GAUGE || c.runningTotal) && marks.first(series); c.counts >= 0 {
				e.Count = max(sample.Value[c.counts], 0)
			}
			if e.Value != 0 || e.Count != 0 || e.Snapshot {
				if err := t.add(e); err != nil {
					return err
				}
			}
		}
	}
	return t.flush()
}

func (t *Target) referenceFrames(p *profile.Profile) map[*profile.Location]*batch.Frame {
	binaries, frames := map[[2]string]*batch.Binary{}, map[*profile.Location]*batch.Frame{}
	var list []*batch.Frame
	for _, location := range p.Location {
		frame := &batch.Frame{Address: location.Address}
		if m := location.Mapping; m != nil && m.File+m.BuildID != "" {
			key := [2]string{m.File, m.BuildID}
			binaries[key] = cmp.Or(binaries[key], newBinary(m.File, m.BuildID))
			frame.Binary, frame.ELFAddress = binaries[key], m.Start == 0 && m.Offset == 0 && (m.Limit == 0 || m.Limit == math.MaxUint64)
			if location.Address >= m.Start {
				if frame.Address -= m.Start; frame.Binary.Origin != batch.Origin_ORIGIN_KERNEL {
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
