package aggregate

import (
	"time"

	"github.com/fleetprof/fleetprof/internal/table/counts"
)

// Progress says how far a tally has got, so that a reader knows whether a new [Tally.Snapshot] would hold anything for it.
type Progress struct {
	// Generation counts the calls of [Tally.Add]. A snapshot has the rows of exactly that many.
	Generation uint64
	// First and Last are the starts of the periods of the earliest and the latest row of samples. They are zero while there is none.
	First, Last time.Time
}

// Progress may be called while others add. For a snapshot it describes the whole tally at the moment of taking it.
func (t *Tally) Progress() Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress
}

func (p *Progress) include(micros int64) {
	at := time.UnixMicro(micros).UTC()
	if p.First.IsZero() || at.Before(p.First) {
		p.First = at
	}
	if p.Last.IsZero() || at.After(p.Last) {
		p.Last = at
	}
}

// SnapshotFilter says which rows a snapshot has. The zero value chooses all.
type SnapshotFilter struct {
	// From <= time < To, for the start of a row's period. A zero time is no bound.
	From, To time.Time
	// Series, unless nil, chooses the series. It must not call the tally.
	Series func(*Series) bool
	// Stackless adds up the rows that differ only in their stacks, on an empty one.
	Stackless bool
}

func (f *SnapshotFilter) spans(micros int64) bool {
	return (f.From.IsZero() || micros >= f.From.UnixMicro()) && (f.To.IsZero() || micros < f.To.UnixMicro())
}

// Snapshot returns some rows of the samples table as a tally that may be read while others add to this one.
// Nothing may be added to it. It copies only the rows: series, stacks and locations never change, and are shared.
func (t *Tally) Snapshot(filter SnapshotFilter) *Tally {
	var chosenSeries []bool
	choose := func(all []*Series) {
		for _, series := range all[len(chosenSeries):] {
			chosenSeries = append(chosenSeries, filter.Series == nil || filter.Series(series))
		}
	}
	t.mu.Lock()
	known := t.series.Values
	t.mu.Unlock()
	choose(known) // Patterns can be slow, and counting should not wait for them.

	t.mu.Lock()
	defer t.mu.Unlock()
	choose(t.series.Values)
	s := &Tally{period: t.period, progress: t.progress, days: map[int64]struct{}{}}
	s.series.Values, s.reasons.Dictionary, s.origins.Keys = t.series.Values, t.reasons.Dictionary, t.origins.Keys
	if filter.Stackless {
		s.placeStack(NewStack(nil))
	} else {
		s.locations.Values, s.stacks.Keys, s.stacks.Values, s.stackLocations = t.locations.Values, t.stacks.Keys, t.stacks.Values, t.stackLocations
	}
	chosen := each(t.origins.Keys, func(o origin) bool { return chosenSeries[o.series] && filter.spans(o.time) })
	// latest holds, for each origin, the place of its latest row in the snapshot, plus 1.
	latest := make([]int32, len(chosen))
	for place := range t.rows.Len() {
		row := t.rows.At(place)
		if !chosen[row.Origin] {
			continue
		}
		at := &latest[row.Origin]
		if *at == 0 {
			s.days[floor(t.origins.Keys[row.Origin].time, dayMicros)] = struct{}{}
		}
		switch {
		case !filter.Stackless:
			s.rows.Push(*row)
			*at = s.rows.Len()
		case *at == 0:
			s.rows.Push(counts.Row{Key: counts.Key{Origin: row.Origin}, Sums: row.Sums})
			*at = s.rows.Len()
		default:
			s.rows.At(*at - 1).Add(&row.Sums)
		}
		if snapshots := t.rows.SnapshotsAt(place); snapshots != 0 {
			s.rows.AddSnapshots(*at-1, snapshots)
		}
	}
	return s
}
