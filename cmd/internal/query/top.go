package query

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// topFormat is a table of the heaviest functions, or of the groups if the query has any.
type topFormat struct{}

func (topFormat) Info() FormatInfo {
	return FormatInfo{Name: "top", ContentType: plainText, Extension: ".txt"}
}

func (topFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	return e.prepareTable(ctx, q, (*merged).writeTop, (*merged).writeGroups)
}

// prepareTable prepares a format that lists functions or, if the query has any, its groups by importance.
func (e *Engine) prepareTable(ctx context.Context, q *Query, functions func(*merged, *bufio.Writer) error, groups func(*merged, *bufio.Writer, []groupRow) error) (*Answer, error) {
	if len(q.GroupBy) == 0 {
		return e.answerFromTree(ctx, q, fmt.Sprintf("%q", q.sides()), functions)
	}
	rows, m, s, err := e.groupRows(ctx, q)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(rows, func(a, b groupRow) int { return cmp.Compare(m.importance(&b.weight), m.importance(&a.weight)) })
	return s.answer(func(w *bufio.Writer) error { return groups(m, w, rows) }), nil
}

// rankFunctions returns [merged.functions], and the places of those with any weight by importance.
func (m *merged) rankFunctions() (functions []function, order []int) {
	functions = m.functions()
	for id := range functions {
		if !functions[id].total.isZero() {
			order = append(order, id)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		bySelf := cmp.Compare(m.importance(&functions[b].self), m.importance(&functions[a].self))
		byTotal := cmp.Compare(m.importance(&functions[b].total), m.importance(&functions[a].total))
		if m.Sort == "total" {
			bySelf, byTotal = byTotal, bySelf
		}
		return cmp.Or(bySelf, byTotal, strings.Compare(m.names[a], m.names[b]))
	})
	return functions, order
}

func (m *merged) writeTop(w *bufio.Writer) error {
	functions, order := m.rankFunctions()
	table := [][]string{slices.Concat(m.headings("SELF"), m.headings("TOTAL"), []string{"FUNCTION"})}
	for _, id := range limited(order, m.Limit) {
		table = append(table, slices.Concat(m.cells(&functions[id].self), m.cells(&functions[id].total), []string{safetext.Printable(m.names[id])}))
	}
	m.writeTable(w, table, 1, len(order))
	return nil
}

func (m *merged) writeGroups(w *bufio.Writer, rows []groupRow) error {
	table := [][]string{m.headings("TOTAL")}
	for _, label := range m.GroupBy {
		table[0] = append(table[0], safetext.Printable(strings.ToUpper(label)))
	}
	for _, row := range limited(rows, m.Limit) {
		cells := m.cells(&row.weight)
		for _, value := range row.values {
			cells = append(cells, cmp.Or(safetext.Printable(value), "(none)"))
		}
		table = append(table, cells)
	}
	m.writeTable(w, table, len(m.GroupBy), len(rows))
	return nil
}

// importance orders a table: by weight, or in a comparison by the size of the change.
func (m *merged) importance(w *weight) float64 {
	if m.Base != nil {
		return math.Abs(m.change(w))
	}
	return float64(w[0].Value)
}

func (m *merged) headings(name string) []string {
	if m.Absolute {
		return []string{name, "BASE", "CHANGE", "CHANGE%"}
	}
	if m.Base != nil {
		return []string{name, name + "%", "BASE%", "CHANGE"}
	}
	return []string{name, name + "%"}
}

func (m *merged) cells(w *weight) []string {
	if m.Absolute {
		base, amount, part := m.absoluteCells(w)
		return []string{quantity(w[0].Value, m.event.Unit), base, amount, part}
	}
	cells := []string{quantity(w[0].Value, m.event.Unit), percent(m.share(w, 0))}
	if m.Base != nil {
		cells = append(cells, percent(m.share(w, 1)), fmt.Sprintf("%+.2f", 100*m.change(w)))
	}
	return cells
}

func limited[T any](rows []T, limit int) []T {
	if limit > 0 && len(rows) > limit {
		return rows[:limit]
	}
	return rows
}

// summary says what the profile covers, in a line for each side and one for the focus.
func (m *merged) summary() (lines []string) {
	for side, selection := range m.sides() {
		amount := quantity(m.all[side].Value, m.event.Unit)
		switch m.event.Kind {
		case sampledKind:
			amount += fmt.Sprintf(" in %d samples", m.all[side].Samples)
		case gaugeKind:
			amount += " on average"
		}
		lines = append(lines, safetext.Printable(fmt.Sprintf("%s: %s, of %s", []string{m.event.Name, "base"}[side], amount, selection)))
	}
	if m.Absolute {
		lines = append(lines, m.absoluteSummary())
	}
	if m.focuses() {
		lines = append(lines, fmt.Sprintf("in focus: %s, %s", quantity(m.total[0].Value, m.event.Unit), percent(m.share(&m.total, 0))))
	}
	return lines
}

// writeTable aligns numbers to the right, and the last columns, which are texts, to the left.
// A write error stays in w.
func (m *merged) writeTable(w *bufio.Writer, table [][]string, texts, rows int) {
	fmt.Fprintf(w, "%s\n\n", strings.Join(m.summary(), "\n"))
	widths := make([]int, len(table[0]))
	for _, row := range table {
		for i, cell := range row[:len(row)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range table {
		for i, cell := range row[:len(row)-1] {
			if i < len(row)-texts {
				fmt.Fprintf(w, "%*s  ", widths[i], cell)
			} else {
				fmt.Fprintf(w, "%-*s  ", widths[i], cell)
			}
		}
		fmt.Fprintln(w, row[len(row)-1])
	}
	if more := rows - (len(table) - 1); more > 0 {
		fmt.Fprintf(w, "(%d more; a limit of 0 shows all)\n", more)
	}
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

type scale struct {
	size   float64
	suffix string
}

// quantity writes a value in the largest unit that it fills.
func quantity(value int64, unit string) string {
	number := float64(value)
	scales := []scale{{1, ""}, {1e6, "M"}, {1e9, "G"}, {1e12, "T"}, {1e15, "P"}}
	if nanoseconds := map[string]float64{"nanoseconds": 1, "microseconds": 1e3, "milliseconds": 1e6, "seconds": 1e9}[unit]; nanoseconds > 0 {
		number, scales = number*nanoseconds, []scale{{1, "ns"}, {1e3, "us"}, {1e6, "ms"}, {1e9, "s"}, {3600e9, "h"}}
	} else if unit == "bytes" {
		scales = []scale{{1, "B"}, {1 << 10, "KiB"}, {1 << 20, "MiB"}, {1 << 30, "GiB"}, {1 << 40, "TiB"}, {1 << 50, "PiB"}}
	}
	for _, s := range slices.Backward(scales[1:]) {
		if math.Abs(number) >= s.size {
			return fmt.Sprintf("%.2f%s", number/s.size, s.suffix)
		}
	}
	if value == 0 {
		return "0"
	}
	return fmt.Sprintf("%.0f%s", number, scales[0].suffix)
}
