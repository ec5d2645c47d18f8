package archive

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/summary"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const gaugeKind = "gauge"

// gauges sets the rows of gauges aside during a scan, since they can only be
// averaged once all the snapshots of their source have been counted.
type gauges struct {
	// start and step are in microseconds. With no step there is one period.
	start, step int64
	stackless   bool
	decoder     aggregate.Decoder
	sources     map[*aggregate.Series]*gaugeSeries
	// lives holds those of the sources, and of their services.
	lives   map[sourcePeriod]life
	rows    map[levelKey]*aggregate.Row
	first   int64
	rollUps []time.Time
}

// gaugeSeries spells out a series, and the part of it that says who took the snapshots.
type gaugeSeries struct {
	service, source, whole string
	// unmarked is the series without the marks on its samples' labels.
	unmarked *aggregate.Series
}

type sourcePeriod struct {
	source string
	period int64
}

type levelKey struct {
	period int64
	series *aggregate.Series
	stack  uint64
	unwind string
}

func newGauges(start time.Time, step time.Duration) *gauges {
	return &gauges{
		start: start.UnixMicro(), step: step.Microseconds(), first: math.MaxInt64,
		sources: map[*aggregate.Series]*gaugeSeries{}, lives: map[sourcePeriod]life{}, rows: map[levelKey]*aggregate.Row{},
	}
}

func (g *gauges) bytes() int64 {
	const bytesPerRow, bytesPerPeriod = 512, 96
	return 2*g.decoder.Bytes() + bytesPerRow*int64(len(g.rows)) + bytesPerPeriod*int64(len(g.lives))
}

// takeGauges moves the gauges' rows from a group into another, which is nil if there are none.
func takeGauges(group *Group) (*Group, error) {
	if least, greatest, known := group.textBounds("kind"); known && (least > gaugeKind || greatest < gaugeKind) {
		return nil, nil
	}
	kinds, err := group.whole("kind")
	if err != nil {
		return nil, err
	}
	taken := *group
	taken.keep(func(row int) bool { return kinds.Text(row) == gaugeKind })
	group.keep(func(row int) bool { return kinds.Text(row) != gaugeKind })
	if taken.Len() == 0 {
		return nil, nil
	}
	return &taken, nil
}

// divert takes the gauges' rows out of a group, which may leave it empty.
func (g *gauges) divert(group *Group) error {
	taken, err := takeGauges(group)
	if taken == nil {
		return err
	}
	var record arrow.Record
	if g.stackless {
		record, err = taken.Record(summary.Columns()...)
	} else {
		record, err = taken.RecordFor(&g.decoder, RowColumns()...)
	}
	if err != nil {
		return err
	}
	if taken.Hourly() && !slices.Contains(g.rollUps, taken.file.rollUpOf) {
		g.rollUps = append(g.rollUps, taken.file.rollUpOf)
	}
	for row := range g.decoder.Samples(record) {
		g.first = min(g.first, row.Time)
		key := levelKey{g.count(row), row.Series, row.Stack.ID, row.Unwind}
		if sum := g.rows[key]; sum != nil {
			sum.Add(row.Counts)
			sum.Time = min(sum.Time, row.Time)
		} else {
			g.rows[key] = new(*row)
		}
	}
	return nil
}

func newGaugeSeries(s *aggregate.Series) *gaugeSeries {
	isMark := func(label *batch.NumericLabel) bool { return label.Unit == batch.SampleLabelUnit }
	labels, unmarked := s.Labels, s
	if slices.ContainsFunc(s.NumericLabels, isMark) {
		labels = maps.Clone(labels)
		for _, label := range s.NumericLabels {
			if isMark(label) {
				delete(labels, label.Key)
			}
		}
		bare := proto.CloneOf(s.Series)
		bare.NumericLabels = slices.DeleteFunc(bare.NumericLabels, isMark)
		unmarked = aggregate.NewSeries(bare)
	}
	service := fmt.Sprintf("%q", []string{s.Event, s.Unit, s.Service})
	source := fmt.Sprintf("%s%q%q", service, []string{s.Host, s.Process, s.Arch.Name()}, labels)
	return &gaugeSeries{service, source, fmt.Sprintf("%s%q%v%d%q", source, s.Labels, s.NumericLabels, s.Period, s.Comments), unmarked}
}

// sourceAndService returns the keys of a row's two lives.
func (g *gauges) sourceAndService(row *aggregate.Row) (source, service sourcePeriod) {
	known := g.sources[row.Series]
	if known == nil {
		known = newGaugeSeries(row.Series)
		g.sources[row.Series] = known
	}
	period := int64(0)
	if g.step != 0 {
		period = (row.Time - g.start) / g.step
	}
	return sourcePeriod{known.source, period}, sourcePeriod{known.service, period}
}

