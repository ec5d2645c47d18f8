package dwarf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// A body's rank is these flags, worst first, then the place of its file, unit and entry.
const (
	rankLinesOnly  = 1 << 63
	rankNoLines    = 1 << 62
	rankOtherName  = 1 << 61
	rankSpareShift = 56
	rankUnitShift  = 28
)

// maxInlineDepth bounds the frames at one address. Template-heavy C++ and Rust reach about a hundred.
const maxInlineDepth = 1024

// worker indexes one unit after another.
type worker struct {
	*job
	cache   *unitCache
	encoder *index.Encoder

	language uint64
	origins  map[reference]*function
	lines    lineTable
	bodies   []body
	ranges   []index.Range
}

// body is a physical function while its unit is read.
type body struct {
	index.Body
	own, origin *function
	functions   []*function // Of each node.
}

// place is where an entry stands in the inline tree. body is -1 outside any live function.
type place struct{ body, node, depth int }

// indexUnit adds what it can of a unit: lines without entries, or entries without lines, still name something.
func (w *worker) indexUnit(h *header, number int) error {
	w.cache.trim()
	clear(w.origins)
	w.lines.clear()
	w.bodies = w.bodies[:0]
	var u *unit
	if err := attempt(func() { u = w.cache.open(h, nil) }); err != nil {
		return err
	}
	// Other units hold no code, and are read when something refers to them.
	if u.root.tag != tagCompileUnit && u.root.tag != tagSkeletonUnit {
		return nil
	}
	rank := uint64(w.Spare)<<rankSpareShift | uint64(number)<<rankUnitShift
	linesErr := attempt(func() { w.readLines(u) })
	if linesErr != nil {
		w.lines.clear()
		rank |= rankNoLines
		linesErr = fmt.Errorf("its line table: %w", linesErr)
	}
	var compiler index.FileID
	entriesErr := attempt(func() {
		full := w.splitOf(u)
		if w.language = full.root.number(slotLanguage); w.language == languageGo {
			w.sawGo.Store(true)
		}
		compiler = w.builder.File(cmp.Or(full.text(&full.root, slotProducer), u.text(&u.root, slotProducer)))
		w.readBodies(full)
		w.nameBodies()
	})
	if entriesErr != nil {
		w.bodies = w.bodies[:0]
	}
	return cmp.Or(entriesErr, linesErr, attempt(func() { w.addBodies(rank, compiler) }))
}

func (w *worker) readBodies(u *unit) {
	var open []place
	current := place{body: -1}
	var e entry
	r := u.entries(u.rootEnd)
	for r.left() > 0 {
		start := r.at
		a := u.table.next(&r)
		if a == nil {
			if len(open) > 0 {
				current, open = open[len(open)-1], open[:len(open)-1]
			}
			continue
		}
		inside := current
		hasCode := a.has(slotLowPC) || a.has(slotRanges)
		switch {
		case a.tag == tagSubprogram && hasCode:
			u.readEntry(&r, a, &e)
			inside = w.startBody(reference{u, start}, &e)
		case a.tag == tagInlinedSubroutine && hasCode && current.body >= 0:
			u.readEntry(&r, a, &e)
			inside = w.addInlined(reference{u, start}, &e, current)
		default:
			if u.skipEntry(&r, a); a.tag == tagSubprogram {
				inside = place{body: -1}
			}
		}
		if a.hasChildren {
			open, current = append(open, current), inside
		}
	}
	if r.left() < 0 {
		fail("its last entry runs past its end")
	}
}

// liveRanges returns an entry's code. The result lasts until the next call.
func (w *worker) liveRanges(u *unit, e *entry) []index.Range {
	w.ranges = u.appendRanges(w.ranges[:0], e)
	live := w.ranges[:0]
	for _, r := range w.ranges {
		if r = (index.Range{Start: r.Start & w.addressMask, End: r.End & w.addressMask}); w.isLive(r) {
			live = append(live, r)
		}
	}
	return live
}

func (w *worker) startBody(at reference, e *entry) place {
	ranges := w.liveRanges(at.unit, e)
	if len(ranges) == 0 {
		return place{body: -1}
	}
	w.bodies = slices.Grow(w.bodies, 1)[:len(w.bodies)+1]
	b := &w.bodies[len(w.bodies)-1]
	b.Ranges, b.Nodes, b.Inlined = append(b.Ranges[:0], ranges...), append(b.Nodes[:0], index.Node{}), b.Inlined[:0]
	b.own, b.origin, b.Rank = w.describe(at), nil, 0
	if b.functions = append(b.functions[:0], b.own); e.has(slotAbstractOrigin) && b.own.linkageName == "" {
		b.origin = w.origin(at.unit.follow(e.values[slotAbstractOrigin]))
	}
	return place{body: len(w.bodies) - 1}
}

