// Package symtab owns the names that ELF symbol tables give to code: .symtab, .dynsym,
// MiniDebugInfo and PLT stubs, merged into one table in which no two entries overlap.
package symtab

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

// Span is a stretch of code that belongs to one symbol. A symbol with others inside it has several.
type Span struct {
	Start, End uint64
	Name       string
	// Entry is where the symbol starts.
	Entry uint64
}

// Table is the symbols of one binary.
type Table struct {
	// Spans are sorted.
	Spans []Span
	// preferred gives the alias that stands for a C function's other names.
	preferred map[string]string
	isGo      bool
}

type symbol struct {
	name       string
	start      uint64
	size       uint64
	sectionEnd uint64
	local      bool
	untyped    bool
	thumb      bool
	// flowEnd is where the code of an exported function without a size ends, or 0.
	flowEnd uint64
}

// Table merges what was read.
func (c *Collector) Table() *Table {
	slices.SortFunc(c.symbols, func(a, b symbol) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(b.size, a.size), preferredFirst(a, b))
	})
	t := &Table{preferred: map[string]string{}, isGo: c.isGo}
	t.flatten(t.chooseAliases(c.symbols), c.hasStatic)
	return t
}

// preferredFirst orders aliases. Exported names win, so that .dynsym alone makes the same choice as .symtab.
// The last rule picks a constructor's C2 over its C1, which is the name that GCC knows it by.
func preferredFirst(a, b symbol) int {
	rank := func(worse bool) int {
		if worse {
			return 1
		}
		return 0
	}
	underscores := func(name string) int { return len(name) - len(strings.TrimLeft(name, "_")) }
	return cmp.Or(
		rank(a.untyped)-rank(b.untyped),
		rank(a.local)-rank(b.local),
		underscores(a.name)-underscores(b.name),
		len(a.name)-len(b.name),
		strings.Compare(b.name, a.name),
	)
}

// chooseAliases keeps one symbol of those with the same extent. One with no size yields to any that has one.
func (t *Table) chooseAliases(sorted []symbol) []symbol {
	kept := sorted[:0]
	for _, s := range sorted {
		if len(kept) > 0 {
			if last := kept[len(kept)-1]; last.start == s.start && (s.size == last.size || s.size == 0) {
				// Only a decorated form, as __libc_malloc is of malloc: other aliases may be different functions, folded.
				if stem, ok := strings.CutSuffix(s.name, strings.TrimLeft(last.name, "_")); ok && strings.HasPrefix(stem, "_") && strings.HasSuffix(stem, "_") && s.name != last.name {
					t.preferred[s.name] = last.name
				}
				continue
			}
		}
		kept = append(kept, s)
	}
	return kept
}

// flatten gives each address to the innermost symbol around it.
func (t *Table) flatten(sorted []symbol, hasStatic bool) {
	var open []symbol
	var done uint64
	advance := func(to uint64) {
		for len(open) > 0 {
			top := open[len(open)-1]
			end := top.start + top.size
			if stop := min(end, to); done < stop {
				t.Spans = append(t.Spans, Span{done, stop, top.name, top.start})
				done = stop
			}
			if end > to {
				break
			}
			open = open[:len(open)-1]
		}
		done = to
	}
	for i, s := range sorted {
		advance(s.start)
		if s.size == 0 {
			if len(open) > 0 && s.untyped { // A label inside a function.
				continue
			}
			end := s.sectionEnd
			if s.flowEnd != 0 && !hasStatic {
				end = min(end, s.flowEnd)
			}
			if i+1 < len(sorted) {
				end = min(end, sorted[i+1].start)
			}
			if len(open) > 0 {
				end = min(end, open[len(open)-1].start+open[len(open)-1].size)
			}
			s.size = end - s.start
		}
		open = append(open, s)
	}
	advance(^uint64(0))
}

// From returns the spans that end after an address.
func (t *Table) From(address uint64) []Span {
	return t.Spans[sort.Search(len(t.Spans), func(i int) bool { return t.Spans[i].End > address }):]
}

// Original returns a symbol's name without the suffix of a part or copy.
func (t *Table) Original(symbol string) string {
	if t.isGo { // There, "main.cold" is a function of its own.
		return strings.TrimSuffix(symbol, ".abi0")
	}
	return names.Original(symbol)
}

// Preferred returns the name that a function goes by, given any of its names.
func (t *Table) Preferred(name string) string {
	if preferred, ok := t.preferred[name]; ok {
		return preferred
	}
	return strings.TrimPrefix(name, "__GI_") // glibc's prefix for calls within itself.
}
