package aggregate

import (
	"iter"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/counts"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxGatheredBytes bounds the terms and the uses that are held. Past it they are written, and later rows may repeat their keys.
const maxGatheredBytes = 16 << 20

// Code yields a day's rows as records of the code table, ordered by service, event, binary
// and address. Of the stacks it covers sampled events, in user binaries that have a build ID.
func (t *Tally) Code(date time.Time) iter.Seq[arrow.Record] {
	return func(yield func(arrow.Record) bool) {
		order := newRowOrder(t, date.UnixMicro())
		c := newCodeCounter(t, order, yield)
		nextOfCode, stop := iter.Pull(order.Sections(&t.code, c.edgeRanks[:len(t.edges.edges.Keys)]))
		defer stop()
		for ofStacks := range order.Sections(&t.rows, columns.NumbersBelow(len(t.stacks.Keys))) {
			ofCode, _ := nextOfCode()
			if !c.gather(&t.code, ofCode) || !c.gather(&t.rows, ofStacks) || !c.count() || len(c.record.times) >= columns.MinSectionRows && !c.emit() {
				return
			}
		}
		if len(c.record.times) > 0 {
			c.emit()
		}
	}
}

// codeCounter makes the rows of the code table, one edge after another.
//
// A stack counts for each of its calls, so the stacks of many hosts give far more rows than the tally has.
// It therefore holds none of them: it lists the stacks that use each edge, and adds up their rows by series and hour.
type codeCounter struct {
	tally *Tally
	yield func(arrow.Record) bool
	edges *edgeTable
	// frameEdges is as [allEdges] gives it, and rankedEdges is the inverse of edgeRanks.
	frameEdges, edgeRanks, rankedEdges []int32
	// hours lists each series and hour, in order. hourOf has a place in it for each origin.
	hours  []origin
	hourOf []int32

	// terms holds the rows of the gathered stacks, added up by hour, and termEnds where each stack's end.
	terms    []term
	termEnds []int32
	// uses pairs the rank of an edge with a place in termEnds.
	uses, spare []counts.Sorted
	// own has one term for each edge, to which stacks of a single term add directly if the hours agree.
	// With a host or a few, nearly all do, and need no use. owning lists the edges whose term is counted.
	own    []ownTerm
	owning []int32
	// totals has an entry for each of hours. Those that the current edge has added to are in counted.
	totals  []total
	counted []int32

	record codeRecord
	series *seriesRuns
}

type term struct {
	counts.Sums
	hour int32
}

type ownTerm struct {
	counts.Sums
	hour    int32
	counted bool
}

type total struct {
	counts.Sums
	counted bool
}

type codeRecord struct {
	times, firsts, samples, values []int64
	edges                          []int32
	edgeRuns                       []columns.Run
	entries                        int
}

func (r *codeRecord) reserve(rows int) {
	r.times, r.firsts = slices.Grow(r.times, rows), slices.Grow(r.firsts, rows)
	r.samples, r.values = slices.Grow(r.samples, rows), slices.Grow(r.values, rows)
}

func newCodeCounter(t *Tally, order counts.Order, yield func(arrow.Record) bool) *codeCounter {
	c := &codeCounter{tally: t, yield: yield, series: newSeriesRuns(t.series.Values), hourOf: make([]int32, len(t.origins.Keys)), termEnds: []int32{0}}
	c.edges, c.frameEdges = allEdges(t)
	c.rankedEdges = c.edges.order()
	c.edgeRanks = dense.Inverse(c.rankedEdges)
	for _, place := range order.Origins {
		hour := origin{time: floor(t.origins.Keys[place].time, hourMicros), series: t.origins.Keys[place].series}
		if len(c.hours) == 0 || c.hours[len(c.hours)-1] != hour {
			c.hours = append(c.hours, hour)
		}
		c.hourOf[place] = int32(len(c.hours) - 1)
	}
	c.totals, c.own = make([]total, len(c.hours)), make([]ownTerm, len(c.edgeRanks))
	return c
}

// gather takes sorted rows of stacks, or of edges, each of which is like a stack that has just that edge.
// Like the other methods it returns false once no more records are wanted.
func (c *codeCounter) gather(table *counts.Table, rows []counts.Sorted) bool {
	t := c.tally
	ofStacks, start := table == &t.rows, len(c.terms)
	var fetched [256]counts.Row
	for i, sorted := range rows {
		if i%len(fetched) == 0 {
			table.Fetch(fetched[:], rows[i:])
		}
		row := &fetched[i%len(fetched)]
		switch hour := c.hourOf[row.Origin]; {
		case t.origins.Keys[row.Origin].hasNative:
		case len(c.terms) > start && c.terms[len(c.terms)-1].hour == hour:
			c.terms[len(c.terms)-1].Add(&row.Sums)
		case !ofStacks || t.seriesOf(row.Origin).Kind == batch.Kind_KIND_SAMPLED:
			c.terms = append(c.terms, term{row.Sums, hour})
		}
		if len(c.terms) == start || i+1 < len(rows) && rows[i+1].Rank() == sorted.Rank() {
			continue
		}
		edges := []int32{row.Item}
		if ofStacks {
			edges = c.frameEdges[t.stacks.Values[row.Item].start:t.stacks.Values[row.Item].end]
		}
		c.use(edges, start)
		const bytesPerTerm, bytesPerUse = 32, 16
		if bytesPerTerm*len(c.terms)+bytesPerUse*len(c.uses) >= maxGatheredBytes && !c.count() {
			return false
		}
		start = len(c.terms)
	}
	return true
}

// use counts the terms from start on for some edges.
func (c *codeCounter) use(edges []int32, start int) {
	only, isOnly, used := c.terms[start], len(c.terms) == start+1, len(c.uses)
	for _, edge := range edges {
		switch {
		case edge == noEdge:
		case isOnly && !c.own[edge].counted:
			c.own[edge], c.owning = ownTerm{only.Sums, only.hour, true}, append(c.owning, edge)
		case isOnly && c.own[edge].hour == only.hour:
			c.own[edge].Add(&only.Sums)
		default:
			c.uses = append(c.uses, c.useOf(edge, len(c.termEnds)))
		}
	}
	if len(c.uses) == used {
		c.terms = c.terms[:start]
	} else {
		c.termEnds = append(c.termEnds, int32(len(c.terms)))
	}
}

// usesOwn stands for an edge's own term in a use. No stack's terms end at that place.
const usesOwn = 0

func (c *codeCounter) useOf(edge int32, place int) counts.Sorted {
	return counts.Sorted(c.edgeRanks[edge])<<32 | counts.Sorted(place)
}

// count turns what has been gathered into rows.
func (c *codeCounter) count() bool {
	c.uses = slices.Grow(c.uses, len(c.owning))
	for _, edge := range c.owning {
		c.uses = append(c.uses, c.useOf(edge, usesOwn))
	}
	c.record.reserve(min(len(c.owning), columns.MaxCodeRows-len(c.record.times)))
	c.spare = counts.SortByRank(c.uses, len(c.edgeRanks), c.spare)
	for i, use := range c.uses {
		if use.Place() == usesOwn {
			own := &c.own[c.rankedEdges[use.Rank()]]
			c.addTerms([]term{{own.Sums, own.hour}})
			own.counted = false
		} else {
			c.addTerms(c.terms[c.termEnds[use.Place()-1]:c.termEnds[use.Place()]])
		}
		if (i+1 == len(c.uses) || c.uses[i+1].Rank() != use.Rank()) && !c.addRows(c.rankedEdges[use.Rank()]) {
			return false
		}
	}
	c.terms, c.termEnds, c.uses, c.owning = c.terms[:0], c.termEnds[:1], c.uses[:0], c.owning[:0]
	return true
}

func (c *codeCounter) addTerms(terms []term) {
	for i := range terms {
		if term, into := &terms[i], &c.totals[terms[i].hour]; into.counted {
			into.Add(&term.Sums)
		} else {
			*into, c.counted = total{term.Sums, true}, append(c.counted, term.hour)
		}
	}
}

// addRows moves the totals of an edge to the record.
func (c *codeCounter) addRows(edge int32) bool {
	slices.Sort(c.counted)
	r := &c.record
	for i, hour := range c.counted {
		if (len(r.times) >= columns.MaxCodeRows || r.entries >= columns.MaxEntries) && !c.emit() {
			return false
		}
		if i == 0 || len(r.times) == 0 {
			r.edgeRuns, r.edges = append(r.edgeRuns, columns.Run{Entry: int32(len(r.edges))}), append(r.edges, edge)
		}
		r.edgeRuns[len(r.edgeRuns)-1].Rows++
		counted := &c.totals[hour]
		r.times, r.firsts = append(r.times, c.hours[hour].time), append(r.firsts, counted.First)
		r.samples, r.values = append(r.samples, counted.Samples), append(r.values, counted.Value)
		r.entries += c.series.add(c.hours[hour].series)
		counted.counted = false
	}
	c.counted = c.counted[:0]
	return true
}

func (c *codeCounter) emit() bool {
	rows := len(c.record.times)
	record := columns.CompactRecord(codeSchema(), rows, c.column)
	c.record = codeRecord{}
	c.record.reserve(rows) // The next record is likely to be as long.
	c.series.reset()
	c.series.runs = make([]columns.Run, 0, rows)
	return c.yield(record)
}

func (c *codeCounter) column(field arrow.Field) columns.Compact {
	r := &c.record
	switch field.Name {
	case "time":
		return numbersByRow(r.times)
	case "first_seen":
		return numbersByRow(r.firsts)
	case "samples":
		return numbersByRow(r.samples)
	case "value":
		return numbersByRow(r.values)
	}
	if column, found := c.series.column(field.Name); found && field.Name != "kind" { // A series has a kind too.
		return column
	}
	return columns.Compact{Entries: c.edges.column(field.Name, r.edges), Runs: r.edgeRuns}
}
