package query

import (
	"errors"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
)

var (
	// errMixedUnits ends a read that met its event in a second unit.
	errMixedUnits = errors.New("the event comes in two units, which cannot be added")
	// errGauges ends a read by source, since gauges are averaged over all sources together.
	errGauges = errors.New("the event is a gauge")
)

// rowFacts is what a [scope] needs to know about some rows.
type rowFacts struct {
	found, mixedUnits bool
	unit, kind        string
	// hourly is set if rows span an hour, and rounded if a bound falls inside such an hour.
	hourly, rounded bool
	// averaged says beforehand that gauges will come averaged. Otherwise one sets rawGauges.
	averaged, rawGauges bool
	snapshots           runningTotals
}

// add returns [errSeenEnough] if the rows' values cannot be added up.
func (f *rowFacts) add(of Selection, rows archive.Rows) error {
	read, err := rows.Columns("unit", "kind")
	if err != nil {
		return err
	}
	if !f.found {
		f.found, f.unit, f.kind = true, strings.Clone(read[0].Text(0)), strings.Clone(read[1].Text(0))
	}
	kinds := usedTexts(read[1].Leaves[0])
	f.hourly, f.rounded = f.hourly || rows.Hourly(), f.rounded || rows.Splits(of.From, of.To)
	f.mixedUnits = slices.ContainsFunc(usedTexts(read[0].Leaves[0]), func(unit string) bool { return unit != f.unit })
	if f.rawGauges = !f.averaged && slices.Contains(kinds, gaugeKind); f.mixedUnits || f.rawGauges {
		return errSeenEnough
	}
	if slices.Contains(kinds, sampledKind) { // Sampled wins in any order of rows, as it does in a pprof.
		f.kind = sampledKind
	}
	if slices.Contains(kinds, totalKind) {
		return f.snapshots.add(rows)
	}
	return nil
}

func (f *rowFacts) bytes() int64 { return int64(len(f.unit)) + f.snapshots.bytes() }

// admit refuses rows whose values cannot be added to those before them.
func (s *scope) admit(side int, f *rowFacts) error {
	if !f.found {
		return nil
	}
	if !s.found[0] && !s.found[1] {
		s.Unit, s.Kind = f.unit, f.kind
	}
	switch {
	case f.mixedUnits || f.unit != s.Unit:
		return errMixedUnits
	case f.rawGauges:
		return errGauges
	case f.kind == sampledKind:
		s.Kind = sampledKind
	}
	s.found[side], s.rounded = true, s.rounded || f.rounded
	s.snapshots[side].merge(&f.snapshots)
	return nil
}

// averagingIfNeeded runs read, and runs it again with averaged set if it meets a gauge.
func (s *scope) averagingIfNeeded(read func(averaged bool) error) error {
	err := read(false)
	if errors.Is(err, errGauges) {
		*s = scope{Event: Event{Name: s.Name}, matchers: s.matchers, remarks: s.remarks}
		return read(true)
	}
	return err
}
