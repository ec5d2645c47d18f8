package archive

import (
	"errors"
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
	var fields, listFields []arrow.Field
	read := map[string]columns.Compact{}
	for _, field := range columns.Project(g.schema, names...).Fields() {
		switch isList := columns.IsFrameList(field.Name); {
		case len(unknown) == 0 && (isList || field.Name == "frame_kinds"):
			continue
		case field.Name == "addresses": // They tell most frames apart, which leaves the other lists little to do.
			listFields = slices.Insert(listFields, 0, field)
		case isList:
			listFields = append(listFields, field)
		default:
			whole, err := g.whole(field.Name)
			if err != nil {
				return nil, err
			}
			read[field.Name] = columns.Compact{Entries: g.selected(whole)}
		}
		fields = append(fields, field)
	}
	lists, err := g.readFrameLists(listFields, unknown)
	if err != nil {
		return nil, err
	}
	for i, list := range lists {
		read[listFields[i].Name] = list
	}
	return columns.CompactRecord(arrow.NewSchema(fields, nil), g.Len(), func(field arrow.Field) columns.Compact { return read[field.Name] }), nil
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

// readFrameLists reads the lists of some of the selected rows, and leaves the others empty. They hold each distinct frame once.
func (g *Group) readFrameLists(fields []arrow.Field, rows []int32) ([]columns.Compact, error) {
	if len(fields) == 0 {
		return nil, nil
	}
	reader := listReader{rows: rows}
	if g.rows != nil {
		reader.rows = (&columns.Leaf{Int32s: g.rows}).Take(rows).Int32s
	}
	for _, field := range fields {
		if err := g.file.eachChunk(g.group, field, reader.read); err != nil {
			return nil, err
		}
	}
	offsets, next := make([]int32, g.Len()+1), 0
	for row := range offsets {
		if next < len(rows) && int(rows[next]) < row {
			next++
		}
		offsets[row] = reader.offsets[next]
	}
	lists := make([]columns.Compact, len(fields))
	for i, place := range reader.places {
		leaf := reader.distinct[place].Take(reader.picker.Fields[place])
		lists[i] = columns.Compact{Entries: columns.Column{Offsets: offsets, Leaves: []columns.Leaf{leaf}}, Picks: reader.picker.Picks}
	}
	return lists, nil
}

// listReader hands the lists of some rows to a picker.
type listReader struct {
	rows, offsets []int32
	picker        *columns.Picker
	// distinct has the values for each of the picker's fields, and places a position in both for each chunk.
	distinct []columns.Leaf
	places   []int
	// last is the chunk before. A stack's system names follow its names, and are often the same.
	last pages.Chunk
}

func (r *listReader) read(chunk pages.Chunk) (err error) {
	if !chunk.Equal(r.last) {
		err = chunk.ReadIndexed(r.rows, r.add)
	}
	r.last, r.places = chunk, append(r.places, len(r.distinct)-1)
	return err
}

func (r *listReader) add(list pages.Indexed) error {
	if r.picker == nil {
		r.picker, r.offsets = columns.NewPicker(int(list.Offsets[len(r.rows)])), list.Offsets
	} else if !slices.Equal(list.Offsets, r.offsets) {
		return errors.New("its lists are not as long as the stacks")
	}
	r.picker.Add(list.Indexes, list.Distinct.Len())
	r.distinct = append(r.distinct, list.Distinct)
	return nil
}
