package archive

import "time"

// life is when some snapshots of a gauge were taken, in microseconds.
type life struct{ first, last, snapshots int64 }

func (l life) with(at, snapshots int64) life {
	if l.snapshots == 0 {
		return life{at, at, snapshots}
	}
	return life{min(l.first, at), max(l.last, at), l.snapshots + snapshots}
}

// presence returns the share of its service's life for which a source ran. Without it, a release and the one that
// replaces it would each count in full. The macro stacks in query/sql/macros.sql has the same rule.
func (l life) presence(service life) float64 {
	if l.first == l.last { // One time does not say how often it reports.
		return 1
	}
	row := time.Minute.Microseconds()
	if hour := time.Hour.Microseconds(); l.first%hour == 0 && l.last%hour == 0 {
		row = hour
	}
	pace := max((l.last-l.first)/(l.snapshots-1), row)
	present, absent := l.last-l.first+pace, int64(0)
	for _, gap := range [...]int64{l.first - service.first, service.last - l.last} {
		if gap > 2*pace { // Sources report out of step, and may miss a turn.
			absent += gap
		}
	}
	return float64(present) / float64(present+absent)
}
