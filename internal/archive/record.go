package archive

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/pages"
	"github.com/fleetprof/fleetprof/schemas/tables"
)

// RowColumns names the columns that a decoder needs for whole rows. The others follow from them.
func RowColumns() (names []string) {
	for _, field := range tables.Samples().Fields() {
		if !slices.Contains([]string{"leaf", "folded", "inlined", "unwind_binary"}, field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

// StackMemory is a reader that remembers stacks by their stack_id, such as an [aggregate.Decoder].
type StackMemory interface{ Knows(stackID uint64) bool }

// RecordFor is [Group.Record] for such a reader. The lists of frames, which are most of a file, are empty in
// a row whose stack the reader knows or has just met. If it knows every stack in the group, they are left unread.
func (g *Group) RecordFor(reader StackMemory, names ...string) (arrow.Record, error) {
	ids, err := g.Columns("stack_id")
	if err != nil {
		return nil, err
	}
	unknown := unknownStacks(ids[0].Leaves[0].Int64s, reader)
	if len(names) > 0 {
		names = append(slices.Clone(names), "stack_id")
	}
	var fields []arrow.Field
	read, lists := map[string]columns.Column{}, frameLists{group: g, rows: unknown}
	for _, field := range columns.Project(g.schema, names...).Fields() {
		switch isList := columns.IsFrameList(field.Name); {
		case len(unknown) == 0 && (isList || field.Name == "frame_kinds"):
			continue
		case isList:
			read[field.Name], err = lists.read(field)
		default:
			var whole columns.Column
			if whole, err = g.whole(field.Name); err == nil {
				read[field.Name] = g.selected(whole)
			}
		}
		if err != nil {
			return nil, err
		}
		fields = append(fields, field)
	}
	return columns.CompactRecord(arrow.NewSchema(fields, nil), g.Len(), func(field arrow.Field) columns.Compact {
		return columns.Compact{Entries: read[field.Name]}
	}), nil
}

// unknownStacks returns the first row of each run whose stack a reader does not know.
func unknownStacks(ids []int64, reader StackMemory) (rows []int32) {
	for row, id := range ids {
		// A record that others built may leave its IDs at 0.
		if id == 0 || (row == 0 || id != ids[row-1]) && !reader.Knows(uint64(id)) {
			rows = append(rows, int32(row))
		}
	}
	return rows
}

// frameLists reads the lists of some of a group's selected rows, and leaves the others empty.
type frameLists struct {
	group *Group
	rows  []int32
	// ofRows holds the offsets of those rows alone, and ofAll those of all selected rows.
	ofRows, ofAll []int32
	// last is what lastChunk decodes to. A stack's system names follow its names, and are often the same.
	lastChunk pages.Chunk
	last      columns.Column
}

func (l *frameLists) read(field arrow.Field) (columns.Column, error) {
	g, inFile := l.group, l.rows
	if g.rows != nil {
		inFile = (&columns.Leaf{Int32s: g.rows}).Take(l.rows).Int32s
	}
	var column columns.Column
	err := g.file.eachChunk(g.group, field, func(chunk pages.Chunk) error {
		if !chunk.Equal(l.lastChunk) {
			leaf, offsets, err := chunk.Read(inFile)
			if err != nil {
				return err
			}
			l.lastChunk, l.last = chunk, columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}
		}
		column = l.last
		return nil
	})
	if err != nil {
		return column, err
	}
	if l.ofRows == nil {
		l.ofRows, l.ofAll = column.Offsets, make([]int32, g.Len()+1)
		next := 0
		for row := range l.ofAll {
			if next < len(l.rows) && int(l.rows[next]) < row {
				next++
			}
			l.ofAll[row] = l.ofRows[next]
		}
	} else if !slices.Equal(column.Offsets, l.ofRows) {
		return column, g.file.guard(func() error { return fmt.Errorf("column %s: its lists are not as long as the stacks", field.Name) })
	}
	column.Offsets = l.ofAll
	return column, nil
}
