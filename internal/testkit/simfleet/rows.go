package simfleet

import (
	"fmt"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// Rows returns the counts as those of a named service, from start on, to commit to a store.
func (s *Service) Rows(name string, start time.Time) (all []aggregate.Row) {
	const period = 10 * time.Millisecond
	series := make([]*aggregate.Series, len(s.Cells))
	for i, cell := range s.Cells {
		series[i] = rows.CPU(name, fmt.Sprint("host", cell.Source), "release", s.Values[cell.Value].Name)
	}
	for _, stack := range s.Stacks {
		var names []string
		for _, function := range stack.Frames {
			names = append(names, s.Functions[function])
		}
		frames := rows.Stack(strings.Join(names, " "))
		for _, entry := range stack.Entries {
			all = append(all, aggregate.Row{
				Time: start.Add(time.Duration(s.Cells[entry.Cell].Bin) * s.Width).UnixMicro(), Series: series[entry.Cell], Stack: frames, Unwind: aggregate.Complete,
				Counts: aggregate.Counts{Samples: int64(entry.Weight), Value: int64(entry.Weight) * int64(period)},
			})
		}
	}
	return all
}
