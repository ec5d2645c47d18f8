package query

import (
	"bufio"
	"bytes"
	"cmp"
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

func (pprofFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	wanted := append(sinks.PprofColumns(), "service")
	for _, label := range q.GroupBy {
		if slices.Contains(sourceColumns(), label) {
			wanted = append(wanted, label)
		} else if archive.IsSampleColumn(label) {
			return nil, &ParameterError{"group-by", fmt.Errorf("a pprof has no place for %s; choose another format", label)}
		}
	}
	if q.SplitNameless {
		wanted = append(wanted, splitColumns...)
	}
	var encoded *encodedPprof
	s, err := e.withEvent(ctx, q, func(s *scope) (err error) {
		if encoded, err = e.readPprof(ctx, q, s, wanted); err != nil {
			return err
		}
		if encoded.lacksBinary {
			s.remarks = append(s.remarks, lacksBinaryNote)
		}
		return cmp.Or(s.admit(0, &encoded.facts[0]), s.admit(1, &encoded.facts[1]))
	})
	if err == nil {
		err = e.needBase(ctx, q, s)
	}
	if err == nil {
		err = e.checkGroups(ctx, q, s, func(label string) bool { return slices.Contains(encoded.groups, label) })
	}
	if err == nil && encoded.content == nil {
		err = explainFocus(q, encoded.functions)
	}
	if err != nil {
		return nil, err
	}
	return s.answer(func(w *bufio.Writer) error {
		_, err := w.Write(encoded.content)
		return err
	}), nil
}

// encodedPprof is a profile and what was learned on the way to it.
type encodedPprof struct {
	facts [2]rowFacts
	// groups names the labels to group by that some sample has.
	groups []string
	// content is nil if there is no profile. If that is because of the focus, functions names those that exist.
	content     []byte
	functions   []string
	lacksBinary bool
}

func (p *encodedPprof) bytes() int64 {
	const bytesPerName = 16
	size := p.facts[0].bytes() + p.facts[1].bytes() + int64(cap(p.content))
	for _, name := range p.functions {
		size += bytesPerName + int64(len(name))
	}
	return size
}

func (e *Engine) readPprof(ctx context.Context, q *Query, s *scope, wanted []string) (*encodedPprof, error) {
	var merges []*pinnedMerge
	keys := []string{fmt.Sprintf("pprof %q %s", s.Name, q.shape())}
	for _, selection := range q.sides() {
		merge, err := e.pin(ctx, e.request(s.narrow(selection), archive.WholeRows))
		if err != nil {
			return nil, err
		}
		merges, keys = append(merges, merge), append(keys, merge.key)
	}
	key, names := joinKeys(keys...), e.newSplitter()
	defer names.binaries.close()
	if q.SplitNameless { // The result changes when a binary comes.
		key = ""
	}
	return cached(ctx, e.Cache, key, func() (*encodedPprof, error) {
		var sides [2]sinks.Pprof
		encoded, held := new(encodedPprof), func() int64 { return sides[0].Bytes() + sides[1].Bytes() }
		for side, merge := range merges {
			facts := &encoded.facts[side]
			facts.averaged = true
			err := merge.run(ctx, e, held, func(rows archive.Rows) error {
				if err := facts.add(q.sides()[side], rows); err != nil {
					return err
				}
				record, err := rows.RecordFor(&sides[side], wanted...)
				if err == nil && q.SplitNameless {
					err = names.startsOf(ctx, record, func(int, int, uint64) {})
				}
				if err == nil {
					sides[side].Add(withEventName(record, s.Name))
				}
				return err
			})
			if err != nil || !facts.found || facts.mixedUnits || facts.unit != encoded.facts[0].unit {
				return encoded, err
			}
		}
		return encoded, encoded.encode(q, &sides, names, sinks.Event{Name: s.Name, Unit: encoded.facts[0].unit})
	})
}

func (p *encodedPprof) encode(q *Query, sides *[2]sinks.Pprof, names *splitter, event sinks.Event) (err error) {
	result := sides[0].Profile(event)
	if q.Base != nil {
		if result, err = q.subtract(result, sides[1].Profile(event), p.facts[0].kind); err != nil {
			return err
		}
	}
	if p.lacksBinary = names.lacksBinary; q.SplitNameless {
		names.splitPprof(result)
	}
	p.groups = slices.DeleteFunc(slices.Clone(q.GroupBy), func(label string) bool {
		return !slices.ContainsFunc(result.Sample, func(sample *profile.Sample) bool { return len(sample.Label[label])+len(sample.NumLabel[label]) > 0 })
	})
	if q.focuses() {
		if result, p.functions = focusPprof(q, result); result == nil {
			return nil
		}
	}
	var content bytes.Buffer
	err = sinks.WritePprof(&content, result)
	p.content = content.Bytes()
	return err
}

// subtract returns what pprof -normalize -diff_base would, but in the units of p. An absolute comparison scales by time instead.
func (q *Query) subtract(p, base *profile.Profile, kind string) (*profile.Profile, error) {
	base.PeriodType, base.DurationNanos, base.TimeNanos = p.PeriodType, 0, p.TimeNanos
	if q.Absolute {
		base.Scale(q.timeScale(kind))
	} else if err := base.Normalize(p); err != nil {
		return nil, err
	}
	base.Scale(-1)
	base.SetLabel(baseLabel, []string{"true"})
	return profile.Merge([]*profile.Profile{p, base})
}

// focusPprof returns the samples in focus, or else the names of the functions.
func focusPprof(q *Query, p *profile.Profile) (*profile.Profile, []string) {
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
		return nil, slices.Compact(names)
	}
	return p.Compact(), nil
}
