package query

import (
	"bufio"
	"context"
	"fmt"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/sinks"
)

// baseLabel is how pprof's tools know the samples of a base, as they mark them for -diff_base.
const baseLabel = "pprof::base"

// pprofFormat is a gzipped profile.proto. It keeps addresses and lines, so it reads whole rows and not the call tree.
type pprofFormat struct{}

func (pprofFormat) Info() FormatInfo {
	return FormatInfo{Name: "pprof", ContentType: "application/gzip", Extension: ".pb.gz", Binary: true}
}

func (pprofFormat) prepare(ctx context.Context, e *Engine, q *Query) (writeFunc, *scope, error) {
	wanted := append(sinks.PprofColumns(), "service")
	for _, label := range q.GroupBy {
		if slices.Contains(sourceColumns(), label) {
			wanted = append(wanted, label)
		} else if archive.IsSampleColumn(label) {
			return nil, nil, &ParameterError{"group-by", fmt.Errorf("a pprof has no place for %s; choose another format", label)}
		}
	}
	var sides [2]sinks.Pprof
	held := func() int64 { return sides[0].Bytes() + sides[1].Bytes() }
	s, err := e.withEvent(ctx, q, func(s *scope) error {
		sides = [2]sinks.Pprof{}
		return e.merge(ctx, q, s, archive.WholeRows, held, func(side int, rows archive.Rows) error {
			record, err := rows.RecordFor(&sides[side], wanted...)
			if err == nil {
				sides[side].Add(withEventName(record, s.Name))
			}
			return err
		})
	})
	if err == nil {
		err = e.needBase(ctx, q, s)
	}
	if err != nil {
		return nil, s, err
	}
	event := sinks.Event{Name: s.Name, Unit: s.Unit}
	result := sides[0].Profile(event)
	if q.Base != nil {
		result, err = subtract(result, sides[1].Profile(event))
	}
	if err == nil {
		err = e.checkGroups(ctx, q, s, func(label string) bool {
			return slices.ContainsFunc(result.Sample, func(sample *profile.Sample) bool { return len(sample.Label[label])+len(sample.NumLabel[label]) > 0 })
		})
	}
	if err == nil && q.focuses() {
		result, err = focusPprof(q, result)
	}
	return func(w *bufio.Writer) error { return sinks.WritePprof(w, result) }, s, err
}

// subtract returns what pprof -normalize -diff_base would, but in the units of p.
func subtract(p, base *profile.Profile) (*profile.Profile, error) {
	base.PeriodType, base.DurationNanos, base.TimeNanos = p.PeriodType, 0, p.TimeNanos
	if err := base.Normalize(p); err != nil {
		return nil, err
	}
	base.Scale(-1)
	base.SetLabel(baseLabel, []string{"true"})
	return profile.Merge([]*profile.Profile{p, base})
}

func focusPprof(q *Query, p *profile.Profile) (*profile.Profile, error) {
	var names []string
	wanted := map[*profile.Function]bool{}
	for _, function := range p.Function {
		wanted[function], names = q.inFocus(function.Name), append(names, function.Name)
	}
	holds := func(l *profile.Location) bool {
		return slices.ContainsFunc(l.Line, func(line profile.Line) bool { return wanted[line.Function] })
	}
	p.Sample = slices.DeleteFunc(p.Sample, func(sample *profile.Sample) bool { return !slices.ContainsFunc(sample.Location, holds) })
	if len(p.Sample) == 0 {
		slices.Sort(names)
		return nil, explainFocus(q, slices.Compact(names))
	}
	return p.Compact(), nil
}
