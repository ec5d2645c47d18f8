package annotate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/symbolize"
)

// definition tells apart the functions of one name in a build: overloads, and static functions of several files.
type definition struct {
	file string
	line int
	// Without a line, the linkage name and the entry point must do.
	systemName string
	entry      uint64
}

// function is a listing in the making.
type function struct {
	*Listing
	name       string
	build      *build
	definition definition
	found      *query.FunctionStacks
	// addresses holds the ELF address of each of the function's sites, or 0.
	addresses map[int32]uint64
}

// functions divides a build's sites among the functions that have the name.
func (b *build) functions(name string, found *query.FunctionStacks) []*function {
	byDefinition, ofSite := map[definition]*function{}, map[int32]*function{}
	for _, number := range b.sites {
		site := found.Sites[number]
		address := b.addressOf(site)
		d := b.define(name, site, address)
		f := byDefinition[d]
		if f == nil {
			f = &function{Listing: b.newListing(Cost{}), name: name, build: b, definition: d, found: found, addresses: map[int32]uint64{}}
			f.File, f.StartLine, byDefinition[d] = d.file, d.line, f
		}
		// An inlined copy may have only the plain name.
		if len(site.SystemName) > len(f.SystemName) {
			f.SystemName = site.SystemName
		}
		f.addresses[number], ofSite[number] = address, f
	}
	for i, stack := range found.Stacks {
		for _, passage := range stack.Passages {
			if f := ofSite[passage.Site]; f != nil {
				f.add(i, stack.Counts, passage.Leaf)
			}
		}
	}
	return slices.SortedFunc(maps.Values(byDefinition), func(a, b *function) int {
		x, y := a.definition, b.definition
		return cmp.Or(cmp.Compare(x.file, y.file), cmp.Compare(x.line, y.line), cmp.Compare(x.systemName, y.systemName), cmp.Compare(x.entry, y.entry))
	})
}

func (b *build) addressOf(site query.Site) uint64 {
	if b.module == nil {
		return 0
	}
	if !site.FileOffset {
		return site.Address
	}
	address, _ := b.module.Address(symbolize.FileOffset(site.Address))
	return uint64(address)
}

// define prefers the binary to the rows, which have the file of each line and not that of the function.
func (b *build) define(name string, site query.Site, address uint64) definition {
	d := definition{file: site.File, line: int(site.StartLine)}
	if address != 0 {
		for _, frame := range b.module.Frames(nil, symbolize.Address(address)) {
			if frame.Function == name && frame.StartLine != 0 && (d.line == 0 || d.line == int(frame.StartLine)) {
				return definitionOf(frame)
			}
		}
	}
	if d.line == 0 {
		d.systemName = site.SystemName
	}
	if d.file == "" && address != 0 {
		if pieces := b.module.Ranges(symbolize.Address(address)); len(pieces) > 0 {
			d.entry = uint64(pieces[0][0])
		}
	}
	return d
}

func definitionOf(frame symbolize.Frame) definition {
	return definition{file: cmp.Or(frame.DeclFile, frame.File), line: int(frame.StartLine)}
}

// isFrame reports whether a frame of the binary is this function.
func (f *function) isFrame(frame symbolize.Frame) bool {
	return frame.Function == f.name && (frame.StartLine == 0 || definitionOf(frame) == f.definition)
}

// eachPassage visits the function's frames, stack by stack.
func (f *function) eachPassage(visit func(number int, stack query.FunctionStack, passage query.Passage)) {
	for i, stack := range f.found.Stacks {
		for _, passage := range stack.Passages {
			if _, ours := f.addresses[passage.Site]; ours {
				visit(i, stack, passage)
			}
		}
	}
}
