package query

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// collector adds up rows by stack, and by group if the query has any. It never reads a list of frames.
type collector struct {
	// stacks is nil for those who want only the groups' totals.
	stacks *stackReader
	groups grouper
	places placeIndex
	sums   []collectedSum
	// tree holds the stacks of the sums, once [collector.buildTree] has run.
	tree *tree
}

// groupedStack is a group, and a stack by its number in a [stackTable].
type groupedStack struct{ group, stack int32 }

type groupedNode struct{ group, node int32 }

// placeIndex numbers keys in the order in which they come.
type placeIndex struct {
	// firstGroup spares most queries the hashing. It holds each stack's place plus 1.
	firstGroup []int32
	others     map[groupedStack]int32
	count      int32
}

func (x *placeIndex) of(key groupedStack) int {
	if key.group == 0 {
		if missing := int(key.stack) + 1 - len(x.firstGroup); missing > 0 {
			x.firstGroup = append(x.firstGroup, make([]int32, missing)...)
		}
		if x.firstGroup[key.stack] == 0 {
			x.count++
			x.firstGroup[key.stack] = x.count
		}
		return int(x.firstGroup[key.stack] - 1)
	}
	place, found := x.others[key]
	if !found {
		if x.others == nil {
			x.others = map[groupedStack]int32{}
		}
		place, x.others[key] = x.count, x.count
		x.count++
	}
	return int(place)
}

type collectedSum struct {
	groupedStack
	node   int32
	weight weight
}

// stackSums is the part of a collector that comes from one source, or from all sources of a gauge.
type stackSums struct {
	rowFacts
	groups     []group
	groupBytes int64
	sums       []stackSum
}

type stackSum struct {
	groupedStack
	samples, value int64
}

func (p *stackSums) bytes() int64 {
	const bytesPerSum = 24
	return p.rowFacts.bytes() + p.groupBytes + bytesPerSum*int64(cap(p.sums))
}

func (e *Engine) collect(ctx context.Context, q *Query, stackless bool) (c *collector, _ *scope, err error) {
	var stacks *stackReader
	if !stackless {
		if stacks, err = e.readStacks(ctx, q); err != nil {
			return nil, nil, err
		}
		defer stacks.close()
	}
	s, err := e.withEvent(ctx, q, func(s *scope) error {
		return s.averagingIfNeeded(func(averaged bool) error {
			c = &collector{stacks: stacks, groups: grouper{labels: q.GroupBy}}
			for side, selection := range q.sides() {
				if err := c.readSide(ctx, e, s, side, selection, averaged); err != nil || !s.found[0] {
					return err
				}
			}
			return nil
		})
	})
	if err == nil && stacks != nil && stacks.lackedSince.Load() != 0 {
		s.remarks = append(s.remarks, lacksBinaryNote)
	}
	if err == nil {
		err = e.needBase(ctx, q, s)
	}
	if err == nil {
		err = e.checkGroups(ctx, q, s, c.groups.met)
	}
	return c, s, err
}

func (c *collector) readSide(ctx context.Context, e *Engine, s *scope, side int, of Selection, averaged bool) error {
	detail, serial := archive.DetailFor(c.groups.labels...), int64(0)
	if c.stacks != nil {
		detail, serial = c.stacks.detail, c.stacks.serial
	}
	kind := fmt.Sprintf("sums %d %q %t", serial, c.groups.labels, averaged)
	use := func(partial *stackSums) error {
		if err := s.admit(side, &partial.rowFacts); err != nil {
			return err
		}
		c.add(side, partial)
		return e.allow(c.bytes())
	}
	if !averaged {
		return eachPartial(ctx, e, e.request(s.narrow(of), detail), kind, func(scan scanFunc) (*stackSums, error) {
			summer := c.newSummer(of, false)
			err := scan(func(group *archive.Group) error {
				if err := summer.add(ctx, group); err != nil {
					return err
				}
				return e.allow(summer.held())
			})
			return summer.result(), err
		}, use)
	}

	if detail == archive.NamesOnly { // Gauges are averaged as whole rows.
		detail = archive.WholeRows
	}
	merge, err := e.pin(ctx, e.request(s.narrow(of), detail))
	if err != nil {
		return err
	}
	partial, err := cached(ctx, e.Cache, joinKeys(kind, merge.key), func() (*stackSums, error) {
		summer := c.newSummer(of, true)
		err := merge.run(ctx, e, summer.held, func(rows archive.Rows) error { return summer.add(ctx, rows) })
		return summer.result(), err
	})
	if err != nil {
		return err
	}
	return use(partial)
}

// summer makes a [stackSums].
type summer struct {
	stackSums
	of      Selection
	stacks  *stackReader
	grouper grouper
	places  placeIndex
}

