// Package columns owns the view of an Arrow column as plain Go slices.
//
// The tables use few shapes: a value, or a list of one, two or three values.
// One struct covers them all, so code that moves whole columns is written once.
// Building and viewing share memory with the Arrow arrays, apart from booleans.
package columns

import "slices"

// Column is the content of one Arrow column. The zero value stands for an
// absent column, whose every row reads as empty.
type Column struct {
	// Offsets has one more entry than there are rows. It is nil unless the column is a list or a map.
	Offsets []int32
	// Leaves has one entry for a value or a list of values, and one for each field of a map or a struct.
	Leaves []Leaf
}

// Leaf holds values of one type, in the one slice that suits it.
type Leaf struct {
	// Int64s holds signed and unsigned numbers, and timestamps.
	Int64s []int64
	// Int32s holds small numbers, or indexes into Dictionary.
	Int32s     []int32
	Bools      []bool
	Dictionary *Dictionary
}

// Scalar returns a column with one value in each row.
func Scalar(leaf Leaf) Column { return Column{Leaves: []Leaf{leaf}} }

// Present reports whether the record has the column.
func (c *Column) Present() bool { return len(c.Leaves) > 0 }

// Span returns the positions, in the leaves, of a row's list.
func (c *Column) Span(row int) (start, end int) {
	if c.Offsets == nil {
		return 0, 0
	}
	return int(c.Offsets[row]), int(c.Offsets[row+1])
}

// Text returns a text of the first leaf. It shares memory with the whole dictionary.
func (c *Column) Text(i int) string {
	if !c.Present() {
		return ""
	}
	return c.Leaves[0].Text(i)
}

// Int64 returns a number or a timestamp of the first leaf.
func (c *Column) Int64(i int) int64 {
	if !c.Present() {
		return 0
	}
	return c.Leaves[0].Int64s[i]
}

// Int32 returns a small number of the first leaf, or a text's place in its dictionary.
func (c *Column) Int32(i int) int32 {
	if !c.Present() {
		return 0
	}
	return c.Leaves[0].Int32s[i]
}

// Bool returns a flag of the first leaf.
func (c *Column) Bool(i int) bool { return c.Present() && c.Leaves[0].Bools[i] }

// Lookup returns the value for a key in a row of a map, or "".
func (c *Column) Lookup(row int, key string) string {
	for i, end := c.Span(row); i < end; i++ {
		if c.Leaves[0].Text(i) == key {
			return c.Leaves[1].Text(i)
		}
	}
	return ""
}

// Text returns the leaf's i-th text. It shares memory with the whole dictionary.
func (l *Leaf) Text(i int) string { return l.Dictionary.Text(l.Int32s[i]) }

// Len returns the number of values.
func (l *Leaf) Len() int { return len(l.Int64s) + len(l.Int32s) + len(l.Bools) }

// Take returns the given rows of c, in that order.
func (c *Column) Take(rows []int32) Column {
	if c.Offsets == nil {
		return Scalar(c.Leaves[0].Take(rows))
	}
	taken := Column{Offsets: make([]int32, 1, len(rows)+1)}
	for _, row := range rows {
		taken.Offsets = append(taken.Offsets, taken.Offsets[len(taken.Offsets)-1]+c.Offsets[row+1]-c.Offsets[row])
	}
	size := taken.Offsets[len(rows)]
	for _, leaf := range c.Leaves {
		taken.Leaves = append(taken.Leaves, Leaf{
			gatherLists(leaf.Int64s, c.Offsets, rows, size), gatherLists(leaf.Int32s, c.Offsets, rows, size), gatherLists(leaf.Bools, c.Offsets, rows, size), leaf.Dictionary,
		})
	}
	return taken
}

// Slice returns the rows from start up to end. It shares their values.
func (c *Column) Slice(start, end int) (sliced Column) {
	if c.Offsets != nil {
		sliced.Offsets = c.Offsets[start : end+1 : end+1]
		start, end = int(c.Offsets[start]), int(c.Offsets[end])
		if start > 0 {
			sliced.Offsets = slices.Clone(sliced.Offsets)
			for row := range sliced.Offsets {
				sliced.Offsets[row] -= int32(start)
			}
		}
	}
	for _, leaf := range c.Leaves {
		sliced.Leaves = append(sliced.Leaves, Leaf{cut(leaf.Int64s, start, end), cut(leaf.Int32s, start, end), cut(leaf.Bools, start, end), leaf.Dictionary})
	}
	return sliced
}

func cut[T any](values []T, start, end int) []T {
	if len(values) == 0 {
		return nil
	}
	return values[start:end:end]
}

// Take returns the values at the given positions.
func (l *Leaf) Take(positions []int32) Leaf { return l.TakeInto(Leaf{}, positions) }

// TakeInto is [Leaf.Take] in the memory of a leaf that is no longer needed.
func (l *Leaf) TakeInto(old Leaf, positions []int32) Leaf {
	return Leaf{gather(old.Int64s, l.Int64s, positions), gather(old.Int32s, l.Int32s, positions), gather(old.Bools, l.Bools, positions), l.Dictionary}
}

func gather[T any](room, values []T, positions []int32) []T {
	if len(values) == 0 {
		return nil
	}
	gathered := slices.Grow(room[:0], len(positions))[:len(positions)]
	for i, position := range positions {
		gathered[i] = values[position]
	}
	return gathered
}

func gatherLists[T any](values []T, offsets, rows []int32, size int32) []T {
	if len(values) == 0 {
		return nil
	}
	gathered := make([]T, 0, size)
	for _, row := range rows {
		gathered = append(gathered, values[offsets[row]:offsets[row+1]]...)
	}
	return gathered
}
