package annotate

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

const (
	defaultContext, maxContext = 8, 100_000
	defaultLimit, maxLimit     = 5, 50
)

// Request asks for the annotation of a function. Make it with [Parse].
type Request struct {
	Query    *query.Query
	Function string
	// BuildID is the start of one, or empty for all builds.
	BuildID string
	// Context is how many rows are kept on each side of a sampled one.
	Context int
	Limit   int
	JSON    bool
}

func selectionParameters() []query.Parameter {
	return slices.DeleteFunc(query.Parameters(), func(p query.Parameter) bool {
		return !slices.Contains([]string{"select", "event", "from", "to", "focus"}, p.Name)
	})
}

// Parameters lists the flags of the command. With "function", they are the parameters of its route.
func Parameters() []query.Parameter {
	return append(selectionParameters(),
		query.Parameter{Name: "build-id", Usage: "show only the build whose `ID` begins like this"},
		query.Parameter{Name: "context", Default: strconv.Itoa(defaultContext), Usage: "`N` lines and instructions to show around each that has samples, or all"},
		query.Parameter{Name: "limit", Default: strconv.Itoa(defaultLimit), Usage: "`N` builds, or functions of that name, to list in full"},
		query.Parameter{Name: "format", Default: "text", Usage: "`FORMAT` of the output: text or json", Choices: []string{"text", "json"}},
	)
}

// Parse reads "function" and the [Parameters], and refuses others. An error is a [*query.ParameterError].
func Parse(values url.Values, now time.Time) (_ *Request, err error) {
	for name, given := range values {
		if name != "function" && !slices.ContainsFunc(Parameters(), func(p query.Parameter) bool { return p.Name == name }) {
			return nil, &query.ParameterError{Name: fmt.Sprintf("%.40q", name), Err: errors.New("there is no such parameter; they are function and the flags of 'fleetprof annotate'")}
		}
		if len(given) > 1 {
			return nil, &query.ParameterError{Name: name, Err: errors.New("it is given more than once")}
		}
	}
	selection := url.Values{}
	for _, parameter := range selectionParameters() {
		selection[parameter.Name] = values[parameter.Name]
	}
	q, err := query.Parse(selection, now)
	if err != nil {
		return nil, err
	}
	return ParseFor(q, values)
}

// ParseFor is [Parse] for a selection that has been read already. It ignores unknown parameters.
func ParseFor(q *query.Query, values url.Values) (_ *Request, err error) {
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(values.Get(name))) }
	r := &Request{Query: q, Function: values.Get("function"), BuildID: word("build-id"), Context: maxContext, JSON: word("format") == "json"}
	if strings.TrimSpace(r.Function) == "" {
		return nil, &query.ParameterError{Name: "function", Err: errors.New("give the name of a function")}
	}
	if format := word("format"); !r.JSON && format != "" && format != "text" {
		return nil, &query.ParameterError{Name: "format", Err: fmt.Errorf("%.40q is not one of text, json", format)}
	}
	if word("context") != "all" {
		if r.Context, err = number("context", cmp.Or(word("context"), strconv.Itoa(defaultContext)), 0, maxContext); err != nil {
			return nil, err
		}
	}
	r.Limit, err = number("limit", cmp.Or(word("limit"), strconv.Itoa(defaultLimit)), 1, maxLimit)
	return r, err
}

func number(name, text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, &query.ParameterError{Name: name, Err: fmt.Errorf("%.40q is not a number from %d to %d", text, least, most)}
	}
	return n, nil
}
