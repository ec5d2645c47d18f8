// Package query owns the answers that come from the archive: one merged profile
// in each of its formats, and the summaries that the web page shows.
package query

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
)

// Selection is a set of rows: those that match, with From <= time < To. A zero time is no bound.
type Selection struct {
	Select   selector.Selector
	From, To time.Time
}

// String describes a selection to people.
func (s Selection) String() string {
	text := "everything"
	if len(s.Select) > 0 {
		text = s.Select.String()
	}
	if !s.From.IsZero() {
		text += " from " + s.From.Format(time.RFC3339)
	}
	if !s.To.IsZero() {
		text += " to " + s.To.Format(time.RFC3339)
	}
	return text
}

// Query asks for one merged profile. Make it with [Parse] or [Exactly].
type Query struct {
	Selection
	// Base is nil unless the query compares.
	Base *Selection
	// Absolute compares amounts in equal time, and not shares.
	Absolute bool
	// Event is NAME or NAME@UNIT. If it is empty, the engine chooses.
	Event   string
	GroupBy []string
	Format  Format
	// Count is the column that folded text counts, or empty for the event's default.
	Count string
	// Sort and Limit shape the top table.
	Sort  string
	Limit int
	// SplitNameless shows each function of nameless code by its start address.
	SplitNameless bool

	// now is when the query was asked.
	now time.Time
	// lengths is what [Engine.withLengths] found. Both are zero if the sides have one range.
	lengths [2]time.Duration
	// exact is set by [Exactly].
	exact        bool
	focus        string
	focusPattern *regexp.Regexp
	// inspected is a function that the stacks in focus must hold too.
	inspected string
}

// Exactly returns a query for a program that knows what it wants: no other event is tried, and no scan is spent on explaining
// an empty answer. The selection must keep to one unit. If the query is run, it gives a pprof.
func Exactly(event string, of Selection) *Query {
	return &Query{Selection: of, Event: event, Format: pprofFormat{}, exact: true}
}

// Parameter is one flag of the query command, and so one parameter of its route.
type Parameter struct {
	Name, Default, Usage string
	// Choices is nil if any text will do.
	Choices []string
	// Switch marks a parameter that is true or false. Without a value it is true.
	Switch bool
}

// Parameters lists all that [Parse] reads.
func Parameters() []Parameter {
	return []Parameter{
		{Name: "select", Usage: "`SELECTOR` such as 'service=api,arch=~arm.*'"},
		{Name: "event", Usage: "`EVENT` to show (default: cpu, or else the one with the most samples)"},
		{Name: "from", Usage: "first `TIME`: RFC 3339, a date, or now-6h (default: the beginning)"},
		{Name: "to", Usage: "`TIME` before which to stop (default: the end)"},
		formatParameter(),
		{Name: "group-by", Usage: "keep the values of these `LABELS` apart, as in host or service,release"},
		{Name: "focus", Usage: "keep only the stacks that hold the `FUNCTION` of exactly this name"},
		{Name: "focus-regexp", Usage: "keep only the stacks with a function in whose name `REGEXP` is found"},
		{Name: "split-nameless", Usage: "show each function of nameless code by its start address, as in [rg+0x1a2b0]", Switch: true},
		{Name: "base-select", Usage: "compare with this `SELECTOR` (default: as --select)"},
		{Name: "base-from", Usage: "compare with the rows from this `TIME` (default: as --from)"},
		{Name: "base-to", Usage: "compare with the rows before this `TIME` (default: as --to)"},
		{Name: "absolute", Usage: "compare amounts in equal time, and not shares of each side's total", Switch: true},
		{Name: "sort", Default: "self", Usage: "`COLUMN` that orders the top table: self or total", Choices: []string{"self", "total"}},
		{Name: "limit", Default: "30", Usage: "`N` rows of the top table; 0 for all"},
		{Name: "count", Usage: "`COLUMN` that folded text counts: samples or value (default: samples for a sampled event)", Choices: []string{"samples", "value"}},
	}
}

// ParameterError is a fault in what was asked.
type ParameterError struct {
	Name string
	Err  error
}

func (e *ParameterError) Error() string { return e.Name + ": " + e.Err.Error() }

// maxGroupLabels is more than a table can show side by side.
const maxGroupLabels = 8

