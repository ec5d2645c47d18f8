// Package afdo owns sample profiles for compilers: one model, GCC's gcov
// versions 2 and 3, LLVM's text format, merging, and the listing for people.
package afdo

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth is the deepest inlining that a profile may hold, as in GCC's own tools.
const MaxDepth = 64

// Profile says how often each source location of a program ran, in any one unit.
type Profile struct {
	Functions map[Symbol]*Function
}

// Symbol identifies a function.
type Symbol struct {
	Name string // the linkage name
	File string // the source file of the definition; empty if unknown
}

// Function is a function that was compiled on its own.
type Function struct {
	Head      uint64 // how often it was entered; 0 lets the compiler infer that
	Timestamp uint64 // when it was first seen, or 0; compilers use only the rank
	Instance
}

// Instance is one copy of a function's body: its own, or one inlined elsewhere.
type Instance struct {
	Positions map[Location]*Position
	Inlined   map[Callsite]*Instance
}

// Location is a place in a function. Line counts from the line of the function's name, and wraps below it.
type Location struct {
	Line, Discriminator uint16
}

// Position holds the counts of one location.
type Position struct {
	Count   uint64
	Targets map[Symbol]uint64 // what was called from here
}

// Callsite says what was inlined, and where.
type Callsite struct {
	Location
	Callee Symbol
}

// Function returns the record of a function, adding an empty one if there is none.
func (p *Profile) Function(symbol Symbol) *Function { return entry(&p.Functions, symbol) }

// Position returns the counts of a location, adding empty ones if there are none.
func (in *Instance) Position(location Location) *Position { return entry(&in.Positions, location) }

// Inline returns the instance inlined at a call site, adding an empty one if there is none.
func (in *Instance) Inline(site Callsite) *Instance { return entry(&in.Inlined, site) }

func entry[K comparable, V any](m *map[K]*V, key K) *V {
	value := (*m)[key]
	if value == nil {
		if *m == nil {
			*m = map[K]*V{}
		}
		value = new(V)
		(*m)[key] = value
	}
	return value
}

// AddTarget counts calls to a function.
func (p *Position) AddTarget(target Symbol, count uint64) {
	if p.Targets == nil {
		p.Targets = map[Symbol]uint64{}
	}
	p.Targets[target] = Sum(p.Targets[target], count)
}

// Seen notes a time at which the function ran. 0 means that none is known.
func (f *Function) Seen(timestamp uint64) {
	if f.Timestamp == 0 || timestamp != 0 && timestamp < f.Timestamp {
		f.Timestamp = timestamp
	}
}

// Total returns the sum of all counts, those of inlined instances included.
func (in *Instance) Total() (total uint64) {
	in.walk(func(nested *Instance) {
		for _, position := range nested.Positions {
			total = Sum(total, position.Count)
		}
	})
	return total
}

// Depth returns how many levels of inlining the instance holds.
func (in *Instance) Depth() (depth int) {
	for _, nested := range in.Inlined {
		depth = max(depth, 1+nested.Depth())
	}
	return depth
}

// Empty reports whether nothing was counted. Compilers accept such a profile, and then treat all code as cold.
func (p *Profile) Empty() bool {
	for _, function := range p.Functions {
		if function.Total() > 0 {
			return false
		}
	}
	return true
}

// walk visits the instance and all that is inlined in it, in no particular order.
func (in *Instance) walk(visit func(*Instance)) {
	visit(in)
	for _, nested := range in.Inlined {
		nested.walk(visit)
	}
}

// symbols returns every function that the profile mentions, sorted.
func (p *Profile) symbols() []Symbol {
	seen := map[Symbol]bool{}
	for symbol, function := range p.Functions {
		seen[symbol] = true
		function.walk(func(in *Instance) {
			for site := range in.Inlined {
				seen[site.Callee] = true
			}
			for _, position := range in.Positions {
				for target := range position.Targets {
					seen[target] = true
				}
			}
		})
	}
	return sortedKeys(seen)
}

// Sum adds counts, and stops at the largest one instead of wrapping.
func Sum(a, b uint64) uint64 {
	if sum, carry := bits.Add64(a, b, 0); carry == 0 {
		return sum
	}
	return math.MaxUint64
}

func product(a, b uint64) uint64 {
	if high, low := bits.Mul64(a, b); high == 0 {
		return low
	}
	return math.MaxUint64
}

// String returns the location as listings and LLVM write it.
func (l Location) String() string {
	line := strconv.Itoa(int(l.Line))
	if l.Discriminator == 0 {
		return line
	}
	return line + "." + strconv.Itoa(int(l.Discriminator))
}

func (l Location) packed() uint32 { return uint32(l.Line)<<16 | uint32(l.Discriminator) }

// Compare orders locations by line.
func (l Location) Compare(other Location) int { return cmp.Compare(l.packed(), other.packed()) }

// Compare orders symbols by name.
func (s Symbol) Compare(other Symbol) int {
	return cmp.Or(strings.Compare(s.Name, other.Name), strings.Compare(s.File, other.File))
}

// Compare orders call sites by location.
func (c Callsite) Compare(other Callsite) int {
	return cmp.Or(c.Location.Compare(other.Location), c.Callee.Compare(other.Callee))
}

func sortedKeys[K interface {
	comparable
	Compare(K) int
}, V any](m map[K]V) []K {
	if len(m) == 0 { // As most maps of targets and of inlined calls are.
		return nil
	}
	keys := make([]K, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, K.Compare)
	return keys
}

// hottestFirst returns the profile's functions by falling total.
func (p *Profile) hottestFirst() []Symbol {
	totals := make(map[Symbol]uint64, len(p.Functions))
	for symbol, function := range p.Functions {
		totals[symbol] = function.Total()
	}
	return byFallingCount(totals)
}

// byFallingCount puts ties in reverse order of name, as the listings of create_gcov's tools do.
func byFallingCount(counts map[Symbol]uint64) []Symbol {
	return slices.SortedFunc(maps.Keys(counts), func(a, b Symbol) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), b.Compare(a))
	})
}
