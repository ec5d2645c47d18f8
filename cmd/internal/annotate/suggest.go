package annotate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

// maxComparedBytes bounds the names that are compared letter by letter.
const maxComparedBytes = 200

// explainAbsence says that a function has no samples, and offers those with like names.
func explainAbsence(name string, selection query.Selection, functions []string) error {
	if slices.Contains(functions, name) {
		return &query.EmptyError{Reason: fmt.Sprintf("no stack in focus holds the function %.200q", name)}
	}
	reason := fmt.Sprintf("no stack of %s holds the function %.200q", selection, name)
	if near := nearNames(name, functions); len(near) > 0 {
		return &query.EmptyError{Reason: reason + "; did you mean " + quoteFirst(near) + "?"}
	}
	return &query.EmptyError{Reason: reason + "; 'fleetprof query' lists the functions that have samples, and 'fleetprof symbols missing' the binaries that lack names"}
}

// nearNames returns the functions that someone may have meant, the likeliest first.
func nearNames(name string, functions []string) (near []string) {
	wanted := strings.ToLower(strings.TrimSpace(name))
	if open := strings.LastIndex(wanted, "("); open > 0 && strings.HasSuffix(strings.TrimSuffix(wanted, " const"), ")") {
		wanted = wanted[:open]
	}
	distances, allowed := map[string]int{}, min(len(lastPart(wanted))/3, 3)
	for _, function := range functions {
		lower := strings.ToLower(function)
		switch typos := editDistance(lastPart(wanted), lastPart(lower), allowed); {
		case function == "":
		case lower == wanted:
			distances[function] = 0
		case typos == 0:
			distances[function] = 1
		case strings.Contains(lower, wanted):
			distances[function] = 2
		case typos <= allowed:
			distances[function] = 2 + typos
		}
	}
	for function := range distances {
		near = append(near, function)
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(distances[a]-distances[b], len(a)-len(b), cmp.Compare(a, b)) })
	return near
}

// lastPart strips a name of its template arguments, and of its namespace, class or package.
func lastPart(name string) string {
	name = withoutTemplates(name, "")
	return name[strings.LastIndexAny(name, ":.")+1:]
}

// editDistance is Levenshtein's, with a swap of neighbours as one edit. Past limit it may return any larger number.
func editDistance(a, b string, limit int) int {
	if max(len(a)-len(b), len(b)-len(a)) > limit || len(a) > maxComparedBytes {
		return limit + 1
	}
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(previous[j+1], row[j], previous[j]) + 1
			if a[i] == b[j] {
				row[j+1] = previous[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// quoteFirst quotes the first few of a list.
func quoteFirst(texts []string) string {
	const shown = 8
	var quoted []string
	for _, text := range texts[:min(len(texts), shown)] {
		quoted = append(quoted, fmt.Sprintf("%.300q", text))
	}
	return strings.Join(quoted, " or ")
}
