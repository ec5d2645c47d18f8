package query

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// Health says how whole the stacks of a selection are, and what lacks names.
type Health struct {
	// Event is NAME, or NAME@UNIT for one that comes in several units.
	Event   string `json:"event"`
	Samples int64  `json:"samples"`
	// Stops has the most samples first.
	Stops   []Stop                `json:"stops"`
	Missing archive.MissingReport `json:"missing"`
	// RuntimeErrors has the most samples first.
	RuntimeErrors []RuntimeError `json:"runtime_errors"`
}

// Stop counts the walks of one service that ended in one binary for one reason, which may be "complete".
type Stop struct {
	Service string `json:"service"`
	Binary  string `json:"binary"`
	Reason  string `json:"reason"`
	Samples int64  `json:"samples"`
	Advice  string `json:"advice"`
}

// Health covers one event, since a heap profile's whole stacks say nothing about those of the CPU.
func (e *Engine) Health(ctx context.Context, q *Query) (*Health, error) {
	ctx = archive.EnsureSnapshot(ctx) // It takes several scans.
	event, matchers, err := e.healthEvent(ctx, q)
	if err != nil {
		return nil, err
	}
	request := e.request(Selection{q.Select.And(matchers...), q.From, q.To}, archive.WholeRows)
	health, stops, cut := &Health{Event: event, Stops: []Stop{}}, map[stopKey]*Stop{}, cutStacks{}
	failures := runtimeErrors{}
	err = archive.ScanGroups(ctx, e.Store, request, func(group *archive.Group) error {
		if err := cut.add(group); err != nil {
			return err
		}
		if err := failures.add(group); err != nil {
			return err
		}
		return sumRuns(group, [3]string{"service", "unwind_binary", "unwind"}, func(key [3]string, samples int64) {
			if stops[key] == nil {
				key = [3]string{strings.Clone(key[0]), strings.Clone(key[1]), strings.Clone(key[2])}
				stops[key] = &Stop{Service: key[0], Binary: key[1], Reason: key[2]}
			}
			stops[key].Samples = saturate.Add(stops[key].Samples, samples)
			health.Samples = saturate.Add(health.Samples, samples)
		})
	})
	if err != nil {
		return nil, err
	}
	binaries := storedBinaries{store: e.Store}
	defer binaries.close()
	for key, stop := range stops {
		stop.Advice = cut.advise(ctx, &binaries, key)
		health.Stops = append(health.Stops, *stop)
	}
	slices.SortFunc(health.Stops, func(a, b Stop) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Binary, b.Binary), cmp.Compare(a.Reason, b.Reason))
	})
	health.RuntimeErrors = failures.list()
	health.Missing, err = archive.FindMissing(ctx, e.Store, request)
	return health, err
}

// healthEvent returns the query's event, or else the one that a profile would show, with the conditions that select it.
func (e *Engine) healthEvent(ctx context.Context, q *Query) (string, []selector.Matcher, error) {
	catalog, err := e.Catalog(ctx, q.Selection)
	if err != nil {
		return "", nil, err
	}
	for _, event := range catalog.Events {
		name, hasUnit := strings.CutSuffix(q.Event, "@"+event.Unit)
		if name = cmp.Or(name, event.Name); !sameEvent(name, event.Name) {
			continue
		}
		matchers := []selector.Matcher{selector.Equal("event", name)}
		if hasUnit || q.Event == "" && catalog.hasSeveralUnits(name) {
			return name + "@" + event.Unit, append(matchers, selector.Equal("unit", event.Unit)), nil
		} else if q.Event == "" {
			return name, matchers, nil
		}
	}
	return q.Event, []selector.Matcher{selector.Equal("event", q.Event)}, nil
}
