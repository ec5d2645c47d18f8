//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
)

const (
	askedService = "service-0"
	repeats      = 9
)

// queryCost is a server's CPU-seconds for a query: the first time, and the median of the times after.
type queryCost struct{ first, repeated float64 }

type queryCosts struct {
	flame, labels queryCost
	// flameAnswer and labelsAnswer are from the last repeat.
	flameAnswer  struct{ Samples, Total int64 }
	labelsAnswer struct {
		Events []struct{ Samples int64 }
		Labels map[string][]string
	}
}

func (l *load) measureQueries(ctx context.Context, s *server) (q queryCosts, err error) {
	if q.flame, err = measureQuery(ctx, s, "flame", l.query("select", "service="+askedService), &q.flameAnswer); err != nil {
		return q, err
	}
	q.labels, err = measureQuery(ctx, s, "catalog", l.query(), &q.labelsAnswer)
	return q, err
}

func measureQuery(ctx context.Context, s *server, route string, parameters url.Values, answer any) (queryCost, error) {
	var seconds []float64
	for range 1 + repeats {
		before, starting := s.Usage()
		asking := s.ask(ctx, route, parameters, answer)
		after, ending := s.Usage()
		if err := errors.Join(starting, asking, ending); err != nil {
			return queryCost{}, err
		}
		seconds = append(seconds, (after.CPU - before.CPU).Seconds())
	}
	slices.Sort(seconds[1:])
	return queryCost{seconds[0], seconds[1+repeats/2]}, nil
}

// check holds the answers against DuckDB's.
func (q queryCosts) check(ctx context.Context, store string) error {
	want, err := rig.DuckDB(ctx, fmt.Sprintf(`SELECT sum(samples) FILTER (service = '%[1]s'), sum(value) FILTER (service = '%[1]s'),
		sum(samples), count(DISTINCT service), count(DISTINCT host) FROM '%[2]s'`, askedService, rig.TableFiles(store, archive.Samples)))
	if err != nil {
		return err
	}
	var samples int64
	for _, event := range q.labelsAnswer.Events {
		samples += event.Samples
	}
	labels := q.labelsAnswer.Labels
	if got := fmt.Sprint(q.flameAnswer.Samples, q.flameAnswer.Total, samples, len(labels["service"]), len(labels["host"])); got != strings.TrimSpace(want) {
		return fmt.Errorf("%s: the flame graph's samples and total, and the label list's samples, services and hosts, are %s, and DuckDB's are %s", store, got, want)
	}
	return nil
}
