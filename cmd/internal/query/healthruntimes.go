package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// RuntimeError counts the samples of one service that lack a runtime's frames for one reason.
type RuntimeError struct {
	Service string `json:"service"`
	Reason  string `json:"reason"`
	Samples int64  `json:"samples"`
	Advice  string `json:"advice"`
}

// runtimeErrors counts samples by their service and the value of [language.ErrorLabel].
type runtimeErrors map[[2]string]*RuntimeError

func (r runtimeErrors) add(group *archive.Group) error {
	read, err := group.Columns("labels")
	if err != nil || !slices.Contains(usedTexts(read[0].Leaves[0]), language.ErrorLabel) {
		return err
	}
	if read, err = group.Columns("labels", "service", "samples"); err != nil {
		return err
	}
	labels := read[0]
	for row, samples := range read[2].Leaves[0].Int64s {
		for i, end := labels.Span(row); i < end; i++ {
			if labels.Leaves[0].Text(i) == language.ErrorLabel && labels.Leaves[1].Text(i) != "" {
				r.count(read[1].Text(row), labels.Leaves[1].Text(i), samples)
			}
		}
	}
	return nil
}

func (r runtimeErrors) count(service, reason string, samples int64) {
	counted := r[[2]string{service, reason}]
	if counted == nil {
		counted = &RuntimeError{Service: strings.Clone(service), Reason: strings.Clone(reason), Advice: advice.ForRuntime(reason)}
		r[[2]string{counted.Service, counted.Reason}] = counted
	}
	counted.Samples = saturate.Add(counted.Samples, samples)
}

func (r runtimeErrors) list() []RuntimeError {
	list := []RuntimeError{}
	for _, counted := range r {
		list = append(list, *counted)
	}
	slices.SortFunc(list, func(a, b RuntimeError) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Reason, b.Reason))
	})
	return list
}
