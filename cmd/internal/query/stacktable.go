package query

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/format/folded"
)

// stackTable numbers the stacks that queries have met, so that a partial result needs no names of its own.
//
// It knows stacks by their stack_id, so their text is read only from the row groups that bring a new one.
// It only grows, and is safe for concurrent use.
type stackTable struct {
	// serial tells it from every other table, in the keys of results that use its numbers.
	serial int64

	mutex   sync.RWMutex
	tree    *tree
	numbers map[int64]int32
	stacks  []numberedStack
	// kindBytes is the length of all the stacks' kinds.
	kindBytes int64
	// lackedSince is when a split stack first lacked a binary, in seconds since 1970, or 0.
	lackedSince atomic.Int64
}

type numberedStack struct {
	id   int64
	node int32
	// kinds has a letter for each frame, root first. Nodes have none here, since a node's kind depends on which stacks are asked for.
	kinds string
}

// lackedBinarySeconds is how soon a table of split stacks is made again, in case a binary that it lacked has come.
const lackedBinarySeconds = 10

var stackTables atomic.Int64

func (t *stackTable) bytes() int64 {
	const bytesPerNode, bytesPerName, bytesPerStack = 48, 96, 80
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return bytesPerNode*int64(len(t.tree.nodes)) + bytesPerName*int64(len(t.tree.names)) + t.tree.nameBytes + bytesPerStack*int64(len(t.stacks)) + t.kindBytes
}

// snapshot returns what the table holds so far, which does not change. The tree is only for reading.
func (t *stackTable) snapshot() (*tree, []numberedStack) {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return &tree{nodes: t.tree.nodes, names: t.tree.names}, t.stacks
}

// stackReader is one query's use of a table.
type stackReader struct {
	*stackTable
	cache *Cache
	key   string
	// added is the memory that the query's new stacks will take by the time they are written.
	added atomic.Int64
	// detail is how much of a row the reader needs.
	detail archive.Detail
	// splitter is nil unless nameless code is split. The table's mutex guards it.
	splitter *splitter
}

// readStacks returns the table of the selected services. Close it when the reading is done.
func (e *Engine) readStacks(ctx context.Context, q *Query) (_ *stackReader, err error) {
	var services selector.Selector
	for _, matcher := range q.Select {
		if matcher.Name == "service" {
			services = append(services, matcher)
		}
	}
	r := &stackReader{cache: e.Cache, key: joinKeys("stacks", services.String()), detail: q.stackDetail()}
	if q.SplitNameless {
		r.key, r.splitter = joinKeys("split stacks", "of "+services.String()), e.newSplitter()
	}
	newTable := func() (*stackTable, error) {
		return &stackTable{serial: stackTables.Add(1), tree: newTree(), numbers: map[int64]int32{}}, nil
	}
	if r.stackTable, err = cached(ctx, e.Cache, r.key, newTable); err != nil {
		return nil, err
	}
	if since := r.lackedSince.Load(); since != 0 && time.Now().Unix()-since >= lackedBinarySeconds {
		e.Cache.entries.Invalidate(keyOf(r.key))
		r.stackTable, err = cached(ctx, e.Cache, r.key, newTable)
	}
	return r, err
}

// close has the cache weigh the table again. One that would crowd out all else is dropped, with its stacks of old builds.
func (r *stackReader) close() {
	if r.splitter != nil {
		r.splitter.binaries.close()
	}
	switch {
	case r.cache == nil || r.added.Load() == 0:
	case r.bytes() > r.cache.maxBytes/2:
		r.cache.entries.Invalidate(keyOf(r.key))
	default:
		r.cache.entries.Set(keyOf(r.key), r.stackTable)
	}
}

// naming is part of the key of a result that depends on the stacks' names. Those of split stacks may change from one table to the next.
func (r *stackReader) naming() string {
	if r == nil || r.splitter == nil {
		return "as stored"
	}
	return fmt.Sprint("split ", r.serial)
}