// Parse reads the parameters that [Parameters] lists, and ignores others. An error is a [*ParameterError].
func Parse(values url.Values, now time.Time) (*Query, error) {
	given := map[string]string{}
	for _, parameter := range Parameters() {
		text, err := parameter.read(values[parameter.Name])
		if err != nil {
			return nil, &ParameterError{parameter.Name, err}
		}
		given[parameter.Name] = text
	}
	q := &Query{Event: given["event"], Format: formatNamed(given["format"]), Count: given["count"], Sort: given["sort"], focus: values.Get("focus")}
	q.SplitNameless = given["split-nameless"] == "true"
	var err error
	if q.Selection, err = parseSelection(given, "", Selection{}, now); err != nil {
		return nil, err
	}
	if given["base-select"]+given["base-from"]+given["base-to"] != "" {
		base, err := parseSelection(given, "base-", q.Selection, now)
		if err != nil {
			return nil, err
		}
		q.Base = &base
	}
	if q.Absolute, q.now = given["absolute"] == "true", now; q.Absolute && q.Base == nil {
		return nil, &ParameterError{"absolute", errors.New("there is nothing to compare with; give base-select, base-from or base-to")}
	}
	if q.Limit, err = strconv.Atoi(given["limit"]); err != nil || q.Limit < 0 {
		return nil, &ParameterError{"limit", fmt.Errorf("%.40q is not a number of rows", given["limit"])}
	}
	if q.GroupBy, err = parseLabels(given["group-by"]); err != nil {
		return nil, &ParameterError{"group-by", err}
	}
	if pattern := given["focus-regexp"]; pattern != "" {
		if q.focusPattern, err = regexp.Compile(pattern); err != nil {
			return nil, &ParameterError{"focus-regexp", err}
		}
	}
	return q, nil
}

func (p Parameter) read(values []string) (string, error) {
	if len(values) > 1 {
		return "", errors.New("it is given more than once")
	}
	text := cmp.Or(strings.TrimSpace(strings.Join(values, "")), p.Default)
	if p.Switch && len(values) > 0 {
		on, err := strconv.ParseBool(cmp.Or(strings.ToLower(text), "true"))
		if err != nil {
			return "", fmt.Errorf("%.40q is not true or false", text)
		}
		return strconv.FormatBool(on), nil
	}
	if p.Choices == nil || text == "" {
		return text, nil
	}
	if choice := strings.ToLower(text); slices.Contains(p.Choices, choice) {
		return choice, nil
	}
	return "", fmt.Errorf("%.40q is not one of %s", text, strings.Join(p.Choices, ", "))
}

// parseSelection changes those parts of s that are given.
func parseSelection(given map[string]string, prefix string, s Selection, now time.Time) (_ Selection, err error) {
	if text := given[prefix+"select"]; text != "" {
		if s.Select, err = selector.Parse(text); err != nil {
			return s, &ParameterError{prefix + "select", err}
		}
	}
	for i, bound := range []*time.Time{&s.From, &s.To} {
		name := prefix + []string{"from", "to"}[i]
		if given[name] != "" {
			if *bound, err = ParseTime(given[name], now); err != nil {
				return s, &ParameterError{name, err}
			}
		}
	}
	if !s.To.IsZero() && !s.From.Before(s.To) {
		return s, &ParameterError{prefix + "to", fmt.Errorf("%s is not after %sfrom, %s; a range stops before its end, and a date means its first moment",
			s.To.Format(time.RFC3339), prefix, s.From.Format(time.RFC3339))}
	}
	return s, nil
}

func parseLabels(text string) (labels []string, _ error) {
	for label := range strings.SplitSeq(text, ",") {
		if label = strings.TrimSpace(label); label != "" && !slices.Contains(labels, label) {
			if labels = append(labels, label); len(labels) > maxGroupLabels {
				return nil, fmt.Errorf("more than %d labels", maxGroupLabels)
			}
		}
	}
	return labels, nil
}

// focusKey spells out the focus.
func (q *Query) focusKey() string {
	pattern := ""
	if q.focusPattern != nil {
		pattern = q.focusPattern.String()
	}
	return fmt.Sprintf("%q %q %q", q.focus, pattern, q.inspected)
}

// shape spells out all that decides an output, apart from its format and its rows.
func (q *Query) shape() string {
	return fmt.Sprintf("%s %t %t %v %q %q %q %d", q.focusKey(), q.Base != nil, q.Absolute, q.lengths, q.GroupBy, q.Count, q.Sort, q.Limit)
}

func (q *Query) focuses() bool { return q.focus != "" || q.focusPattern != nil }

func (q *Query) inFocus(function string) bool {
	return q.focus != "" && function == q.focus || q.focusPattern != nil && q.focusPattern.MatchString(function)
}

// inspect narrows the focus to the stacks that also hold a function.
func (q *Query) inspect(function string) {
	if q.focuses() {
		q.inspected = function
	} else {
		q.focus = function
	}
}

// holding tells for each node of a tree whether its stack is in focus.
func (q *Query) holding(t *tree) []bool {
	holds := t.holding(q.inFocus)
	if q.inspected != "" {
		for node, inspected := range t.holding(func(function string) bool { return function == q.inspected }) {
			holds[node] = holds[node] && inspected
		}
	}
	return holds
}

// stackDetail is how much of a row it takes to name its stack.
func (q *Query) stackDetail() archive.Detail {
	if q.SplitNameless {
		return archive.WholeRows
	}
	return archive.NamesOnly
}

// sides returns the selection, and then the base if there is one.
func (q *Query) sides() []Selection {
	if q.Base == nil {
		return []Selection{q.Selection}
	}
	return []Selection{q.Selection, *q.Base}
}
