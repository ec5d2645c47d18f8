package index

import (
	"slices"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

// Physical returns the symbol that holds an address, or else the outermost function, and where it starts.
func (x *Index) Physical(address uint64) (name string, start uint64, ok bool) {
	if i := x.spanAt(address); i >= 0 {
		_, entry := x.span(i)
		return x.symbol(i).name, entry, true
	}
	for cursor := x.Find(address); cursor.Next(); {
		name, ok = cursor.Function.SystemName, true
	}
	if ok {
		start = x.Ranges(address)[0].Start
	}
	return name, start, ok
}

// Compiler returns the producer of the code at an address, or "".
func (x *Index) Compiler(address uint64) string {
	r, ok := x.rowAt(address)
	if !ok {
		return ""
	}
	id, _ := uvarint(x.tables[tableCode], r.head)
	return x.file(id)
}

// Ranges returns all code of the physical function at an address, the piece with its entry point first.
func (x *Index) Ranges(address uint64) []Range {
	r, _ := x.rowAt(address)
	if r.node == 0 {
		return x.symbolRanges(address)
	}
	code := x.tables[tableCode]
	_, at := uvarint(code, r.head)
	count, at := uvarint(code, at)
	ranges := make([]Range, count)
	for i := range ranges {
		ranges[i].Start, at = uvarint(code, at)
		ranges[i].End, at = uvarint(code, at)
		ranges[i].End += ranges[i].Start
	}
	return ranges
}

// groupParts lists the symbol spans by name, with "f.cold" after those of "f".
func (x *Index) groupParts() map[string][]int {
	parts := map[string][]int{}
	for _, wantCold := range []bool{false, true} {
		for i := range x.symbols {
			if name, cold := x.hotName(i); cold == wantCold {
				parts[name] = append(parts[name], i)
			}
		}
	}
	return parts
}

func (x *Index) hotName(span int) (name string, cold bool) {
	name = x.text(le.Uint32(x.tables[tableSymbols][symbolBytes*span+8:]))
	if hot, ok := names.HotPart(name); ok {
		return hot, true
	}
	return name, false
}

func (x *Index) symbolRanges(address uint64) []Range {
	found := x.spanAt(address)
	if found < 0 {
		return nil
	}
	name, _ := x.hotName(found)
	_, ownEntry := x.span(found)
	var all, own []Range
	var hotEntries []uint64
	for _, i := range x.parts()[name] {
		extent, entry := x.span(i)
		if all = append(all, extent); entry == ownEntry {
			own = append(own, extent)
		}
		if _, cold := x.hotName(i); !cold {
			hotEntries = append(hotEntries, entry)
		}
	}
	if len(slices.Compact(hotEntries)) != 1 { // Static functions of one name: nothing tells whose a cold part is.
		return own
	}
	return all
}
