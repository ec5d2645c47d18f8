package archive

import "slices"

// Detail says how much of a row a reader needs. A source may give more.
type Detail int

// The details, from the most to the least.
const (
	// WholeRows is every column.
	WholeRows Detail = iota
	// NamesOnly leaves out the lists of frames. Of the stack it keeps stack_id, folded, frame_kinds, leaf, unwind and unwind_binary.
	NamesOnly
	// TotalsOnly leaves out the stack altogether, so the rows of one time and series may come added up.
	TotalsOnly
)

// stackSelectors are the columns that a selector can test and that [TotalsOnly] lacks.
var stackSelectors = []string{"leaf", "unwind", "unwind_binary"}

// DetailFor returns the least detail that has the named labels or selectable columns.
func DetailFor(names ...string) Detail {
	if slices.ContainsFunc(names, func(name string) bool { return slices.Contains(stackSelectors, name) }) {
		return NamesOnly
	}
	return TotalsOnly
}

// Needs returns the detail that a source must give: the reader's, or more if the selector tests the stack.
func (r *Request) Needs() Detail {
	detail := r.Detail
	for _, matcher := range r.Select {
		detail = min(detail, DetailFor(matcher.Name))
	}
	return detail
}
