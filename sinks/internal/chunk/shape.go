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
	picks   []int32
	entries int

	rows, values, emptyLists int
	// levels is how a page of lists starts.
	levels []byte
}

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
	return s
}

// Fits reports whether another column of the record has this shape.
func (s *Shape) Fits(column columns.Compact) bool {
	return isSame(s.runs, column.Runs) && isSame(s.picks, column.Picks) && slices.Equal(s.offsets, column.Entries.Offsets)
}

func isSame[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

func (s *Shape) eachRun() iter.Seq[columns.Run] { return eachRun(s.runs, s.entries) }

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