// count adds a row's snapshots to its two lives, and returns its period.
func (g *gauges) count(row *aggregate.Row) (period int64) {
	source, service := g.sourceAndService(row)
	if row.Snapshots > 0 {
		g.lives[source], g.lives[service] = g.lives[source].with(row.Time, row.Snapshots), g.lives[service].with(row.Time, row.Snapshots)
	}
	return source.period
}

// ForSnapshots returns the request on whose rows the snapshots of gauges are counted. It does not choose
// among a source's stacks or its samples' labels, since a snapshot is recorded on just one of its rows.
func (r *Request) ForSnapshots() Request {
	counted := *r
	counted.Detail, counted.Select = TotalsOnly, slices.DeleteFunc(slices.Clone(r.Select), func(m selector.Matcher) bool {
		return !IsSampleColumn(m.Name) || !slices.Contains(summary.Columns(), m.Name)
	})
	return counted
}

// countSnapshots counts those of a group, and keeps none of its rows.
func (g *gauges) countSnapshots(group *Group) error {
	taken, err := takeGauges(group)
	if taken == nil {
		return err
	}
	snapshots, err := taken.whole("snapshots")
	if err != nil {
		return err
	}
	if taken.keep(func(row int) bool { return snapshots.Int64(row) != 0 }); taken.Len() == 0 {
		return nil
	}
	record, err := taken.Record(summary.Columns()...)
	if err != nil {
		return err
	}
	for row := range g.decoder.Samples(record) {
		g.count(row)
	}
	return nil
}

// averaged yields the diverted rows, each divided by its source's snapshots and weighted by its presence.
//
// What rounding takes from one row goes to the next. Otherwise a thousand
// stacks that each hold a goroutine a third of the time would add up to none.
func (g *gauges) averaged() iter.Seq[Rows] {
	keys := slices.SortedFunc(maps.Keys(g.rows), func(a, b levelKey) int {
		return cmp.Or(cmp.Compare(a.period, b.period), cmp.Compare(a.series.Event, b.series.Event), cmp.Compare(a.stack, b.stack),
			cmp.Compare(g.sources[a.series].whole, g.sources[b.series].whole), cmp.Compare(a.unwind, b.unwind))
	})
	tally := aggregate.NewTally()
	var samples, values rounder
	for i, key := range keys {
		if i > 0 && (key.period != keys[i-1].period || key.series.Event != keys[i-1].series.Event) {
			samples, values = 0, 0
		}
		row := *g.rows[key]
		source, service := g.sourceAndService(&row)
		snapshots, presence := max(g.lives[source].snapshots, 1), g.lives[source].presence(g.lives[service])
		row.Counts = aggregate.Counts{Samples: samples.divide(row.Samples, snapshots, presence), Value: values.divide(row.Value, snapshots, presence)}
		if row.Series = g.sources[row.Series].unmarked; g.step == 0 {
			row.Time = g.first
		}
		tally.Add([]aggregate.Row{row}, nil)
	}
	return func(yield func(Rows) bool) {
		for _, date := range tally.Dates() {
			for record := range tally.Samples(date) {
				if !yield(averagedRows{record, g.rollUps}) {
					return
				}
			}
		}
	}
}

// rounder is what earlier divisions have left over, between -0.5 and 0.5.
type rounder float64

// divide returns sum / n * weight. With a weight of 1, no digit of a large sum is lost.
func (r *rounder) divide(sum, n int64, weight float64) int64 {
	rest := float64(*r) + float64(sum%n)/float64(n) - (1-weight)*float64(sum)/float64(n)
	whole := math.Floor(rest + 0.5)
	*r = rounder(rest - whole)
	return sum/n + int64(whole)
}

type averagedRows struct {
	record  arrow.Record
	rollUps []time.Time
}

func (r averagedRows) Len() int     { return int(r.record.NumRows()) }
func (r averagedRows) Hourly() bool { return len(r.rollUps) > 0 }

func (r averagedRows) Splits(times ...time.Time) bool {
	return slices.ContainsFunc(r.rollUps, func(date time.Time) bool { return splitsAnHour(date, times...) })
}

func (r averagedRows) Columns(names ...string) (read []columns.Column, _ error) {
	for _, name := range names {
		read = append(read, columns.Named(r.record, name))
	}
	return read, nil
}

func (r averagedRows) RecordFor(_ StackMemory, names ...string) (arrow.Record, error) {
	return columns.Record(columns.Project(r.record.Schema(), names...), r.Len(), func(field arrow.Field) columns.Column {
		return columns.Named(r.record, field.Name)
	}), nil
}
