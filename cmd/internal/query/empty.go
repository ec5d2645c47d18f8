package query

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// EmptyError says why nothing matches, and what exists.
type EmptyError struct{ Reason string }

func (e *EmptyError) Error() string { return e.Reason }

// explainEmpty returns an [*EmptyError], unless the store cannot be read.
func (e *Engine) explainEmpty(ctx context.Context, selection Selection, event string) error {
	all, err := e.Catalog(ctx, Selection{})
	if err != nil {
		return err
	}
	if len(all.Events) == 0 {
		return &EmptyError{fmt.Sprintf("the store %s has no samples yet; add some with 'fleetprof run' or 'fleetprof send'", e.Store.Location(""))}
	}
	var events []string
	for _, event := range all.Events {
		events = append(events, event.Name)
	}
	reason := "no samples match " + selection.String()
	if event != "" {
		reason = fmt.Sprintf("no samples of %q match %s", event, selection)
	}
	reason += fmt.Sprintf("; the store has the events %s, from %s to %s", some(events), all.First.Format(time.RFC3339), all.End.Format(time.RFC3339))
	for _, matcher := range selection.Select {
		switch values := all.Labels[matcher.Name]; {
		case matcher.Matches("") || slices.ContainsFunc(values, matcher.Matches):
		case len(values) > 0:
			reason += fmt.Sprintf("; %q has the values %s", matcher.Name, some(values))
		case !archive.IsSampleColumn(matcher.Name):
			reason += fmt.Sprintf("; there is no label %q, only %s", matcher.Name, some(slices.Sorted(maps.Keys(all.Labels))))
		}
	}
	return &EmptyError{reason}
}

// checkGroups notes each label to group by that no row had. If none of them is anywhere in the store, it returns an [*EmptyError].
func (e *Engine) checkGroups(ctx context.Context, q *Query, s *scope, met func(label string) bool) error {
	absent := slices.DeleteFunc(slices.Clone(q.GroupBy), func(label string) bool { return archive.IsSampleColumn(label) || met(label) })
	if len(absent) == 0 {
		return nil
	}
	all, err := e.Catalog(ctx, Selection{})
	if err != nil {
		return err
	}
	var unknown []string
	for _, label := range absent {
		if _, exists := all.Labels[label]; exists || len(all.Labels) >= maxCatalogLabels {
			s.remarks = append(s.remarks, fmt.Sprintf("None of these samples has the label %.200q.", label))
		} else {
			unknown = append(unknown, label)
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	reason := fmt.Sprintf("there is no label %s to group by, only %s", some(unknown), some(slices.Sorted(maps.Keys(all.Labels))))
	if len(unknown) == len(q.GroupBy) {
		return &EmptyError{reason}
	}
	s.remarks = append(s.remarks, "Warning: "+reason+".")
	return nil
}

// explainFocus says that no stack is in focus, and offers names that hold the one asked for.
func explainFocus(q *Query, functions []string) error {
	wanted := q.focus
	if wanted == "" {
		wanted = q.focusPattern.String()
	}
	reason := fmt.Sprintf("no stack of %s holds the function %.200q", q.Selection, wanted)
	near := slices.DeleteFunc(slices.Clone(functions), func(name string) bool { return !strings.Contains(strings.ToLower(name), strings.ToLower(wanted)) })
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	if len(near) > 0 {
		reason += "; there is " + some(near)
	}
	return &EmptyError{reason}
}

// some quotes the first few of a list.
func some(texts []string) string {
	const shown = 12
	var quoted []string
	for _, text := range texts[:min(len(texts), shown)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", text))
	}
	if len(texts) > shown {
		quoted = append(quoted, "and "+strconv.Itoa(len(texts)-shown)+" more")
	}
	return strings.Join(quoted, ", ")
}
