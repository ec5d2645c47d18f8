package afdo

import (
	"cmp"
	"slices"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// sortedProfile is a copy of a profile in the order of a gcov file, with numbers for symbols.
// It is adapted to its format in place, so the profile's maps are read only once.
type sortedProfile struct {
	symbols []Symbol
	// root has the functions as if they were inlined at location 0.
	root sortedInstance
}

type sortedInstance struct {
	head, timestamp    uint64 // of a function
	positions, targets []keyed[uint64]
	inlined            []keyed[*sortedInstance]
}

// keyed is a value at a packed location. Targets and inlined instances have a symbol too.
type keyed[V any] struct {
	location, symbol uint32
	value            V
}

// sortedFor returns the profile under symbols that the readers of a gcov format can tell apart.
func (p *Profile) sortedFor(format Format) *sortedProfile {
	s, numbers := &sortedProfile{}, map[Symbol]uint32{}
	number := func(symbol Symbol) uint32 {
		n, known := numbers[symbol]
		if !known {
			n = uint32(len(s.symbols))
			numbers[symbol], s.symbols = n, append(s.symbols, symbol)
		}
		return n
	}
	for symbol, function := range p.Functions {
		in := copyInstance(&function.Instance, number)
		in.head, in.timestamp = function.Head, function.Timestamp
		s.root.inlined = append(s.root.inlined, keyed[*sortedInstance]{0, number(symbol), in})
	}
	names := p.namesFor(format, s.symbols)
	s.symbols = slices.Compact(slices.SortedFunc(slices.Values(names), Symbol.compare))
	ranks := make([]uint32, len(names))
	for i, name := range names {
		rank, _ := slices.BinarySearchFunc(s.symbols, name, Symbol.compare)
		ranks[i] = uint32(rank)
	}
	s.root.walk(func(in *sortedInstance) {
		renumber(in.targets, ranks)
		renumber(in.inlined, ranks)
	})
	s.root.walk((*sortedInstance).sort)
	return s
}

func copyInstance(from *Instance, number func(Symbol) uint32) *sortedInstance {
	in := &sortedInstance{positions: make([]keyed[uint64], 0, len(from.Positions)), inlined: make([]keyed[*sortedInstance], 0, len(from.Inlined))}
	for location, position := range from.Positions {
		in.positions = append(in.positions, keyed[uint64]{location.packed(), 0, position.Count})
		if len(position.Targets) > 0 { // Even an empty map takes time to range over.
			for target, count := range position.Targets {
				in.targets = append(in.targets, keyed[uint64]{location.packed(), number(target), count})
			}
		}
	}
	for site, nested := range from.Inlined {
		in.inlined = append(in.inlined, keyed[*sortedInstance]{site.packed(), number(site.Callee), copyInstance(nested, number)})
	}
	return in
}

func renumber[V any](list []keyed[V], numbers []uint32) {
	for i := range list {
		list[i].symbol = numbers[list[i].symbol]
	}
}

// walk visits the instance, and then what is inlined in it by that time.
func (in *sortedInstance) walk(visit func(*sortedInstance)) {
	visit(in)
	for _, nested := range in.inlined {
		nested.value.walk(visit)
	}
}

// sort orders the instance's lists, and adds up entries of one key. That leaves what is inlined to be sorted.
func (in *sortedInstance) sort() {
	in.positions, in.targets = addUp(in.positions, saturate.AddUnsigned), addUp(in.targets, saturate.AddUnsigned)
	in.inlined = addUp(in.inlined, (*sortedInstance).absorb)
}

func addUp[V any](list []keyed[V], add func(V, V) V) []keyed[V] {
	if len(list) < 2 {
		return list
	}
	compare := func(a, b keyed[V]) int {
		return cmp.Compare(uint64(a.location)<<32|uint64(a.symbol), uint64(b.location)<<32|uint64(b.symbol))
	}
	slices.SortFunc(list, compare)
	sums := list[:1]
	for _, next := range list[1:] {
		if last := &sums[len(sums)-1]; compare(*last, next) == 0 {
			last.value = add(last.value, next.value)
		} else {
			sums = append(sums, next)
		}
	}
	return sums
}

func (in *sortedInstance) absorb(other *sortedInstance) *sortedInstance {
	in.head, in.timestamp = saturate.AddUnsigned(in.head, other.head), earliest(in.timestamp, other.timestamp)
	in.positions, in.targets = append(in.positions, other.positions...), append(in.targets, other.targets...)
	in.inlined = append(in.inlined, other.inlined...)
	return in
}

func (in *sortedInstance) total() (total uint64) {
	in.walk(func(nested *sortedInstance) {
		for _, position := range nested.positions {
			total = saturate.AddUnsigned(total, position.value)
		}
	})
	return total
}
