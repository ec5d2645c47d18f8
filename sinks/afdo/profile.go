package afdo

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// MaxDepth is the deepest inlining that [Parse] accepts, as in GCC's own tools.
const MaxDepth = 64

// Profile says how often each source location of a program ran. Counts matter only in
// relation to each other, so any unit will do. No map in a profile may hold a nil pointer.
type Profile struct {
	Functions map[Symbol]*Function
}

// Symbol identifies a function.
type Symbol struct {
	Name string // the linkage (mangled) name; never empty
	File string // the source file of the definition, or empty if unknown; only Gcov3 stores it
}

// Function is a function that was compiled on its own.
type Function struct {
	Head      uint64 // how often it was entered; 0 lets the compiler infer that
	Timestamp uint64 // when it was first seen, or 0; it orders functions, and only Gcov3 stores it
	Instance
}

// Instance is one copy of a function's body: its own, or one inlined elsewhere.
type Instance struct {
	Positions map[Location]*Position
	Inlined   map[Callsite]*Instance
}

// Location is a place in a function's source.
type Location struct {
	// Line is an offset from the line of the function's name, so that edits elsewhere
	// in the file do not move it. A negative offset wraps around: -1 is 65535.
	Line uint16
	// Discriminator tells apart the basic blocks of one line. Each compiler numbers them in its own way.
	Discriminator uint16
}

// Position holds the counts of one location.
type Position struct {
	Count   uint64            // how often the location ran
	Targets map[Symbol]uint64 // how often it called each function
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

// AddTarget adds count to the calls from this position to a function. The sum saturates.
func (p *Position) AddTarget(target Symbol, count uint64) {
	if p.Targets == nil {
		p.Targets = map[Symbol]uint64{}
	}
	p.Targets[target] = saturate.AddUnsigned(p.Targets[target], count)
}

// earliest returns the earlier of two timestamps. 0 means that none is known.
func earliest(a, b uint64) uint64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// Total returns the sum of all counts, those of inlined instances included.
func (in *Instance) Total() (total uint64) {
	in.walk(func(nested *Instance) {
		for _, position := range nested.Positions {
			total = saturate.AddUnsigned(total, position.Count)
		}
	})
	return total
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

// String returns the location as listings and LLVM write it.
func (l Location) String() string {
	line := strconv.Itoa(int(l.Line))
	if l.Discriminator == 0 {
		return line
	}
	return line + "." + strconv.Itoa(int(l.Discriminator))
}

func (l Location) packed() uint32 { return uint32(l.Line)<<16 | uint32(l.Discriminator) }

// compare orders locations by line.
func (l Location) compare(other Location) int { return cmp.Compare(l.packed(), other.packed()) }

// compare orders symbols by name.
func (s Symbol) compare(other Symbol) int {
	return cmp.Or(strings.Compare(s.Name, other.Name), strings.Compare(s.File, other.File))
}

// compare orders call sites by location.
func (c Callsite) compare(other Callsite) int {
	return cmp.Or(c.Location.compare(other.Location), c.Callee.compare(other.Callee))
}

func sortedKeys[K comparable, V any](m map[K]V, compare func(K, K) int) []K {
	if len(m) == 0 { // As most maps of targets and of inlined calls are.
		return nil
	}
	keys := make([]K, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, compare)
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
		return cmp.Or(cmp.Compare(counts[b], counts[a]), b.compare(a))
	})
}
