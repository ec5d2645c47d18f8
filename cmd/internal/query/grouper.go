package query

import (
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// grouper numbers the combinations of values that some labels take.
//
// A group is a value of one label within a group of the labels before it, so groups form a tree.
type grouper struct {
	labels []string
	ids    map[group]int32
	groups []group
	bytes  int64
}

type group struct {
	// parent is -1 for a value of the first label.
	parent int32
	value  string
}

// of returns the group of each row, or nil if there are no labels.
func (g *grouper) of(rows archive.Rows) (groups []int32, _ error) {
	for _, label := range g.labels {
		values, err := labelValues(rows, label)
		if err != nil {
			return nil, err
		}
		// Rows with one value mostly have one parent too, so each value remembers its last look-up.
		// The cache is indexed by code+1, since an absent label has the code -1.
		type lookup struct {
			done          bool
			parent, group int32
		}
		cache := make([]lookup, values.Dictionary.Len()+1)
		refined := make([]int32, rows.Len())
		for row, code := range values.Int32s {
			parent := int32(-1)
			if groups != nil {
				parent = groups[row]
			}
			cached := &cache[code+1]
			if !cached.done || cached.parent != parent {
				key := group{parent: parent}
				if code >= 0 {
					key.value = values.Text(row)
				}
				*cached = lookup{done: true, parent: parent, group: g.id(key)}
			}
			refined[row] = cached.group
		}
		groups = refined
	}
	return groups, nil
}

func (g *grouper) id(key group) int32 {
	const bytesPerGroup = 256
	id, found := g.ids[key]
	if !found {
		if g.ids == nil {
			g.ids = map[group]int32{}
		}
		id, key.value = int32(len(g.groups)), strings.Clone(key.value)
		g.ids[key], g.groups = id, append(g.groups, key)
		g.bytes += bytesPerGroup + int64(len(key.value))
	}
	return id
}

// adopt takes in the groups of another grouper, and returns their numbers here. Without labels, all rows are in group 0.
func (g *grouper) adopt(others []group) []int32 {
	ids := make([]int32, max(len(others), 1))
	for id, other := range others {
		if other.parent >= 0 {
			other.parent = ids[other.parent]
		}
		ids[id] = g.id(other)
	}
	return ids
}

// met reports whether any row had a value for a label.
func (g *grouper) met(label string) bool {
	depth, depths := slices.Index(g.labels, label), make([]int, len(g.groups))
	for id, group := range g.groups {
		if group.parent >= 0 {
			depths[id] = depths[group.parent] + 1
		}
		if depths[id] == depth && group.value != "" {
			return true
		}
	}
	return false
}

// values returns a group's value of each label.
func (g *grouper) values(id int32) []string {
	values := make([]string, len(g.labels))
	for i := len(values) - 1; i >= 0; i-- {
		values[i], id = g.groups[id].value, g.groups[id].parent
	}
	return values
}

// labelValues returns a column or a label for each row. The code of an absent label is -1.
func labelValues(rows archive.Rows, name string) (columns.Leaf, error) {
	source := "labels"
	if archive.IsSampleColumn(name) {
		source = name
	}
	read, err := rows.Columns(source)
	if err != nil {
		return columns.Leaf{}, err
	}
	labels := read[0]
	if labels.Offsets == nil {
		return labels.Leaves[0], nil
	}
	keys, values := labels.Leaves[0], labels.Leaves[1]
	found := columns.Leaf{Int32s: make([]int32, rows.Len()), Dictionary: values.Dictionary}
	for row := range found.Int32s {
		found.Int32s[row] = -1
		for i, end := labels.Span(row); i < end; i++ {
			if keys.Text(i) == name {
				found.Int32s[row] = values.Int32s[i]
			}
		}
	}
	return found, nil
}
