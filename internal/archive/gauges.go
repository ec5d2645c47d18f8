package archive

import (
	"iter"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
)

const gaugeKind = "gauge"

// Gauges sets the rows of gauges aside during a scan, since they can only be
// averaged once all their snapshots have been seen.
type Gauges struct {
	decoder aggregate.Decoder
	tally   *aggregate.Tally
	// time is the first row's. All rows get it, so that they share one period.
	time    int64
	started bool
}

// NewGauges returns an empty set of gauges.
func NewGauges() *Gauges { return &Gauges{tally: aggregate.NewTally()} }

// Divert takes the gauges' rows out of a group of the samples table, which may leave it empty.
func (g *Gauges) Divert(group *Group) error {
	if least, greatest, known := group.bounds("kind"); known && (least.String() > gaugeKind || greatest.String() < gaugeKind) {
		return nil
	}
	kinds, err := group.whole("kind")
	if err != nil {
		return err
	}
	gauges := *group
	gauges.keep(func(row int) bool { return kinds.Text(row) == gaugeKind })
	group.keep(func(row int) bool { return kinds.Text(row) != gaugeKind })
	record, err := gauges.RecordFor(&g.decoder, RowColumns()...)
	if err != nil {
		return err
	}
	for row := range g.decoder.Samples(record) {
		if !g.started {
			g.time, g.started = row.Time, true
		}
		row.Time = g.time
		g.tally.Add([]aggregate.Row{*row}, nil)
	}
	return nil
}

// Bytes estimates the memory that the rows take.
func (g *Gauges) Bytes() int64 { return g.decoder.Bytes() + g.tally.Bytes() }

// Averaged yields the diverted rows, each divided by its source's snapshots,
// with the named columns or else all. Call it once, after the scan.
func (g *Gauges) Averaged(names ...string) iter.Seq[arrow.Record] {
	g.tally.AverageGauges()
	if dates := g.tally.Dates(); len(dates) > 0 {
		return g.tally.Samples(dates[0], names...)
	}
	return slices.Values([]arrow.Record(nil))
}
