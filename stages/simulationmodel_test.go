package stages

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// hostDay is what the model keeps a total for.
type hostDay struct{ host, date string }

type totals map[hostDay]testfleet.Total

// history is what one host has sent for one date. A host's batches become visible in order,
// so at any moment the store must show one of these running totals, and never an earlier one than before.
type history struct {
	running []testfleet.Total
	visible int
	// destroyed is what only damaged files held.
	destroyed testfleet.Total
}

// model knows what a store must hold. It knows nothing of commits, files or roll-ups.
type model struct {
	histories map[hostDay]*history
	// expiredBefore is the first date that retention must still keep whole.
	expiredBefore string
}

func (m *model) send(to hostDay, batch testfleet.Total) {
	if m.histories[to] == nil {
		m.histories[to] = &history{running: []testfleet.Total{{}}}
	}
	h := m.histories[to]
	last := h.running[len(h.running)-1]
	h.running = append(h.running, testfleet.Total{Samples: last.Samples + batch.Samples, Value: last.Value + batch.Value})
}

func (m *model) destroy(before, after totals) {
	for at, total := range before {
		destroyed := &m.histories[at].destroyed
		destroyed.Samples += total.Samples - after[at].Samples
		destroyed.Value += total.Value - after[at].Value
	}
}

// progress returns how many batches of each history are known to be visible, or with all, how many were sent.
func (m *model) progress(all bool) map[hostDay]int {
	counts := map[hostDay]int{}
	for at, h := range m.histories {
		if counts[at] = h.visible; all {
			counts[at] = len(h.running) - 1
		}
	}
	return counts
}

// check holds an answer against the model, for the dates that it covers. The answer must include the batches of atLeast.
func (m *model) check(got totals, atLeast map[hostDay]int, covers func(date string) bool) error {
	for at := range got {
		if m.histories[at] == nil {
			return fmt.Errorf("%v has %v, but was never sent", at, got[at])
		}
	}
	for at, h := range m.histories {
		shown := testfleet.Total{Samples: got[at].Samples + h.destroyed.Samples, Value: got[at].Value + h.destroyed.Value}
		switch batches := slices.Index(h.running, shown); {
		case !covers(at.date):
		case at.date < m.expiredBefore:
			if sent := h.running[len(h.running)-1]; got[at].Value > sent.Value {
				return fmt.Errorf("%v has %v, more than the %v that was sent", at, got[at], sent)
			}
		case batches < atLeast[at]:
			return fmt.Errorf("%v has %v and lost %v to damage, but must have one of %v", at, got[at], h.destroyed, h.running[atLeast[at]:])
		default:
			h.visible = max(h.visible, batches)
		}
	}
	return nil
}

// checkAnswer is for a query beside which the store changes. It must have the batches of atLeast, and may have any later ones, each once.
func (m *model) checkAnswer(got totals, atLeast map[hostDay]int) error {
	for at, h := range m.histories {
		required := h.running[atLeast[at]]
		extra := testfleet.Total{Samples: got[at].Samples + h.destroyed.Samples - required.Samples, Value: got[at].Value + h.destroyed.Value - required.Value}
		if at.date >= m.expiredBefore && !h.someBatchesMake(extra, atLeast[at]) {
			return fmt.Errorf("%v has %v and lost %v to damage, but must have one of %v, or some of those batches", at, got[at], h.destroyed, h.running[atLeast[at]:])
		}
	}
	return m.checkNoneDoubled(got)
}

// someBatchesMake reports whether some of the batches after the first so many add up to a total.
func (h *history) someBatchesMake(total testfleet.Total, after int) bool {
	if available := h.running[len(h.running)-1].Value - h.running[after].Value; total.Value <= 0 || total.Value > available {
		return total == testfleet.Total{}
	}
	before, with := h.running[after], h.running[after+1]
	rest := testfleet.Total{Samples: total.Samples - with.Samples + before.Samples, Value: total.Value - with.Value + before.Value}
	return h.someBatchesMake(rest, after+1) || h.someBatchesMake(total, after+1)
}

// checkNoneDoubled is for a table that may lag.
func (m *model) checkNoneDoubled(got totals) error {
	for at, total := range got {
		if h := m.histories[at]; h == nil || total.Value > h.running[len(h.running)-1].Value {
			return fmt.Errorf("%v has %v, more than was sent", at, total)
		}
	}
	return nil
}

func allDates(string) bool { return true }

func readTotals(ctx context.Context, bucket store.Bucket, request archive.Request) (totals, error) {
	got := totals{}
	request.Table = cmp.Or(request.Table, archive.Samples)
	err := archive.ScanGroups(ctx, bucket, request, func(group *archive.Group) error {
		read, err := group.Columns("time", "host", "samples", "value")
		for row := 0; err == nil && row < group.Len(); row++ {
			at := hostDay{strings.Clone(read[1].Text(row)), time.UnixMicro(read[0].Int64(row)).UTC().Format(time.DateOnly)}
			got[at] = testfleet.Total{Samples: got[at].Samples + read[2].Int64(row), Value: got[at].Value + read[3].Int64(row)}
		}
		return err
	})
	return got, err
}
