package derive

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// wholeFunctions holds one record for each function of the source, however many copies and parts were compiled.
type wholeFunctions struct {
	list     []*counted
	bySymbol map[afdo.Symbol]*counted
}

func (w *wholeFunctions) get(symbol afdo.Symbol, family family) *counted {
	if w.bySymbol[symbol] == nil {
		w.bySymbol[symbol] = &counted{symbol: symbol, family: family}
		w.list = append(w.list, w.bySymbol[symbol])
	}
	return w.bySymbol[symbol]
}

// rejoin undoes partial inlining. Without a profile, GCC splits a function into a header, which it inlines, and
// a part that the header calls. With one, it would take an inlined header as an order to inline the whole
// function, whose body would have no counts there. So each header's counts go back to its function.
func (b *binary) rejoin(pieces []*counted) []*counted {
	whole := wholeFunctions{bySymbol: map[afdo.Symbol]*counted{}}
	for _, piece := range pieces {
		b.takeOutHeaders(piece, &whole)
		whole.get(piece.symbol, piece.family).absorb(piece)
	}
	return whole.list
}

// takeOutHeaders turns the headers that were inlined into a piece back into calls.
func (b *binary) takeOutHeaders(piece *counted, whole *wholeFunctions) {
	deepestFirst := func(x, y directCall) int { return cmp.Compare(len(y.path), len(x.path)) }
	for _, call := range slices.SortedStableFunc(slices.Values(piece.calls), deepestFirst) {
		instance := instanceAt(&piece.Instance, call.path)
		if len(call.path) == 0 || instance == nil || !b.isPart(call.target.entry) {
			continue
		}
		outer, site := call.path[:len(call.path)-1], call.path[len(call.path)-1]
		// The header may have only the plain name, where the part has the mangled one.
		if site.Callee.File != call.site.Callee.File || !strings.Contains(call.site.Callee.Name, site.Callee.Name) {
			continue
		}
		header := &counted{Function: afdo.Function{Head: entries(instance), Instance: *instance}}
		var kept []directCall
		for _, other := range piece.calls {
			if len(other.path) >= len(call.path) && slices.Equal(other.path[:len(call.path)], call.path) {
				other.path = other.path[len(call.path):]
				header.calls = append(header.calls, other)
			} else {
				kept = append(kept, other)
			}
		}
		caller := instanceAt(&piece.Instance, outer)
		delete(caller.Inlined, site)
		caller.Position(site.Location).Count = header.Head
		site.Callee = call.site.Callee
		piece.calls = append(kept, directCall{path: outer, site: site, target: call.target, count: float64(header.Head), samples: call.samples})
		whole.get(site.Callee, piece.family).absorb(header)
	}
}

// absorb adds a clone, a part or a header to its function, which may take over its counts.
func (f *counted) absorb(piece *counted) {
	if len(f.Positions)+len(f.Inlined) == 0 {
		f.Instance = piece.Instance
	} else {
		addShare(&f.Instance, &piece.Instance, 1)
	}
	f.Head = saturate.AddUnsigned(f.Head, piece.Head)
	if f.Timestamp == 0 || piece.Timestamp != 0 && piece.Timestamp < f.Timestamp {
		f.Timestamp = piece.Timestamp
	}
	if f.isPart || piece.isPart {
		f.size, f.isPart = f.size+piece.size, true
	} else {
		f.size = max(f.size, piece.size)
	}
	f.work += piece.work
	f.samples += piece.samples
	f.calls = append(f.calls, piece.calls...)
}