func (c *collector) newSummer(of Selection, averaged bool) *summer {
	s := &summer{of: of, stacks: c.stacks, grouper: grouper{labels: c.groups.labels}}
	s.averaged = averaged
	return s
}

func (s *summer) held() int64 {
	const bytesPerSum = 96
	held := s.grouper.bytes + bytesPerSum*int64(len(s.sums))
	if s.stacks != nil {
		held += s.stacks.added.Load()
	}
	return held
}

func (s *summer) result() *stackSums {
	return &stackSums{s.rowFacts, s.grouper.groups, s.grouper.bytes, slices.Clone(s.sums)}
}

func (s *summer) add(ctx context.Context, rows archive.Rows) error {
	if err := s.rowFacts.add(s.of, rows); err != nil {
		return err
	}
	read, err := rows.Columns("samples", "value")
	if err != nil {
		return err
	}
	groups, err := s.grouper.of(rows)
	var stacks []int32
	if err == nil && s.stacks != nil {
		stacks, err = s.stacks.numbersOf(ctx, rows)
	}
	if err != nil {
		return err
	}
	samples, values := read[0].Leaves[0].Int64s, read[1].Leaves[0].Int64s
	var into *stackSum
	for row := range samples {
		var key groupedStack
		if groups != nil {
			key.group = groups[row]
		}
		if stacks != nil {
			key.stack = stacks[row]
		}
		if into == nil || into.groupedStack != key {
			place := s.places.of(key)
			if place == len(s.sums) {
				s.sums = append(s.sums, stackSum{groupedStack: key})
			}
			into = &s.sums[place]
		}
		into.samples, into.value = saturate.Add(into.samples, samples[row]), saturate.Add(into.value, values[row])
	}
	return nil
}

func (c *collector) bytes() int64 {
	const bytesPerSum = 160
	held := c.groups.bytes + bytesPerSum*int64(len(c.sums))
	if c.tree != nil {
		held += c.tree.bytes()
	}
	return held
}

func (c *collector) add(side int, partial *stackSums) {
	groups := c.groups.adopt(partial.groups)
	c.sums = slices.Grow(c.sums, max(len(partial.sums)-len(c.sums), 0))
	for _, sum := range partial.sums {
		key := groupedStack{groups[sum.group], sum.stack}
		place := c.places.of(key)
		if place == len(c.sums) {
			c.sums = append(c.sums, collectedSum{groupedStack: key})
		}
		c.sums[place].weight[side].Add(aggregate.Counts{Samples: sum.samples, Value: sum.value})
	}
}

// digest is the same for equal sums, from whichever sources and in whichever order they came.
func (c *collector) digest() string {
	groups := make([]uint64, max(len(c.groups.groups), 1))
	for id, g := range c.groups.groups {
		var seed uint64
		if g.parent >= 0 {
			seed = groups[g.parent]
		}
		groups[id] = xxh3.HashStringSeed(g.value, seed)
	}
	_, stacks := c.stacks.snapshot()
	var digest xxh3.Uint128
	var fields []byte
	for i := range c.sums {
		sum, w := &c.sums[i], &c.sums[i].weight
		fields = fields[:0]
		for _, field := range [...]int64{int64(groups[sum.group]), stacks[sum.stack].id, w[0].Samples, w[0].Value, w[1].Samples, w[1].Value} {
			fields = binary.LittleEndian.AppendUint64(fields, uint64(field))
		}
		hash := xxh3.Hash128(fields)
		digest.Hi, digest.Lo = digest.Hi+hash.Hi, digest.Lo+hash.Lo
	}
	return fmt.Sprint(digest)
}

// buildTree gives each sum its node.
func (c *collector) buildTree() {
	if c.tree != nil || c.stacks == nil {
		return
	}
	all, stacks := c.stacks.snapshot()
	copier, nodes := newTreeCopier(all), make([]int32, len(stacks))
	for i := range c.sums {
		sum := &c.sums[i]
		if nodes[sum.stack] == 0 {
			nodes[sum.stack] = copier.add(stacks[sum.stack])
		}
		sum.node = nodes[sum.stack]
	}
	c.tree = copier.into
}

// focused visits what was collected and is in focus, and returns the total of all, in focus or not.
func (c *collector) focused(q *Query, visit func(groupedNode, *weight)) (all weight, _ error) {
	c.buildTree()
	var holds []bool
	if q.focuses() {
		holds = q.holding(c.tree)
		if !slices.Contains(holds, true) {
			return all, explainFocus(q, c.tree.names)
		}
	}
	for i := range c.sums {
		sum := &c.sums[i]
		if all.add(&sum.weight); !sum.weight.isZero() && (holds == nil || holds[sum.node]) {
			visit(groupedNode{sum.group, sum.node}, &sum.weight)
		}
	}
	return all, nil
}
