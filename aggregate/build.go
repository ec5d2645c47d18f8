package aggregate

import (
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// emptyText is the code of "" in every [textColumn].
const emptyText = 0

func textColumn[T any](items []T, text func(T) string) columns.Column {
	texts := new(columns.Interner)
	previous, code := "", texts.Intern("")
	codes := each(items, func(item T) int32 {
		if next := text(item); next != previous {
			previous, code = next, texts.Intern(next)
		}
		return code
	})
	return columns.Scalar(columns.Leaf{Int32s: codes, Dictionary: &texts.Dictionary})
}

func numberColumn[T any](items []T, number func(T) int64) columns.Column {
	return columns.Scalar(columns.Leaf{Int64s: each(items, number)})
}

func flagColumn[T any](items []T, flag func(T) bool) columns.Column {
	return columns.Scalar(columns.Leaf{Bools: each(items, flag)})
}

func listColumn(offsets []int32, fields ...columns.Column) columns.Column {
	return columns.Column{Offsets: offsets, Leaves: each(fields, func(field columns.Column) columns.Leaf { return field.Leaves[0] })}
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func numbersByRow(numbers []int64) columns.Compact {
	return columns.Compact{Entries: columns.Scalar(columns.Leaf{Int64s: numbers})}
}