func (w *worker) addInlined(at reference, e *entry, caller place) place {
	u := at.unit
	ranges := w.liveRanges(u, e)
	if len(ranges) == 0 || caller.depth == maxInlineDepth {
		return caller
	}
	if e.has(slotAbstractOrigin) {
		at = u.follow(e.values[slotAbstractOrigin])
	}
	call := index.Place{Line: uint32(e.number(slotCallLine)), Discriminator: uint32(e.number(slotDiscriminator))}
	if e.has(slotCallFile) {
		call.File = u.fileID(w.builder, e.number(slotCallFile))
	}
	b := &w.bodies[caller.body]
	node := len(b.Nodes)
	b.Nodes, b.functions = append(b.Nodes, index.Node{Caller: caller.node, Call: call}), append(b.functions, w.origin(at))
	for _, r := range ranges {
		b.Inlined = append(b.Inlined, index.Extent{Range: r, Node: node})
	}
	return place{caller.body, node, caller.depth + 1}
}

// symbolOf returns the symbol that is a body's own, without the suffix of a copy, or "".
func (w *worker) symbolOf(b *body) string {
	symbols, entry := w.builder.Symbols, b.Ranges[0]
	spans := symbols.From(entry.Start)
	if len(spans) == 0 || spans[0].Entry != entry.Start {
		return ""
	}
	// A symbol that reaches further may be that of a whole region.
	if symbol := symbols.Original(spans[0].Name); spans[0].End <= entry.End || b.own.isNamedBy(symbol) || b.own.name+b.own.linkageName == "" {
		return symbol
	}
	return ""
}

// nameBodies lets symbols name physical functions, so that a function has one name with or without DWARF.
func (w *worker) nameBodies() {
	for i := range w.bodies {
		b := &w.bodies[i]
		symbol := w.symbolOf(b)
		// Go's linker writes other characters in symbols than in its other tables.
		if symbol == "" || w.language == languageGo && b.own.name != "" {
			continue
		}
		if !b.own.isNamedBy(symbol) {
			b.Rank = rankOtherName
		} else if b.origin != nil && b.origin.symbol == "" {
			b.origin.symbol = symbol
		}
		symbol = w.builder.Symbols.Preferred(symbol)
		b.own.id, b.own.hasID = w.builder.Function(symbol, symbol, b.own.file, b.own.line), true
	}
	for i := range w.bodies {
		for node, f := range w.bodies[i].functions {
			w.bodies[i].Nodes[node].Function = w.idOf(f)
		}
	}
}

func (w *worker) addBodies(rank uint64, compiler index.FileID) {
	w.ranges = w.ranges[:0]
	for i := range w.bodies {
		b := &w.bodies[i].Body
		b.Rank, b.Compiler, b.Lines = b.Rank|rank|uint64(i), compiler, w.lines.sorted
		w.cache.spend(w.encoder.Add(b))
		w.ranges = append(w.ranges, b.Ranges...)
	}
	// Assembly has lines and symbols, but often no entries.
	slices.SortFunc(w.ranges, func(a, b index.Range) int { return cmp.Compare(a.Start, b.Start) })
	described := w.ranges
	for _, s := range w.lines.sequences {
		for at := s.Start; at < s.End; {
			switch {
			case len(described) > 0 && described[0].Start <= at:
				at, described = max(at, described[0].End), described[1:]
			case len(described) > 0 && described[0].Start < s.End:
				w.addLines(index.Range{Start: at, End: described[0].Start}, rank, compiler)
				at = described[0].Start
			default:
				w.addLines(index.Range{Start: at, End: s.End}, rank, compiler)
				at = s.End
			}
		}
	}
}

// addLines gives lines to the symbols within a range.
func (w *worker) addLines(r index.Range, rank uint64, compiler index.FileID) {
	for _, span := range w.builder.Symbols.From(r.Start) {
		if span.Start >= r.End {
			return
		}
		piece := index.Range{Start: max(r.Start, span.Start), End: min(r.End, span.End)}
		w.cache.spend(w.encoder.Add(&index.Body{Rank: rank | rankLinesOnly, Compiler: compiler, Ranges: []index.Range{piece}, Lines: w.lines.sorted}))
	}
}
