package detect

import (
	"slices"
	"time"
)

// Locate dates a known step of a function more finely, from counts with narrower bins. The step lies between from and to.
func Locate(counts *Counts, function string, from, to time.Time) (at time.Time, found bool) {
	a, place := newAnalysis(counts, func(Cell) bool { return true }), slices.Index(counts.Functions, function)
	if a.timeline == nil || place < 0 {
		return at, false
	}
	tr, clearest := a.trace(a.total[place], true), float64(plausible)
	for bin := 1; bin < len(a.binNumbers); bin++ {
		if start := a.startOf(bin); !start.Before(from) && !start.After(to) {
			step := a.timeline.newShape(bin, bin, len(a.binNumbers))
			if f := tr.newSeries(tr.rootsAround(step)).fit(step); f.size > 0 && f.evidence > clearest {
				at, found, clearest = start, true, f.evidence
			}
		}
	}
	return at, found
}

func (a *analysis) startOf(bin int) time.Time {
	return a.Start.Add(time.Duration(a.binNumbers[bin]) * a.Width)
}
