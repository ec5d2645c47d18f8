package merge

import (
	"cmp"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// record is the rows of the record that is being built.
type record struct {
	// thirds holds snapshots, or in the code table first_seen. A row's other one is 0.
	times, samples, values, thirds []int64
	itemRuns, seriesRuns           []columns.Run
	// series lists the places of the record's series. taken has for each place what the record knows of it.
	series []int32
	taken  []takenSeries
	// frames and listValues count the lists of all rows.
	frames, listValues int
}

type takenSeries struct {
	// number is 1 + the position in the record's list, or 0.
	number     int32
	listValues int
}

func (r *record) reset() {
	for _, series := range r.series {
		r.taken[series].number = 0
	}
	*r = record{
		times: r.times[:0], samples: r.samples[:0], values: r.values[:0], thirds: r.thirds[:0],
		itemRuns: r.itemRuns[:0], seriesRuns: r.seriesRuns[:0], series: r.series[:0], taken: r.taken,
	}
}

// Flush hands over the rows, by service and event, then by stack or address, and then by series and time.
// It holds none afterwards. A record lasts only until write returns, and a merger is of no more use once that has failed.
func (m *Merger) Flush(write func(arrow.Record) error) error {
	if m.rows.Len() == 0 {
		return nil
	}
	emit := func() error {
		defer m.built.reset()
		defer m.items.dropTaken()
		return write(columns.CompactRecord(m.schema, len(m.built.times), m.column))
	}
	m.items.dropTaken()
	m.built.taken = make([]takenSeries, m.series.len())
	for section := range m.order().Sections(&m.rows, m.items.ranks()) {
		for len(section) > 0 {
			if section = m.fill(section); len(section) > 0 || len(m.built.times) >= columns.MinSectionRows {
				if err := emit(); err != nil {
					return err
				}
			}
		}
	}
	if len(m.built.times) > 0 {
		if err := emit(); err != nil {
			return err
		}
	}
	m.rows, m.series, m.origins = counts.Table{}, entries{names: m.series.names}, dense.Table[uint64, origin]{}
	return nil
}

func (m *Merger) order() counts.Order {
	origins, seriesRanks := m.origins.Values, m.series.ranks()
	services, events := m.series.column("service").Leaves[0].Int32s, m.series.column("event").Leaves[0].Int32s
	return counts.Order{
		OriginCount: len(origins),
		Origins: dense.Order(len(origins), func(a, b int32) int {
			return cmp.Or(cmp.Compare(seriesRanks[origins[a].series], seriesRanks[origins[b].series]), cmp.Compare(origins[a].time, origins[b].time))
		}),
		SameSection: func(a, b int32) bool {
			x, y := origins[a].series, origins[b].series
			return services[x] == services[y] && events[x] == events[y]
		},
	}
}

// fill takes as many rows as the record has room for, and returns the others.
func (m *Merger) fill(rows []counts.Sorted) (rest []counts.Sorted) {
	r := &m.built
	room := min(len(rows), m.maxRows-len(r.times))
	r.times, r.samples, r.values = slices.Grow(r.times, room), slices.Grow(r.samples, room), slices.Grow(r.values, room)
	r.thirds, r.seriesRuns = slices.Grow(r.thirds, room), slices.Grow(r.seriesRuns, room)
	var fetched [256]counts.Row
	depth := 0
	for i, sorted := range rows {
		startsRun := i == 0 || sorted.Rank() != rows[i-1].Rank()
		if len(r.times) >= m.maxRows || r.frames >= columns.MaxFrames || r.listValues >= columns.MaxEntries || startsRun && m.items.isFull() {
			return rows[i:]
		}
		if i%len(fetched) == 0 {
			m.rows.Fetch(fetched[:], rows[i:])
		}
		row := &fetched[i%len(fetched)]
		if startsRun {
			depth, r.itemRuns = m.items.take(row.Item), append(r.itemRuns, columns.Run{Entry: int32(len(r.itemRuns))})
		}
		r.itemRuns[len(r.itemRuns)-1].Rows++
		origin := &m.origins.Values[row.Origin]
		series := &r.taken[origin.series]
		if series.number == 0 {
			r.series = append(r.series, origin.series)
			*series = takenSeries{int32(len(r.series)), m.series.listValues(origin.series)}
		}
		r.seriesRuns, r.frames, r.listValues = columns.AppendRow(r.seriesRuns, series.number-1), r.frames+depth, r.listValues+series.listValues
		r.times, r.samples, r.values = append(r.times, origin.time), append(r.samples, row.Samples), append(r.values, row.Value)
		r.thirds = append(r.thirds, row.First+m.rows.SnapshotsAt(sorted.Place()))
	}
	return nil
}

func (m *Merger) column(field arrow.Field) columns.Compact {
	r := &m.built
	byRow := func(numbers []int64) columns.Compact {
		return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int64s: numbers})}
	}
	switch name := field.Name; {
	case name == "time":
		return byRow(r.times)
	case name == "samples":
		return byRow(r.samples)
	case name == "value":
		return byRow(r.values)
	case name == "snapshots", name == "first_seen":
		return byRow(r.thirds)
	case slices.Contains(m.series.names, name):
		return columns.Compact{Entries: m.series.column(name).Take(r.series), Runs: r.seriesRuns}
	default:
		column := m.items.takenColumn(name)
		column.Runs = r.itemRuns
		return column
	}
}
