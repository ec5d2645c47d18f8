// Package live owns how a server reads the rows that workers have counted and not yet committed.
//
// A server first asks a shard's worker for its state, which costs nothing. Only if it lacks the rows of that
// state does it ask for them. They come as one Parquet file for each date, in chunks that it acknowledges.
package live

import (
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
)

const (
	// version is that of the messages. A server leaves out the rows of a worker that has another.
	version = 1
	// dateHeader says which date's file a chunk continues. The last message has none, and holds the state of the rows.
	dateHeader = "Fleetprof-Date"
	// chunkBytes is well below the largest batch, which NATS must take.
	chunkBytes = 512 << 10
	// stateWithin is how long a query waits for a worker that does not answer.
	stateWithin = time.Second
	// chunkWithin is how long either side waits for the other's next step in a transfer.
	chunkWithin = 5 * time.Second
)

// state describes a shard's tally.
type state struct {
	Version int `json:"version"`
	// Commit and Attempt name the commit that is to hold the rows.
	Commit  uint64 `json:"commit"`
	Attempt string `json:"attempt"`
	// Generation counts the batches in the tally, and First and Last are the times of its earliest and latest row.
	Generation uint64    `json:"generation"`
	First      time.Time `json:"first,omitzero"`
	Last       time.Time `json:"last,omitzero"`
	// Subject takes a [selection], for this worker alone.
	Subject string `json:"subject"`
}

// selection says which rows a server wants.
type selection struct {
	From   time.Time      `json:"from,omitzero"`
	To     time.Time      `json:"to,omitzero"`
	Select string         `json:"select"`
	Detail archive.Detail `json:"detail"`
}

// seriesColumns are what a worker selects by. The scan applies the other conditions, so that
// one set of rows also serves the second scan that averaging a gauge takes.
var seriesColumns = map[string]func(*aggregate.Series) string{
	"service": func(s *aggregate.Series) string { return s.Service },
	"host":    func(s *aggregate.Series) string { return s.Host },
	"process": func(s *aggregate.Series) string { return s.Process },
	"event":   func(s *aggregate.Series) string { return s.Event },
	"unit":    func(s *aggregate.Series) string { return s.Unit },
}

// selectionFor returns what to ask of a tally, and false if it has no row for the request. Bounds
// that cut nothing off are left out, so that a range which moves with the clock stays the same selection.
func selectionFor(request archive.Request, of state) (_ selection, found bool) {
	bySeries := slices.DeleteFunc(slices.Clone(request.Select), func(m selector.Matcher) bool { return seriesColumns[m.Name] == nil })
	s := selection{Select: bySeries.String(), Detail: request.Needs()}
	if request.From.After(of.First) {
		s.From = request.From.UTC().Truncate(time.Minute)
	}
	if !request.To.IsZero() && !request.To.After(of.Last) {
		s.To = request.To.UTC().Truncate(time.Minute).Add(time.Minute)
	}
	return s, !of.First.IsZero() && !request.From.After(of.Last) && (request.To.IsZero() || request.To.After(of.First))
}

func (s selection) filter() (aggregate.SnapshotFilter, error) {
	matchers, err := selector.Parse(s.Select)
	return aggregate.SnapshotFilter{
		From: s.From, To: s.To, Stackless: s.Detail == archive.TotalsOnly,
		Series: func(series *aggregate.Series) bool {
			return !slices.ContainsFunc(matchers, func(m selector.Matcher) bool {
				column := seriesColumns[m.Name]
				return column != nil && !m.Matches(column(series))
			})
		},
	}, err
}
