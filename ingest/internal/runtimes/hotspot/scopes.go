package hotspot

import (
	"slices"
	"sort"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	maxInlineDepth = 128 // The compilers stop at 15, and at 100 for method handles.
	pcDescsPerRead = 128
)

// scopeLines returns the methods that are active, innermost first, where the instruction that ends at an address runs.
//
// The compilers record them for each call and safepoint, so other code gets those of the next such place.
// It returns nil if there is no record, or a method in it cannot be read.
func (r *reader) scopeLines(b *blob, end uint64) (lines []runtimes.Line) {
	n := b.nmethod
	var record [3 * maxNumberBytes]byte
	for scope := r.scopeAt(n.pcDescs, int64(end-b.code.start)); scope != 0; {
		if len(lines) == maxInlineDepth || !r.memory.Read(n.scopes+scope, record[:]) {
			return nil
		}
		s := r.layout.stream(record[:])
		caller, index, bci := uint64(s.unsigned()), uint64(s.unsigned()), int32(s.unsigned())-1
		if s.broken || index == 0 || caller >= scope {
			return nil
		}
		m := r.methodAt(r.memory.Word(n.metadata + (index-1)*wordBytes))
		if m == nil {
			return nil
		}
		lines, scope = append(lines, m.line(bci)), caller
	}
	return slices.Clone(lines)
}

// scopeAt returns the scope of the first PcDesc at or after an offset into the code, or else of the last before it, or 0.
func (r *reader) scopeAt(pcDescs extent, offset int64) uint64 {
	l := &r.layout.pcDesc
	if pcDescs.limit <= pcDescs.start {
		return 0
	}
	count := (pcDescs.limit - pcDescs.start) / l.bytes
	low, high := uint64(0), count
	for high-low > pcDescsPerRead {
		middle := low + (high-low)/2
		if int64(int32(l.pcOffset.read(r.memory, pcDescs.start+middle*l.bytes))) < offset {
			low = middle
		} else {
			high = middle
		}
	}
	// A few entries have no scope, such as the marks at both ends, so the neighbours are read too.
	const neighbours = 8
	low, high = low-min(low, neighbours), min(high+neighbours, count)
	window := make([]byte, (high-low)*l.bytes)
	if !r.memory.Read(pcDescs.start+low*l.bytes, window) {
		return 0
	}
	entries := slices.DeleteFunc(slices.Collect(slices.Chunk(window, int(l.bytes))),
		func(entry []byte) bool { return l.scope.signed(entry) <= 0 })
	if len(entries) == 0 {
		return 0
	}
	next := sort.Search(len(entries)-1, func(i int) bool { return l.pcOffset.signed(entries[i]) >= offset })
	return l.scope.of(entries[next])
}
