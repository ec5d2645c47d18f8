package query

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/regression"
)

// RegressionQuery asks for the functions whose cost stepped up. Make it with [ParseRegressions].
type RegressionQuery struct {
	query    *Query
	by, base string
}

// RegressionParameters lists all that [ParseRegressions] reads.
func RegressionParameters() []Parameter {
	shared := slices.DeleteFunc(Parameters(), func(p Parameter) bool { return !slices.Contains([]string{"select", "event", "from", "to"}, p.Name) })
	return append(shared,
		Parameter{Name: "by", Usage: "compare the values of this `LABEL`, each with the one that came before it (default: look over time)"},
		Parameter{Name: "base", Usage: "with --by, compare each value with this `VALUE`"},
	)
}

// ParseRegressions refuses parameters that it does not know, since a misspelt one could let a gate pass. An error is a [*ParameterError].
func ParseRegressions(values url.Values, now time.Time) (_ *RegressionQuery, err error) {
	given := map[string]string{}
	for _, parameter := range RegressionParameters() {
		if given[parameter.Name], err = parameter.read(values[parameter.Name]); err != nil {
			return nil, &ParameterError{parameter.Name, err}
		}
	}
	for name := range values {
		if _, known := given[name]; !known {
			return nil, &ParameterError{name[:min(len(name), 40)], errors.New("there is no such parameter; they are select, event, from, to, by and base")}
		}
	}
	r := &RegressionQuery{query: &Query{Event: given["event"]}, by: given["by"], base: given["base"]}
	if r.base != "" && r.by == "" {
		return nil, &ParameterError{"base", errors.New("it names a value of the label that 'by' gives, and there is none")}
	}
	r.query.Selection, err = parseSelection(given, "", Selection{}, now)
	return r, err
}

// Regressions searches each service of the selection.
func (e *Engine) Regressions(ctx context.Context, r *RegressionQuery) (report *regression.Report, _ error) {
	s, err := e.withEvent(ctx, r.query, func(s *scope) (err error) {
		search := regression.Search{Bucket: e.Store, Request: e.request(s.narrow(r.query.Selection), archive.NamesOnly), By: r.by, Base: r.base, MaxBytes: e.maxBytes()}
		if report, err = search.Run(ctx); err == nil {
			s.Unit, s.found[0] = report.Unit, report.Unit != ""
		}
		return err
	})
	if errors.Is(err, regression.ErrNothingToCompare) {
		return nil, &EmptyError{Reason: err.Error()}
	} else if err != nil {
		return nil, err
	}
	report.Notes = append(s.notes(), report.Notes...)
	return report, nil
}
