// Package selector owns Prometheus-style selectors, such as {service="api", arch=~"arm.*"}.
package selector

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Selector holds conditions that must all be met. The empty one matches everything.
type Selector []Matcher

// Matcher is one condition on a column or a label. An absent label reads as empty.
type Matcher struct {
	Name string
	// Operator is =, !=, =~ or !~.
	Operator string
	Value    string
	// OnlyForEvent, if set, limits a condition on a label to the rows of that event. Others pass.
	// It has no written form, and only a scan of the archive heeds it.
	OnlyForEvent string
	pattern      *regexp.Regexp
}

// Equal returns the condition that name has the given value.
func Equal(name, value string) Matcher { return Matcher{Name: name, Operator: "=", Value: value} }

// Pattern returns the condition that all of name's value matches a regular expression.
func Pattern(name, expression string) (Matcher, error) {
	pattern, err := regexp.Compile("^(?s:" + expression + ")$")
	return Matcher{Name: name, Operator: "=~", Value: expression, pattern: pattern}, err
}

// And returns s with further conditions.
func (s Selector) And(matchers ...Matcher) Selector { return slices.Concat(s, matchers) }

// Matches reports whether a value meets the condition. A pattern must match all of it.
func (m Matcher) Matches(value string) bool {
	matches := value == m.Value
	if m.pattern != nil {
		matches = m.pattern.MatchString(value)
	}
	return matches != strings.HasPrefix(m.Operator, "!")
}

// Matches reports whether the values that lookup gives meet every condition.
func (s Selector) Matches(lookup func(name string) string) bool {
	return !slices.ContainsFunc(s, func(m Matcher) bool { return !m.Matches(lookup(m.Name)) })
}

// String returns text that [Parse] reads back.
func (s Selector) String() string {
	conditions := make([]string, len(s))
	for i, m := range s {
		name := m.Name
		if name == "" || strings.ContainsFunc(name, endsName) {
			name = strconv.Quote(name)
		}
		conditions[i] = name + m.Operator + strconv.Quote(m.Value)
	}
	return "{" + strings.Join(conditions, ", ") + "}"
}
