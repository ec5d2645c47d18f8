package chunk

import (
	"iter"
	"slices"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// Shape says which values of a column belong to which row. The ten lists of a stack share one.
type Shape struct {
	// offsets is nil unless the values lie in a list or a map.
	offsets []int32
	runs    []columns.Run
	entries int
	// picks is that of the column. listPicks is the same, or each value for itself if the column has none.
	picks, listPicks []int32
	// lists has the runs whose lists are not empty, unless each has one value. listValues adds up their lengths.
	lists      []list
	listValues int

	rows, values, emptyLists int
	// levels is how a page of lists starts.
	levels []byte
}

// A list is the picks that some rows have. So many of its last ones are shared with the list before.
type list struct{ start, end, shared, rows int32 }

// NewShape returns the shape of a column of so many rows.
func NewShape(column columns.Compact, rows int) *Shape {
	s := &Shape{offsets: column.Entries.Offsets, runs: column.Runs, picks: column.Picks, entries: column.Entries.Leaves[0].Len(), rows: rows, values: rows}
	if s.offsets == nil {
		return s
	}
	s.entries, s.values = len(s.offsets)-1, 0
	if s.offsets[s.entries] == 0 || s.allSingle() { // Most labels and comments are so, and need no walk over the runs.
		s.values = rows * int(s.offsets[1])
		s.emptyLists = rows - s.values
		s.levels = appendSized(nil, func(repetition *repeats) { repetition.add(0, rows) })
		s.levels = appendSized(s.levels, func(definition *repeats) { definition.add(s.offsets[1], rows) })
		return s
	}
	s.levels = appendSized(appendSized(nil, s.writeRepetition), s.writeDefinition)
	s.findLists()
	return s
}

func (s *Shape) findLists() {
	if s.listPicks = s.picks; s.picks == nil {
		s.listPicks = columns.NumbersBelow(int(s.offsets[s.entries]))
	}
	s.lists = make([]list, 0, max(len(s.runs), s.entries))
	var previous []int32
	for run := range s.eachRun() {
		start, end := s.offsets[run.Entry], s.offsets[run.Entry+1]
		if picks := s.listPicks[start:end]; len(picks) > 0 {
			s.lists = append(s.lists, list{start, end, int32(columns.SharedCallers(picks, previous)), run.Rows})
			s.listValues, previous = s.listValues+len(picks), picks
		}
	}
}

// Fits reports whether another column of the record has this shape.
func (s *Shape) Fits(column columns.Compact) bool {
	return isSame(s.runs, column.Runs) && isSame(s.picks, column.Picks) && slices.Equal(s.offsets, column.Entries.Offsets)
}

func isSame[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

func (s *Shape) eachRun() iter.Seq[columns.Run] { return eachRun(s.runs, s.entries) }

// picked returns the values of a column in which each row has one.
func (s *Shape) picked(values []int32) []int32 {
	if s.picks == nil {
		return values
	}
	return (&columns.Leaf{Int32s: values}).Take(s.picks).Int32s
}

// allSingle reports whether each row has one value.
func (s *Shape) allSingle() bool {
	for i, offset := range s.offsets {
		if int(offset) != i {
			return false
		}
	}
	return true
}

// There is one level of each kind for each value, and one for each empty list. Repetition
// is 0 where a row starts, and definition is 0 for an empty list; all others are 1.

func (s *Shape) writeRepetition(writer *repeats) {
	for run := range s.eachRun() {
		length := int(s.offsets[run.Entry+1] - s.offsets[run.Entry])
		if length <= 1 {
			writer.add(0, int(run.Rows))
			continue
		}
		start := len(writer.flush())
		writer.page = repeatLast(appendRepeated(appendRepeated(writer.page, 1, 0, 1), length-1, 1, 1), start, int(run.Rows))
	}
}

func (s *Shape) writeDefinition(writer *repeats) {
	for run := range s.eachRun() {
		if values := int(s.offsets[run.Entry+1]-s.offsets[run.Entry]) * int(run.Rows); values > 0 {
			s.values += values
			writer.add(1, values)
		} else {
			s.emptyLists += int(run.Rows)
			writer.add(0, int(run.Rows))
		}
	}
}
