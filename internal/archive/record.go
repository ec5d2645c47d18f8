package archive

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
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

// RecordFor is [Group.Record] for such a reader. If it knows every stack in the
// group, the stacks' lists, which are most of a file, are left unread.
func (g *Group) RecordFor(reader StackMemory, names ...string) (arrow.Record, error) {
	record, err := g.Record("stack_id")
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(columns.Named(record, "stack_id").Leaves[0].Int64s, func(id int64) bool { return !reader.Knows(uint64(id)) }) {
		return g.Record(names...)
	}
	lists := aggregate.StackColumns()
	return g.Record(append(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(lists, name) }), "stack_id")...)
}
