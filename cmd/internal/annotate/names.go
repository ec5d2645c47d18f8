package annotate

import "strings"

// A name of more than longName bytes loses its template arguments, and is then cut at maxShownName.
const longName, maxShownName = 60, 160

// withoutTemplates puts a mark in place of each list of template arguments. A name whose brackets do not pair, as in operator<, stays.
func withoutTemplates(name, mark string) string {
	var short strings.Builder
	depth := 0
	for _, r := range name {
		switch {
		case r == '<':
			depth++
		case r == '>' && depth > 0:
			if depth--; depth == 0 {
				short.WriteString(mark)
			}
		case depth == 0:
			short.WriteRune(r)
		}
	}
	if depth > 0 {
		return name
	}
	return short.String()
}

// brief shortens a name that stands beside an instruction.
func brief(name string) string {
	if len(name) > longName {
		name = withoutTemplates(name, "<…>")
	}
	if len(name) > maxShownName {
		return strings.ToValidUTF8(name[:maxShownName], "") + "…"
	}
	return name
}
