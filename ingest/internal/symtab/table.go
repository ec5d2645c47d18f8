// Package symtab owns the names that only the sampled host knows: the kernel's
// from kallsyms, and a JIT's from its map. They travel inside batches.
package symtab

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"sort"
)

// maxNameBytes bounds all the names of one table. Further symbols are left out.
const maxNameBytes = 1 << 30

// Table finds the symbol at an address. Add all symbols, then call Seal.
type Table struct {
	symbols []symbol
	names   []byte
}

// symbol is 16 bytes, since a kernel has over 100,000 and an agent keeps them all.
type symbol struct {
	start uint64
	size  uint32
	// name is the place in Table.names of the name, which ends at a zero byte.
	name uint32
}

func (s symbol) limit() uint64 { return s.start + uint64(s.size) }

// Add adds a symbol. Where symbols overlap, the one added later holds.
func (t *Table) Add(start, size uint64, name []byte) {
	size = min(size, math.MaxUint32, math.MaxUint64-start)
	if size > 0 && len(name) > 0 && len(t.names)+len(name) < maxNameBytes {
		t.symbols = append(t.symbols, symbol{start, uint32(size), uint32(len(t.names))})
		t.names = append(append(t.names, name...), 0)
	}
}

// Seal readies the table for Find, and returns it.
func (t *Table) Seal() *Table {
	slices.SortFunc(t.symbols, func(a, b symbol) int { return cmp.Compare(a.start, b.start) })
	for i := 1; i < len(t.symbols); i++ {
		if t.symbols[i].start < t.symbols[i-1].limit() {
			t.symbols = flatten(t.symbols)
			break
		}
	}
	return t
}

// flatten cuts sorted symbols into pieces that do not overlap.
func flatten(sorted []symbol) (flat []symbol) {
	var open newestFirst
	for at := uint64(0); len(sorted) > 0 || len(open) > 0; {
		if len(open) == 0 {
			at = sorted[0].start
		}
		for ; len(sorted) > 0 && sorted[0].start == at; sorted = sorted[1:] {
			heap.Push(&open, sorted[0])
		}
		top, end := open[0], open[0].limit()
		if len(sorted) > 0 {
			end = min(end, sorted[0].start)
		}
		flat = append(flat, symbol{at, uint32(end - at), top.name})
		for at = end; len(open) > 0 && open[0].limit() <= at; {
			heap.Pop(&open)
		}
	}
	return flat
}

type newestFirst []symbol

func (h newestFirst) Len() int           { return len(h) }
func (h newestFirst) Less(i, j int) bool { return h[i].name > h[j].name }
func (h newestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *newestFirst) Push(x any)        { *h = append(*h, x.(symbol)) }
func (h *newestFirst) Pop() any          { *h = (*h)[:len(*h)-1]; return nil }

// Len returns the number of symbols.
func (t *Table) Len() int { return len(t.symbols) }

// Find returns the index of the symbol that covers address.
func (t *Table) Find(address uint64) (int, bool) {
	i := sort.Search(len(t.symbols), func(i int) bool { return t.symbols[i].start > address }) - 1
	return i, i >= 0 && address < t.symbols[i].limit()
}

// Overlaps reports whether a symbol covers any address from start up to limit.
func (t *Table) Overlaps(start, limit uint64) bool {
	i := sort.Search(len(t.symbols), func(i int) bool { return t.symbols[i].limit() > start })
	return i < len(t.symbols) && t.symbols[i].start < limit
}

// Symbol returns symbol i. They are in rising order.
func (t *Table) Symbol(i int) (start, limit uint64, name string) {
	s := t.symbols[i]
	text := t.names[s.name:]
	return s.start, s.limit(), string(text[:slices.Index(text, 0)])
}

// Names is a table as one binary sees it. The zero value has no names.
type Names struct {
	Table *Table
	// Base is the table's address of the binary's offset 0.
	Base uint64
}