// numbersOf returns the number of each row's stack.
func (r *stackReader) numbersOf(ctx context.Context, rows archive.Rows) ([]int32, error) {
	read, err := rows.Columns("stack_id")
	if err != nil {
		return nil, err
	}
	ids := read[0].Leaves[0].Int64s
	numbers, unknown := r.lookUp(ids)
	if len(unknown) == 0 {
		return numbers, nil
	}
	texts, err := rows.Columns("folded", "frame_kinds")
	if err != nil {
		return nil, err
	}
	const bytesPerStack = 160
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var split map[int][]string
	if r.splitter != nil {
		if split, err = r.splitter.splitStacks(ctx, rows, unknown, ids, texts); err != nil {
			return nil, err
		}
		if r.splitter.lacksBinary {
			r.lackedSince.CompareAndSwap(0, time.Now().Unix())
		}
	}
	before := r.tree.bytes() + bytesPerStack*int64(len(r.stacks))
	for _, row := range unknown {
		stack := texts[0].Text(row)
		if frames := split[row]; frames != nil {
			stack = strings.Join(frames, string(folded.Separator))
		}
		number := r.insert(ids[row], stack, texts[1].Text(row))
		for end := row; end < len(ids) && ids[end] == ids[row]; end++ {
			numbers[end] = number
		}
	}
	r.added.Add(r.tree.bytes() + bytesPerStack*int64(len(r.stacks)) - before)
	return numbers, nil
}

// lookUp also returns the first row of each run of an unknown stack.
func (t *stackTable) lookUp(ids []int64) (numbers []int32, unknown []int) {
	numbers = make([]int32, len(ids))
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	for row, id := range ids {
		if row > 0 && id == ids[row-1] {
			numbers[row] = numbers[row-1]
		} else if number, known := t.numbers[id]; known {
			numbers[row] = number
		} else {
			unknown = append(unknown, row)
		}
	}
	return numbers, unknown
}

func (t *stackTable) insert(id int64, stack, kinds string) int32 {
	if number, known := t.numbers[id]; known {
		return number
	}
	if stack == "" {
		stack, kinds = folded.UnknownFrame, string(kindUnnamed)
	}
	node, depth := t.tree.insert(stack)
	kinds = strings.Clone(kinds[:min(len(kinds), depth)]) + strings.Repeat("\x00", max(depth-len(kinds), 0))
	t.numbers[id], t.stacks = int32(len(t.stacks)), append(t.stacks, numberedStack{id, node, kinds})
	t.kindBytes += int64(depth)
	return t.numbers[id]
}

// treeCopier makes a tree of some of another's stacks. The copy is only for reading.
type treeCopier struct {
	from, into *tree
	// nodes and names hold the place in the copy, or 0 if there is none yet. That of a name is counted from 1.
	nodes, names []int32
}

func newTreeCopier(from *tree) *treeCopier {
	into := newTree()
	into.nodes = slices.Grow(into.nodes, len(from.nodes))
	return &treeCopier{from: from, into: into, nodes: make([]int32, len(from.nodes)), names: make([]int32, len(from.names))}
}

// add returns the stack's innermost node in the copy.
func (c *treeCopier) add(stack numberedStack) int32 {
	missing := make([]int32, 0, 128)
	for id := stack.node; id != 0 && c.nodes[id] == 0; id = c.from.nodes[id].parent {
		missing = append(missing, id)
	}
	for i := len(missing) - 1; i >= 0; i-- {
		n := c.from.nodes[missing[i]]
		if c.names[n.name] == 0 {
			c.into.names = append(c.into.names, c.from.names[n.name])
			c.into.nameBytes += 2 * int64(len(c.from.names[n.name]))
			c.names[n.name] = int32(len(c.into.names))
		}
		c.nodes[missing[i]] = int32(len(c.into.nodes))
		c.into.nodes = append(c.into.nodes, node{edge: edge{c.nodes[n.parent], c.names[n.name] - 1}})
	}
	for id, depth := c.nodes[stack.node], len(stack.kinds)-1; id != 0; id, depth = c.into.nodes[id].parent, depth-1 {
		if kind := stack.kinds[depth]; kind != 0 {
			c.into.nodes[id].mark(kind)
		}
	}
	return c.nodes[stack.node]
}
