package query

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
)

// withLengths returns an absolute comparison with the length of each side's range.
//
// A bound that is given is taken at its word, whatever the selected rows cover: a job that now runs twice as long
// each night has doubled its cost. An open bound is where the store's rows begin or end, and the future does not count.
func (e *Engine) withLengths(ctx context.Context, q Query) (*Query, error) {
	if q.From.Equal(q.Base.From) && q.To.Equal(q.Base.To) {
		return &q, nil
	}
	for side, of := range q.sides() {
		from, to := nextMinute(of.From), nextMinute(of.To)
		if of.From.IsZero() || of.To.IsZero() {
			first, end, err := e.Span(ctx, Selection{From: of.From, To: of.To})
			if err != nil {
				return nil, err
			}
			if of.From.IsZero() {
				from = first
			}
			if of.To.IsZero() {
				to = end
			}
		}
		if q.now.After(from) && q.now.Before(to) {
			to = q.now
		}
		q.lengths[side] = max(to.Sub(from).Truncate(time.Second), time.Second)
	}
	return &q, nil
}

// nextMinute rounds a bound up, as rows have no times between minutes.
func nextMinute(t time.Time) time.Time { return t.Add(time.Minute - 1).Truncate(time.Minute) }

// timeScale brings the base of an absolute comparison to the selection's length of time. A gauge is an average already.
func (q *Query) timeScale(kind string) float64 {
	if kind == gaugeKind || q.lengths[0] == q.lengths[1] {
		return 1
	}
	return float64(q.lengths[0]) / float64(q.lengths[1])
}

// noteUnevenCover warns if one side has rows for much more of its range, as has a release that came out long before the other.
func (e *Engine) noteUnevenCover(ctx context.Context, q *Query, s *scope) error {
	if !q.Absolute || s.Kind == gaugeKind {
		return nil
	}
	var spans [2]time.Duration
	for side, of := range q.sides() {
		first, end, err := e.Span(ctx, s.narrow(of))
		if err != nil {
			return err
		}
		spans[side] = end.Sub(first)
	}
	const tolerance = 0.1
	scale := q.timeScale(s.Kind)
	own, base := spans[0].Minutes(), scale*spans[1].Minutes()
	// The first and last minute of each side may be nearly empty.
	if math.Abs(own-base) > tolerance*max(own, base)+max(scale, 1) {
		s.remarks = append(s.remarks, fmt.Sprintf("Warning: the selection's samples span %s and the base's %s, so one side fills less of its range. "+
			"To compare them while they ran, give each its own range with from, to, base-from and base-to.", spellLength(spans[0]), spellLength(spans[1])))
	}
	return nil
}

// spellLength writes 2h for 2h0m0s.
func spellLength(length time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(length.String())
}

func valueOf(counts aggregate.Counts) int64 { return counts.Value }

// scaledBase returns a count of the base as it would be with the selection's total or, if the comparison is absolute, its length of time.
func (m *merged) scaledBase(w *weight, count func(aggregate.Counts) int64) int64 {
	if m.Absolute {
		return int64(math.Round(float64(count(w[1])) * m.timeScale(m.event.Kind)))
	}
	return int64(math.Round(ratio(count(w[1]), count(m.all[1])) * float64(count(m.all[0]))))
}

// growth returns by how much a weight exceeds that of the scaled base, in the event's unit.
func (m *merged) growth(w *weight) int64 { return w[0].Value - m.scaledBase(w, valueOf) }

// change orders and colours a comparison. It is the difference of the shares or, if the comparison is absolute, the growth.
func (m *merged) change(w *weight) float64 {
	if m.Absolute {
		return float64(m.growth(w))
	}
	return m.share(w, 0) - m.share(w, 1)
}

// absoluteCells spells the scaled base, and the growth as an amount and as a part of that base.
func (m *merged) absoluteCells(w *weight) (base, amount, part string) {
	scaled, growth := m.scaledBase(w, valueOf), m.growth(w)
	amount, part = quantity(growth, m.event.Unit), fmt.Sprintf("%+.2f%%", 100*ratio(growth, max(scaled, -scaled)))
	if growth > 0 {
		amount = "+" + amount
	}
	if scaled == 0 && growth != 0 {
		part = "new"
	}
	return quantity(scaled, m.event.Unit), amount, part
}

// absoluteSummary says how the whole has changed, and how the base was scaled.
func (m *merged) absoluteSummary() string {
	base, amount, part := m.absoluteCells(&m.all)
	line := fmt.Sprintf("change: %s, %s", amount, part)
	if m.timeScale(m.event.Kind) != 1 {
		line += fmt.Sprintf(", with the base scaled from %s to %s, which makes it %s", spellLength(m.lengths[1]), spellLength(m.lengths[0]), base)
	}
	return line
}
